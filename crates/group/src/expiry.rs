//! Reclaiming expired keys that nobody reads, in steps between the batches of clients.

use commands::rows;
use commands::rows::point_of_row;
use protocol::{CONTROL_GROUP, PREFETCHED_REQUESTS};
use replication::{Fault, Overlay, Replica};
use storage::{ReadRows, Retry, StorageError};
use txn::Target;

use crate::context::LeaderContext;
use crate::expiry_index::Hint;
use crate::full_disk::{Allowance, full_disk};
use crate::overlay::{overlay_of, try_reading};
use crate::shard::Shard;
use crate::view::OverlayView;

/// Keys that are due within one such period share a step, and so a log entry.
const PERIOD_MS: u64 = 50;

/// A step also takes twice the hints that were filed since the last one, so that it keeps pace with writers.
const STEP_HINTS: usize = 512;
const MOST_STEP_HINTS: usize = 16_384;
/// A step ends once it has written this much.
const STEP_BYTES: usize = 1 << 20;
/// Or once it has read this many rows or their like in bytes, beyond those that small keys take.
const EXTRA_STEP_ROWS: usize = 4_096;
const ROWS_PER_SMALL_KEY: usize = 6;
/// What the disk can be asked for at once. The hints after the first key that is missing are filed again.
const COLD_STEP_HINTS: usize = 128;
/// On a full disk, deletions go into the log's reserve.
const FULL_DISK_STEP_HINTS: usize = 128;
const FULL_DISK_STEP_BYTES: usize = 16 << 10;

/// For a key that is due, but locked or not yet owned.
const RETRY_MS: u64 = 200;
const LONGEST_RETRY_MS: u64 = 60_000;

const WALK_REST_MS: u64 = 10;
/// Each rebuild walks the keys and makes every replica flush.
const REBUILD_REST_MS: u64 = 20_000;

/// When a leader next works on expiry, by the loop's clock.
#[derive(Default)]
pub(crate) struct Schedule {
    /// `None` leaves it to the next tick.
    due_ms: Option<u64>,
    /// For a step that has met rows on disk.
    retry: Retry,
    was_cold: bool,
    walk_ms: u64,
    rebuild_ms: u64,
}

impl Schedule {
    pub fn due_ms(&self, replica: &Replica) -> Option<u64> {
        self.due_ms.filter(|_| !replica.is_saturated() && self.retry.is_due(replica.fetches()))
    }

    /// Takes a step, if one is due.
    pub fn run(
        &mut self,
        shard: &mut Shard,
        allowance: &mut Allowance,
        replica: &mut Replica,
        context: &LeaderContext,
    ) -> Result<(), Fault> {
        if replica.is_saturated() || !self.retry.is_due(replica.fetches()) {
            return Ok(());
        }
        self.due_ms = None;
        if shard.group == CONTROL_GROUP || !context.timekeeper.is_confirmed() || shard.is_frozen() {
            return Ok(());
        }
        let wait_ms = |shard: &Shard| {
            let first_ms = shard.expiries.first_due_ms()?;
            Some(first_ms.div_ceil(PERIOD_MS).saturating_mul(PERIOD_MS).saturating_sub(context.wall_ms))
        };
        let (is_due, key_counts) = (wait_ms(shard) == Some(0), shard.key_counts(&mut overlay_of(replica)));
        let rebuilds = context.now_ms >= self.rebuild_ms && shard.expiries.is_bloated(key_counts);
        let walks = context.now_ms >= self.walk_ms && (rebuilds || shard.expiries.is_walking());
        let is_full = (is_due || walks) && full_disk(replica, context).is_some();
        if is_due && is_full {
            if !allowance.is_left(replica, context) {
                self.due_ms = Some(context.now_ms + PERIOD_MS);
                return Ok(());
            }
            self.reclaim(shard, replica, context.wall_ms, FULL_DISK_STEP_HINTS, FULL_DISK_STEP_BYTES)?;
            allowance.spend(overlay_of(replica).written_bytes());
        } else if is_due {
            let hints = (STEP_HINTS + 2 * shard.expiries.take_noted()).min(MOST_STEP_HINTS);
            self.reclaim(shard, replica, context.wall_ms, hints, STEP_BYTES)?;
        }
        if walks {
            // The index grows by a walk, so that waits for room.
            if !is_full {
                if rebuilds {
                    shard.expiries.rebuild();
                }
                replica.forget_reads();
                try_reading(replica, &mut self.retry, |overlay| {
                    Ok(shard.expiries.walk(shard.counts.read(overlay), key_counts, overlay)?)
                })?;
                self.rebuild_ms = context.now_ms + REBUILD_REST_MS;
            }
            self.walk_ms = context.now_ms + if is_full { RETRY_MS } else { WALK_REST_MS };
        }
        let reclaim_ms = wait_ms(shard).map(|wait_ms| context.now_ms.saturating_add(wait_ms));
        self.due_ms = reclaim_ms.into_iter().chain(shard.expiries.is_walking().then_some(self.walk_ms)).min();
        Ok(())
    }

    fn reclaim(
        &mut self,
        shard: &mut Shard,
        replica: &mut Replica,
        wall_ms: u64,
        hints: usize,
        bytes: usize,
    ) -> Result<(), Fault> {
        replica.forget_reads();
        let counts = *shard.counts.read(&mut overlay_of(replica));
        let hints = if self.was_cold { hints.min(COLD_STEP_HINTS) } else { hints };
        let step =
            try_reading(replica, &mut self.retry, |overlay| shard.reclaim(overlay, wall_ms, hints, bytes))?;
        if *shard.counts.read(&mut overlay_of(replica)) != counts {
            self.retry.note_progress();
        }
        self.was_cold = step.is_none() || (self.was_cold && overlay_of(replica).is_cold);
        Ok(())
    }
}

impl Shard {
    /// Checks some hints that are due against their keys' rows. It deletes the key, drops the hint or files it anew.
    ///
    /// After [`StorageError::WouldBlock`], what it has done stands.
    fn reclaim(
        &mut self,
        overlay: &mut Overlay,
        wall_ms: u64,
        most_hints: usize,
        most_bytes: usize,
    ) -> Result<(), Fault> {
        let (age, due) = self.expiries.take_due(wall_ms, most_hints, overlay)?;
        let may_wait = std::mem::replace(&mut overlay.may_wait, true);
        let (most_bytes, mut later, mut is_cold) = (overlay.written_bytes() + most_bytes, Vec::new(), false);
        let (mut view, most_rows) =
            (OverlayView::new(overlay, self, wall_ms), ROWS_PER_SMALL_KEY * due.len() + EXTRA_STEP_ROWS);
        for hints in due.chunks(PREFETCHED_REQUESTS) {
            if !is_cold {
                view.prefetch(&hints.iter().map(|hint| &hint.row_key[..]).collect::<Vec<_>>());
            }
            for hint in hints {
                let check = |view: &mut OverlayView| check(&hint.row_key, view, wall_ms);
                let again_ms =
                    if is_cold || view.overlay.written_bytes() >= most_bytes || view.rows_seen >= most_rows {
                        Some(hint.at_ms)
                    } else if may_wait {
                        check(&mut view)?
                    } else {
                        let checked = view.unless_cold(check)?;
                        is_cold = checked.is_none();
                        checked.unwrap_or(Some(hint.at_ms))
                    };
                later.extend(again_ms.map(|at_ms| Hint { at_ms, row_key: hint.row_key.clone() }));
            }
        }
        view.shard.expiries.refile(age, later, view.overlay);
        view.finish()?;
        if is_cold { Err(StorageError::WouldBlock.into()) } else { Ok(()) }
    }
}

/// Returns when to look at the key again, if at all.
fn check(row_key: &[u8], view: &mut OverlayView, wall_ms: u64) -> storage::Result<Option<u64>> {
    let Some(at_ms) = view.get(row_key)?.and_then(|value| rows::expiry(row_key, &value)) else {
        return Ok(None);
    };
    let (point, Some(overdue_ms)) = (point_of_row(row_key), wall_ms.checked_sub(at_ms)) else {
        return Ok(Some(at_ms));
    };
    if !view.shard.is_free(Target::of_row(row_key)) {
        // The rows of a move that was given up may stay for long.
        let backoff_ms = if view.shard.ownership.arcs.contains(point) { 0 } else { overdue_ms / 2 };
        return Ok(Some(wall_ms + backoff_ms.clamp(RETRY_MS, LONGEST_RETRY_MS)));
    }
    commands::expire_row_if_due(view, row_key).map(|()| None)
}
