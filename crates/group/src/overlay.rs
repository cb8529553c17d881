//! A leader's access to rows that may not be committed yet, and to its own copies of them.
//!
//! An answer must wait for every pending entry that it has seen. The overlay notices that by itself for rows.
//! [`Uncommitted`] does the same for state in the leader's memory, so that no read can forget it.

use replication::{Fault, Overlay, Replica};
use storage::{Retry, StorageError};
use txn::RowChanges;

pub(crate) fn overlay_of(replica: &mut Replica) -> Overlay<'_> {
    replica.overlay().expect("a leader works only while its replica can evaluate")
}

/// Begins a piece of work, whose reads and written bytes are counted from here.
pub(crate) fn fresh_overlay(replica: &mut Replica) -> Overlay<'_> {
    replica.forget_reads();
    overlay_of(replica)
}

/// Runs work that can start over if a read of its fails. `None` if one needs the disk, or an earlier one still does.
pub(crate) fn try_reading<T>(
    replica: &mut Replica,
    retry: &mut Retry,
    work: impl FnOnce(&mut Overlay) -> Result<T, Fault>,
) -> Result<Option<T>, Fault> {
    if !retry.is_due(replica.fetches()) {
        return Ok(None);
    }
    let mut overlay = overlay_of(replica);
    overlay.may_wait = retry.may_wait();
    match work(&mut overlay) {
        Err(Fault::Storage(StorageError::WouldBlock)) => {
            retry.postpone(replica.fetches());
            Ok(None)
        }
        outcome => {
            *retry = Retry::default();
            outcome.map(Some)
        }
    }
}

/// State that follows the overlay, and so may show writes that are not committed.
#[derive(Default)]
pub(crate) struct Uncommitted<T>(T);

impl<T> Uncommitted<T> {
    pub fn new(state: T) -> Self {
        Self(state)
    }

    /// Makes the next barrier wait for all that is pending.
    pub fn read(&self, overlay: &mut Overlay) -> &T {
        overlay.note_cached_read();
        &self.0
    }

    /// For work that tells nobody what it has seen.
    pub fn update(&mut self, change: impl FnOnce(&mut T)) {
        change(&mut self.0);
    }
}

pub(crate) fn store(changes: RowChanges, overlay: &mut Overlay) {
    for (key, value) in changes {
        match value {
            Some(value) => overlay.put(key, value),
            None => overlay.delete(key),
        }
    }
}
