//! Snapshots that a transaction took of all groups at one instant, kept until they are read.

use std::collections::BTreeMap;

use bytes::Bytes;
use commands::{packed, rows};
use protocol::{Caller, PinRead, TransactionId};
use replication::ChunkCursor;
use ring::Arcs;
use storage::Snapshot;
use txn::LockTable;

/// A pin holds files and memory, so one that nobody reads for this long is dropped.
const IDLE_MS: u64 = 60_000;
const PIECE_BYTES: usize = 1 << 20;

pub(crate) struct Pin {
    pub rows: Snapshot,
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

    /// Keeps the caller's pin from expiring, and reads the piece that starts at `from`, if that is given.
    pub fn read(&mut self, caller: Caller, from: &Option<Bytes>, now_ms: u64) -> storage::Result<PinRead> {
        let Some(pin) = self.by_caller.get_mut(&caller) else { return Ok(PinRead::Gone) };
        pin.used_ms = now_ms;
        let Some(from) = from else { return Ok(PinRead::Kept) };
        let (mut piece, mut cursor) = (Vec::new(), ChunkCursor::starting_at(from));
        cursor.read_chunk(pin.rows.as_mut(), PIECE_BYTES, |key, value| {
            if rows::place(key).is_some_and(|(_, point)| pin.arcs.contains(point)) {
                packed::push(key, value, &mut piece);
            }
        })?;
        Ok(PinRead::Chunk { taken_by: pin.taken_by, rows: piece.into(), next: cursor.next_key().cloned() })
    }
}
