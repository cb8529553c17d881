//! Freeing the receipts that nobody can ask for any more.
//!
//! A large receipt loses its replies once its origin's heartbeat says that it is done with the batch. A removed node
//! that is down loses all its receipts, for one small row that keeps their batches from running again.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use protocol::{NodeId, StoredOutcome};
use replication::{Fault, Overlay, read_record};
use storage::{Direction, ReadRows, StorageError, key_after, record_bytes};

use super::{BatchId, PREFIX, floor_row};
use crate::context::LeaderContext;

const END: &[u8] = b"\0receipu";
/// Smaller receipts wait to be overwritten. A node has at most 256 in a group.
const LARGE_BYTES: usize = 1 << 10;
/// While large receipts follow each other faster than this, they overwrite each other.
const QUIET_MS: u64 = 5_000;
const BYTES_PER_TICK: usize = 4 << 20;

/// Walks a group's receipts when there may be some to free.
pub(crate) struct Collector {
    /// Whether a large receipt may have come since the last tick.
    has_news: bool,
    due_ms: Option<u64>,
    /// Where the walk goes on.
    cursor: Option<Vec<u8>>,
    /// For each origin, the last batch whose large receipt the walk had to leave.
    awaited: BTreeMap<NodeId, BatchId>,
    gone: BTreeSet<NodeId>,
}

struct Receipt {
    row: Bytes,
    origin: NodeId,
    batch: BatchId,
    is_large: bool,
}

impl Receipt {
    /// `None` for a floor row.
    fn parse(row: &[u8], value: &[u8]) -> Option<Self> {
        let origin = NodeId::from_bytes(floor_row(row).strip_prefix(PREFIX)?.try_into().ok()?);
        let (batch, _) = postcard::take_from_bytes(value).ok()?;
        Some(Self { row: Bytes::copy_from_slice(row), origin, batch, is_large: value.len() >= LARGE_BYTES })
    }
}

impl Collector {
    pub fn new() -> Self {
        Self { has_news: true, due_ms: None, cursor: None, awaited: BTreeMap::new(), gone: BTreeSet::new() }
    }

    pub(super) fn note(&mut self, receipt_bytes: usize) {
        self.has_news |= receipt_bytes >= LARGE_BYTES;
    }

    /// Call on every tick.
    pub fn collect(&mut self, overlay: &mut Overlay, context: &LeaderContext) -> Result<(), Fault> {
        let Some(from) = self.cursor.take().or_else(|| self.is_due(context).then(|| PREFIX.into())) else {
            return Ok(());
        };
        let (mut receipts, mut bytes, mut last_row) = (Vec::new(), 0, None);
        overlay.may_wait = false;
        let scanned = overlay.scan(&from[..]..END, Direction::Forward, &mut |row, value| {
            receipts.extend(Receipt::parse(row, value));
            bytes += value.len().max(LARGE_BYTES);
            last_row = Some(key_after(row));
            bytes < BYTES_PER_TICK
        });
        overlay.may_wait = true;
        if matches!(scanned, Err(StorageError::WouldBlock)) || scanned.map(|()| bytes >= BYTES_PER_TICK)? {
            self.cursor = last_row.or(Some(from));
        }
        for Receipt { row, origin, batch, is_large } in receipts {
            if self.gone.contains(&origin) {
                let floor = read_record(overlay, floor_row(&row))?.map_or(batch, |floor| batch.max(floor));
                overlay.put(row.slice_ref(floor_row(&row)), record_bytes(&floor));
                overlay.delete(row);
            } else if is_large && is_done_with(origin, batch, context) {
                // A copy of the batch may still be on its way, and must not run again.
                overlay.put(row, record_bytes(&(batch, Vec::<StoredOutcome>::new())));
            } else if is_large {
                let awaited = self.awaited.entry(origin).or_default();
                *awaited = batch.max(*awaited);
            }
        }
        Ok(())
    }

    fn is_due(&mut self, context: &LeaderContext) -> bool {
        if std::mem::take(&mut self.has_news) {
            self.due_ms = Some(context.now_ms + QUIET_MS);
        }
        // A removed node forwards until it is stopped. Cut off for this long, it has given its batches up.
        let is_gone = |node: &NodeId| {
            !context.peers.is_alive(*node)
                && context.peers.steady_for_ms(*node, context.now_ms) > 2 * context.timeouts.leaderless_ms
        };
        let gone: BTreeSet<_> = context.topology.removed.iter().copied().filter(is_gone).collect();
        let has_lost_origin = !gone.is_subset(&self.gone);
        self.gone = gone;
        if self.awaited.iter().any(|(&origin, &batch)| is_done_with(origin, batch, context)) {
            self.due_ms.get_or_insert(context.now_ms);
        }
        let is_due = self.due_ms.take_if(|due_ms| *due_ms <= context.now_ms).is_some() || has_lost_origin;
        if is_due {
            self.awaited.clear();
        }
        is_due
    }
}

fn is_done_with(origin: NodeId, batch: BatchId, context: &LeaderContext) -> bool {
    context
        .peers
        .heartbeat_of(origin)
        .is_some_and(|heartbeat| batch < (heartbeat.revision.0, heartbeat.progress.oldest_batch))
}
