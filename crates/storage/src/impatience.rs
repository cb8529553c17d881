//! Reading on an event loop, which must not wait for the disk.
//!
//! A read that would wait fails, a thread fetches what it lacks, and the caller starts over once that is done.

use std::ops::Range;

use bytes::Bytes;

use crate::{Direction, ReadRows, Result, StorageError, Visitor};

/// After this many tries in a row that got nowhere, the next one waits. Only a read that needs more than the
/// caches hold gets that far, and it would otherwise never end.
const MOST_TRIES: u8 = 32;

/// Counts the fetches of an event loop, which is woken when `done` rises.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fetches {
    pub begun: u64,
    /// All up to this one have ended.
    pub done: u64,
}

/// Rows whose reads fail with [`StorageError::WouldBlock`], and do not wait.
pub struct Impatient<'a>(pub &'a mut dyn ReadRows);

impl ReadRows for Impatient<'_> {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        self.0.try_get(key)
    }

    fn prefetch(&self, keys: &[&[u8]]) {
        self.0.prefetch(keys);
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.0.try_scan(range, direction, visit)
    }
}

/// When a piece of work that met [`StorageError::WouldBlock`] is tried again.
#[derive(Clone, Copy, Default)]
pub struct Retry {
    awaited: u64,
    tries: u8,
}

impl Retry {
    pub fn is_due(&self, fetches: Fetches) -> bool {
        fetches.done >= self.awaited
    }

    /// Whether the next try should wait for the disk after all.
    pub fn may_wait(&self) -> bool {
        self.tries >= MOST_TRIES
    }

    /// Puts the next try after all fetches that have begun.
    pub fn postpone(&mut self, fetches: Fetches) {
        *self = Self { awaited: fetches.begun, tries: self.tries.saturating_add(1) };
    }

    /// The last try got somewhere before it stopped.
    pub fn note_progress(&mut self) {
        self.tries = 0;
    }

    /// Takes the outcome of a try, and the fetches after it. `None` means that it must be repeated.
    pub fn settle<T>(&mut self, outcome: Result<T>, fetches: Fetches) -> Result<Option<T>> {
        if let Err(StorageError::WouldBlock) = outcome {
            self.postpone(fetches);
            return Ok(None);
        }
        *self = Self::default();
        outcome.map(Some)
    }
}
