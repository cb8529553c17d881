//! Reads single batches while the log is being written.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use storage::Result;

use crate::disk::BLOCK_BYTES;
use crate::window::{Assembly, Window};
use crate::{Position, ReadLog, SEGMENT_BYTES};

const READ_AHEAD_BYTES: usize = 256 << 10;
pub(crate) const MAX_CACHED_BATCH_BYTES: usize = SEGMENT_BYTES as usize;

/// Shares nothing with the writer but the files, so neither waits for the other.
pub struct LogReader {
    dir: PathBuf,
    salt: u64,
    window: Window,
    last_batch: Option<(Position, Bytes)>,
}

impl LogReader {
    pub(crate) fn new(dir: &Path, salt: u64) -> Self {
        Self { dir: dir.into(), salt, window: Window::new(dir, salt, READ_AHEAD_BYTES), last_batch: None }
    }

    pub(crate) fn another(&self) -> Self {
        Self::new(&self.dir, self.salt)
    }

    fn read_frames(&mut self, mut position: Position) -> Result<Bytes> {
        if position.offset >= SEGMENT_BYTES || !(position.offset as usize).is_multiple_of(BLOCK_BYTES) {
            return Err(self.window.damaged(position, "does not exist"));
        }
        let mut assembly = Assembly::default();
        loop {
            let Some((header, payload)) = self.window.frame(position)? else {
                return Err(self.window.damaged(position, "has a wrong checksum"));
            };
            if !assembly.add(&header, payload) {
                return Err(self.window.damaged(position, "is not part of the batch"));
            }
            if let Some(batch) = assembly.finish(&header) {
                return Ok(batch);
            }
            position = position.after(header.frame_bytes());
        }
    }
}

impl ReadLog for LogReader {
    fn read(&mut self, position: Position) -> Result<Bytes> {
        if let Some((_, batch)) = self.last_batch.as_ref().filter(|(last, _)| *last == position) {
            return Ok(batch.clone());
        }
        // The window may have read this far before the batch was written.
        let batch = self.read_frames(position).or_else(|_| {
            self.window.forget();
            self.read_frames(position)
        })?;
        self.last_batch = (batch.len() <= MAX_CACHED_BATCH_BYTES).then(|| (position, batch.clone()));
        Ok(batch)
    }
}
