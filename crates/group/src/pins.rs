//! Snapshots that a transaction took of all groups at one instant, kept until they are read.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use protocol::{Caller, TransactionId};
use ring::Arcs;
use storage::Snapshot;
use txn::LockTable;

/// A pin holds files and memory, so one that nobody reads for this long is dropped.
const IDLE_MS: u64 = 60_000;

#[derive(Clone)]
pub(crate) struct Pin {
    /// Jobs read it.
    pub rows: Arc<Mutex<Snapshot>>,
    pub arcs: Arcs,
    pub taken_by: TransactionId,
    /// When it was taken. A key that was due later may have been renewed since.
    pub wall_ms: u64,
    pub used_ms: u64,
}

#[derive(Default)]
pub(crate) struct Pins {
    pub by_caller: BTreeMap<Caller, Pin>,
    /// The transactions that have asked for one.
    pub takers: Vec<TransactionId>,
}

impl Pins {
    /// Whether a transaction has asked for one, and may still be waiting for those of other groups.
    pub fn are_being_taken(&self, locks: &LockTable) -> bool {
        self.takers.iter().any(|&id| locks.knows(id))
    }

    pub fn expire(&mut self, locks: &LockTable, now_ms: u64) {
        self.takers.retain(|&id| locks.knows(id));
        self.by_caller.retain(|_, pin| now_ms - pin.used_ms < IDLE_MS);
    }

    /// Keeps the caller's pin from expiring.
    pub fn keep(&mut self, caller: Caller, now_ms: u64) -> Option<&Pin> {
        let pin = self.by_caller.get_mut(&caller)?;
        pin.used_ms = now_ms;
        Some(pin)
    }
}
