//! Reads frames through a read-ahead buffer.

use std::path::{Path, PathBuf};

use storage::{Result, StorageError};

use crate::Position;
use crate::disk::{self, AlignedBuffer, BLOCK_BYTES, Segment};
use crate::frame::{Header, Seed};

pub struct Window {
    dir: PathBuf,
    salt: u64,
    read_ahead_bytes: usize,
    segment: Option<Segment>,
    buffer: AlignedBuffer,
    /// The buffer holds `filled_bytes` from here on.
    start: Position,
    filled_bytes: usize,
}

impl Window {
    pub fn new(dir: &Path, salt: u64, read_ahead_bytes: usize) -> Self {
        Self {
            dir: dir.to_owned(),
            salt,
            read_ahead_bytes,
            segment: None,
            buffer: AlignedBuffer::zeroed(0),
            start: Position::default(),
            filled_bytes: 0,
        }
    }

    /// The header at `position`, if it is intact. Its payload may not be.
    pub fn header(&mut self, position: Position) -> Result<Option<Header>> {
        let seed = Seed::new(self.salt, position);
        let header = Header::decode(seed, self.load(position, BLOCK_BYTES)?);
        Ok(header.filter(|header| header.payload_bytes <= position.max_payload_bytes()))
    }

    /// The frame at `position`, if it is intact.
    pub fn frame(&mut self, position: Position) -> Result<Option<(Header, &[u8])>> {
        let Some(header) = self.header(position)? else { return Ok(None) };
        let seed = Seed::new(self.salt, position);
        let frame = self.load(position, header.frame_bytes())?;
        Ok(header.payload(seed, frame).map(|payload| (header, payload)))
    }

    /// Drops what was read ahead.
    pub fn forget(&mut self) {
        self.filled_bytes = 0;
    }

    pub fn damaged(&self, position: Position, problem: &str) -> StorageError {
        let cause = format!("the frame at byte {} {problem}", position.offset);
        disk::damaged(&disk::segment_path(&self.dir, position.segment), cause)
    }

    fn load(&mut self, position: Position, bytes: usize) -> Result<&[u8]> {
        let skip = match position.offset.checked_sub(self.start.offset) {
            Some(skip) if position.segment == self.start.segment => self.filled_bytes.min(skip as usize),
            _ => self.filled_bytes,
        };
        let kept = self.filled_bytes - skip;
        if kept >= bytes {
            return Ok(&self.buffer[skip..][..bytes]);
        }
        let wanted = bytes.max(self.read_ahead_bytes).min(position.bytes_left_in_segment());
        self.buffer.copy_within(skip..self.filled_bytes, 0);
        self.buffer.grow(wanted);
        (self.start, self.filled_bytes) = (position, kept);
        let segment = Segment::cached(&mut self.segment, &self.dir, position.segment)?;
        segment.read(&mut self.buffer[kept..wanted], position.offset + kept as u32)?;
        self.filled_bytes = wanted;
        Ok(&self.buffer[..bytes])
    }
}

/// Puts a batch together from its frames.
#[derive(Default)]
pub struct Assembly(Vec<u8>);

impl Assembly {
    /// Adds a frame's payload, or returns false if it is not the next part of the batch.
    pub fn add(&mut self, header: &Header, payload: &[u8]) -> bool {
        let end = self.0.len() + payload.len();
        let is_next = !header.is_seal && header.batch_offset == self.0.len() && end <= header.batch_bytes;
        if is_next {
            // The batch's size is only a claim until its frames have come.
            if end > self.0.capacity() {
                self.0.reserve_exact(header.batch_bytes.min(4 * end) - self.0.len());
            }
            self.0.extend_from_slice(payload);
        }
        is_next
    }

    /// The batch, if the frame just added was its last.
    pub fn finish(&mut self, header: &Header) -> Option<bytes::Bytes> {
        (self.0.len() == header.batch_bytes).then(|| std::mem::take(&mut self.0).into())
    }
}
