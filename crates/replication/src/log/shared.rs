//! The batches of the write-ahead log: the one being filled, and where the synced ones are.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use ids::{LogIndex, ReplicaId};
use storage::{StorageError, record_bytes};
use wal::{Position, ReadLog};

use super::record::{Location, Record, Vote};

/// A batch is read back whole for any entry in it, and a larger one would save no sync.
const MAX_BATCH_BYTES: usize = 8 << 20;
/// What even the smallest batch takes on disk.
const BLOCK_BYTES: usize = 4 << 10;

/// The batches that are on disk. Every replica's log reads from them.
pub(crate) struct Synced {
    reader: Box<dyn ReadLog>,
    first_batch: u64,
    /// Each with where it starts there: the driver joins the batches of several workers.
    positions: VecDeque<(Position, u32)>,
    pub cached_bytes: usize,
    /// The batch that was read last, which the reader has at hand, and a running total of what was read.
    pub last_read: Option<u64>,
    pub read_bytes: u64,
    /// A failed read, kept here because `raft` has no way to pass it on.
    pub failure: Option<StorageError>,
}

impl Synced {
    /// The number of the first batch that is not synced.
    pub fn end(&self) -> u64 {
        self.first_batch + self.positions.len() as u64
    }

    pub fn position(&self, batch: u64) -> Option<Position> {
        position_in(&self.positions, self.first_batch, batch).map(|(position, _)| position)
    }

    /// Whether the first of these batches can be read without waiting. If not, they are fetched.
    pub fn fetch(&mut self, batches: impl Iterator<Item = u64>) -> bool {
        let Self { reader, positions, first_batch, .. } = self;
        reader.fetch(&mut batches.map_while(|batch| Some(position_in(positions, *first_batch, batch)?.0)))
    }

    pub fn forget_unread(&mut self) {
        self.reader.forget_unread();
    }

    pub fn read(&mut self, location: Location) -> storage::Result<Bytes> {
        let (position, batch_offset) = position_in(&self.positions, self.first_batch, location.batch)
            .expect("only synced entries leave the cache");
        let start = batch_offset as usize + location.offset as usize;
        let batch = self.reader.read(position)?;
        if self.last_read.replace(location.batch) != Some(location.batch) {
            self.read_bytes += batch.len().max(BLOCK_BYTES) as u64;
        }
        let data = batch.slice(start..start + location.length as usize);
        // A slice would keep the whole batch in memory.
        Ok(if data.len() < batch.len() / 2 { Bytes::copy_from_slice(&data) } else { data })
    }
}

fn position_in(
    positions: &VecDeque<(Position, u32)>,
    first_batch: u64,
    batch: u64,
) -> Option<(Position, u32)> {
    positions.get(batch.checked_sub(first_batch)? as usize).copied()
}

#[derive(Default)]
struct Batch {
    pieces: Vec<Bytes>,
    bytes: usize,
}

pub(crate) struct SharedLog {
    pub synced: Rc<RefCell<Synced>>,
    /// Batches that the driver has not taken yet. Records go to the last one.
    waiting: VecDeque<Batch>,
    next_taken: u64,
    /// A batch takes no further record once it is this large.
    batch_bytes: usize,
    /// The segments that this worker may still need, up to the newest that any has written.
    oldest_segment: u32,
    newest_segment: Option<u32>,
}

impl SharedLog {
    pub fn new(reader: Box<dyn ReadLog>, positions: VecDeque<Position>, batch_bytes: usize) -> Self {
        let oldest_segment = positions.front().map_or(0, |first| first.segment);
        let newest_segment = positions.back().map(|last| last.segment);
        let synced = Synced {
            reader,
            first_batch: 0,
            positions: positions.into_iter().map(|position| (position, 0)).collect(),
            cached_bytes: 0,
            last_read: None,
            read_bytes: 0,
            failure: None,
        };
        Self {
            next_taken: synced.end(),
            synced: Rc::new(RefCell::new(synced)),
            waiting: VecDeque::new(),
            batch_bytes: batch_bytes.min(MAX_BATCH_BYTES),
            oldest_segment,
            newest_segment,
        }
    }

    /// Records written between two calls of this are synced together or not at all.
    pub fn begin_group(&mut self) {
        if self.waiting.back().is_none_or(|batch| batch.bytes >= self.batch_bytes) {
            self.waiting.push_back(Batch::default());
        }
    }

    pub fn write(&mut self, record: &Record, data: Bytes) -> Location {
        let number = self.newest_batch();
        let batch = self.waiting.back_mut().expect("a group of records was begun");
        let header = record_bytes(record);
        let offset = batch.bytes + header.len();
        let location = Location { batch: number, offset: offset as u32, length: data.len() as u32 };
        batch.bytes = offset + data.len();
        batch.pieces.extend([header, data]);
        location
    }

    pub fn newest_batch(&self) -> u64 {
        self.batch_count() - 1
    }

    pub fn batch_count(&self) -> u64 {
        self.next_taken + self.waiting.len() as u64
    }

    pub fn write_node_state(&mut self, state: Bytes) -> u64 {
        self.begin_group();
        self.write(&Record::NodeState { length: state.len() as u32 }, state).batch
    }

    /// All that must be known of a replica once its entries are cut. Returns the batch that holds it.
    pub fn write_checkpoint(
        &mut self,
        replica: ReplicaId,
        vote: Vote,
        commit: LogIndex,
        last_index: LogIndex,
    ) -> u64 {
        self.begin_group();
        self.write(&Record::State { replica, vote, commit }, Bytes::new());
        self.write(&Record::End { replica, index: last_index }, Bytes::new()).batch
    }

    /// The next batch to write, unless the previous one is still being synced.
    pub fn take_batch(&mut self) -> Option<Vec<Bytes>> {
        if self.next_taken > self.synced.borrow().end() {
            return None;
        }
        let batch = self.waiting.pop_front()?;
        self.next_taken += 1;
        Some(batch.pieces)
    }

    pub fn batch_synced(&mut self, position: Position, offset: u32) {
        self.note_segment(position.segment);
        let mut synced = self.synced.borrow_mut();
        assert!(synced.end() < self.next_taken, "no batch was being written");
        synced.positions.push_back((position, offset));
    }

    /// Some worker has written to this segment.
    pub fn note_segment(&mut self, segment: u32) {
        self.newest_segment = self.newest_segment.max(Some(segment));
    }

    pub fn is_synced(&self, batch: u64) -> bool {
        batch < self.synced.borrow().end()
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.next_taken == self.synced.borrow().end()
    }

    /// The oldest and the newest segment in use.
    pub fn segments(&self) -> Option<(u32, u32)> {
        Some((self.oldest_segment, self.newest_segment?))
    }

    pub fn forget_before(&mut self, segment: u32) {
        self.oldest_segment = segment;
        let mut synced = self.synced.borrow_mut();
        while synced.positions.pop_front_if(|(position, _)| position.segment < segment).is_some() {
            synced.first_batch += 1;
        }
    }
}
