//! The write-ahead log, as synced batches, and what a crash leaves of the one in flight.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use fastrand::Rng;
use wal::frame::{HEADER_BYTES, Header, Seed};
use wal::{Position, ReadLog};
use worker::Recovery;

use super::Shelf;
use crate::shape::pick;

/// This many released segments may still be found after a crash.
const LINGERING_SEGMENTS: u32 = 3;

/// A disk writes this much whole or not at all.
const SECTOR_BYTES: usize = 512;

#[derive(Clone, Default)]
pub(crate) struct Log(Rc<RefCell<Segments>>);

#[derive(Default)]
struct Segments {
    batches: BTreeMap<Position, Bytes>,
    end: Position,
    released_before: u32,
}

impl Log {
    pub fn append(&self, batch: Bytes, segment_bytes: usize) -> Position {
        let log = &mut *self.0.borrow_mut();
        if log.end.offset as usize >= segment_bytes {
            log.end = Position { segment: log.end.segment + 1, offset: 0 };
        }
        let position = log.end;
        log.end.offset += batch.len() as u32 + 1;
        log.batches.insert(position, batch);
        position
    }

    /// Writes `batch` as a real frame, of which any sectors miss the disk. The real checks decide what is left.
    pub fn append_torn(&self, batch: &[u8], segment_bytes: usize, rng: &mut Rng) {
        let (seed, bytes) = (Seed::new(rng.u64(..), self.0.borrow().end), batch.len());
        let header =
            Header { sequence: 0, is_seal: false, batch_bytes: bytes, batch_offset: 0, payload_bytes: bytes };
        let mut frame = vec![0; header.frame_bytes()];
        frame[HEADER_BYTES..][..bytes].copy_from_slice(batch);
        header.encode(seed, &mut frame);
        let loss = pick(rng, [0.0, 0.1, 0.5, 1.0]);
        for sector in frame.chunks_mut(SECTOR_BYTES) {
            if rng.f64() < loss {
                // A new segment holds zeros, and a recycled one anything.
                if rng.bool() { sector.fill(0) } else { rng.fill(sector) }
            }
        }
        if let Some(payload) = Header::decode(seed, &frame).and_then(|header| header.payload(seed, &frame)) {
            self.append(Bytes::copy_from_slice(payload), segment_bytes);
        }
    }

    pub fn release_before(&self, segment: u32) {
        let log = &mut *self.0.borrow_mut();
        log.released_before = log.released_before.max(segment);
        log.erase_before(segment.saturating_sub(LINGERING_SEGMENTS));
    }

    pub fn recover(&self, rng: &mut Rng) -> Recovery {
        let log = &mut *self.0.borrow_mut();
        log.released_before = log.released_before.saturating_sub(rng.u32(0..=LINGERING_SEGMENTS));
        log.erase_before(log.released_before);
        log.released_before = log.batches.keys().next().map_or(0, |first| first.segment);
        let mut recovery = Recovery::default();
        log.batches.iter().for_each(|(&position, batch)| recovery.replay(position, batch));
        recovery
    }

    pub fn reader(&self, shelf: Shelf) -> Box<dyn ReadLog> {
        Box::new(Reader { log: self.clone(), shelf })
    }

    pub fn segments_in_use(&self) -> u32 {
        let log = self.0.borrow();
        log.end.segment + 1 - log.released_before
    }
}

impl Segments {
    fn erase_before(&mut self, segment: u32) {
        self.batches = self.batches.split_off(&Position { segment, offset: 0 });
    }
}

/// The log shares its machine's cache, under a number that no store has.
const FILE: u64 = 0;
const FETCHED_BATCHES: usize = 8;

struct Reader {
    log: Log,
    shelf: Shelf,
}

fn key_of(position: Position) -> [u8; 8] {
    (u64::from(position.segment) << 32 | u64::from(position.offset)).to_le_bytes()
}

impl ReadLog for Reader {
    fn fetch(&mut self, positions: &mut dyn Iterator<Item = Position>) -> bool {
        let mut fetch =
            |position| self.shelf.contents().cache.fetch(self.shelf.worker, FILE, &key_of(position));
        let is_at_hand = positions.next().is_none_or(&mut fetch);
        positions.take(if is_at_hand { 0 } else { FETCHED_BATCHES }).for_each(|position| _ = fetch(position));
        is_at_hand
    }

    fn read(&mut self, position: Position) -> storage::Result<Bytes> {
        self.shelf.contents().cache.wait_for(FILE, &key_of(position));
        let log = self.log.0.borrow();
        assert!(position.segment >= log.released_before, "{position:?} was read after its release");
        Ok(log.batches[&position].clone())
    }
}
