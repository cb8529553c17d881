//! Appends batches.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use storage::{Result, StorageError};

use crate::Position;
use crate::disk::{AlignedBuffer, BLOCK_BYTES, Segment};
use crate::frame::{self, HEADER_BYTES, Header, MAX_FRAME_BYTES, Seed};
use crate::recovery::Tail;
use crate::supply::Supply;

/// The only writer of a log. Dropping it stops the background thread and writes nothing.
pub struct LogWriter {
    dir: PathBuf,
    salt: u64,
    tail: Tail,
    segment: Option<Segment>,
    buffer: AlignedBuffer,
    supply: Supply,
    is_sealed: bool,
    /// After a failed write or sync, nobody knows what the disk holds.
    failure: Option<StorageError>,
}

impl LogWriter {
    pub(crate) fn resume(dir: &Path, salt: u64, tail: Tail, supply: Supply) -> Result<Self> {
        let mut writer = Self {
            dir: dir.to_owned(),
            salt,
            tail,
            segment: None,
            buffer: AlignedBuffer::zeroed(BLOCK_BYTES),
            supply,
            is_sealed: false,
            failure: None,
        };
        // The seal replaces a torn frame's header, which a later torn write could otherwise complete.
        // Where there is no segment for a seal, there was none for such a frame.
        match writer.claim(0) {
            Err(error) if error.is_disk_full() => Ok(writer),
            _ => writer.seal().map(|()| writer),
        }
    }

    /// Writes the concatenated `pieces` as one atomic batch, and returns once it is synced.
    ///
    /// After an error that `is_disk_full`, append the same batch again: until then a crash may or may not bring
    /// it back. After any other error, every call fails.
    pub fn append(&mut self, pieces: &[Bytes]) -> Result<Position> {
        let start = self.tail.position;
        let batch_bytes = pieces.iter().map(Bytes::len).sum();
        self.claim(batch_bytes)?;
        let mut source = Concatenation { current: &[], rest: pieces.iter() };
        for (_, batch_offset, payload_bytes) in split(start, batch_bytes) {
            self.buffer.grow(frame::frame_bytes(payload_bytes));
            source.copy_to(&mut self.buffer[HEADER_BYTES..][..payload_bytes]);
            let sequence = self.tail.sequence;
            self.write_frame(Header { sequence, is_seal: false, batch_bytes, batch_offset, payload_bytes })?;
        }
        Ok(start)
    }

    /// Writes an empty frame unless the log ends in one, so that damage to the last batch can't pass
    /// for a torn write. Call when idle and before a clean stop. Fails as `append` does.
    pub fn seal(&mut self) -> Result<()> {
        if self.is_sealed && self.failure.is_none() {
            return Ok(());
        }
        self.claim(0)?;
        // An idle writer holds no large buffer.
        self.buffer = AlignedBuffer::zeroed(BLOCK_BYTES);
        let sequence = self.tail.sequence;
        self.write_frame(Header {
            sequence,
            is_seal: true,
            batch_bytes: 0,
            batch_offset: 0,
            payload_bytes: 0,
        })
    }

    /// Gives up the batches that start before `segment`. A later replay may still show the newest of them.
    pub fn release_before(&mut self, segment: u32) {
        if self.failure.is_none() {
            self.supply.release_before(segment.min(self.tail.position.segment));
        }
    }

    /// False while the disk is too full for another segment. When it turns false, at least a segment's
    /// worth of batches of up to 4 MiB still fits.
    pub fn has_room(&self) -> bool {
        !self.supply.is_disk_full()
    }

    /// How much can still be written to the segments that exist.
    pub fn ready_bytes(&self) -> u64 {
        self.supply.writable_bytes(self.tail.position)
    }

    /// Makes sure of the space for a whole batch before any of it is written.
    fn claim(&self, batch_bytes: usize) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let start = self.tail.position;
        let last = split(start, batch_bytes).last().map_or(start, |(position, ..)| position);
        self.supply.claim(start.segment..last.segment + 1, batch_bytes <= MAX_FRAME_BYTES)
    }

    /// Writes the frame whose payload is in the buffer.
    fn write_frame(&mut self, header: Header) -> Result<()> {
        let position = self.tail.position;
        let frame = &mut self.buffer[..header.frame_bytes()];
        header.encode(Seed::new(self.salt, position), frame);
        Segment::cached(&mut self.segment, &self.dir, position.segment)
            .and_then(|segment| segment.write_and_sync(frame, position.offset))
            .inspect_err(|error| match error.is_disk_full() {
                // The next frame takes this one's place, and is written whole.
                true => self.supply.note_refused_write(error),
                false => self.failure = Some(error.clone()),
            })?;
        self.tail = Tail { position: position.after(frame.len()), sequence: header.sequence.wrapping_add(1) };
        self.is_sealed = header.is_seal;
        Ok(())
    }
}

/// The frames of a batch: the position of each, its offset in the batch, and its payload's size.
pub(crate) fn split(start: Position, batch_bytes: usize) -> impl Iterator<Item = (Position, usize, usize)> {
    let frame_at = move |position: Position, offset: usize| {
        (position, offset, position.max_payload_bytes().min(batch_bytes - offset))
    };
    std::iter::successors(Some(frame_at(start, 0)), move |&(position, offset, bytes)| {
        (offset + bytes < batch_bytes)
            .then(|| frame_at(position.after(frame::frame_bytes(bytes)), offset + bytes))
    })
}

struct Concatenation<'a> {
    current: &'a [u8],
    rest: std::slice::Iter<'a, Bytes>,
}

impl Concatenation<'_> {
    fn copy_to(&mut self, mut out: &mut [u8]) {
        while !out.is_empty() {
            if self.current.is_empty() {
                self.current = self.rest.next().expect("frames add up to the pieces");
            }
            let bytes = self.current.len().min(out.len());
            let (filled, unfilled) = out.split_at_mut(bytes);
            filled.copy_from_slice(&self.current[..bytes]);
            (self.current, out) = (&self.current[bytes..], unfilled);
        }
    }
}
