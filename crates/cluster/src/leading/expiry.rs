//! Reclaiming expired keys that nobody reads.
//!
//! There is no index of expiry times, which would double the rows of every `SET ... EX`. A leader
//! remembers only the earliest expiry of each slot, and walks a slot once that has passed.

use commands::ReclaimCursor;
use replication::{Draft, Fault};
use ring::{Arcs, POINTS_PER_SLOT, Point, SLOTS, slot_of};

use super::shard::Shard;
use super::view::DraftView;
use crate::operation::DatabaseCounts;

const ROWS_PER_TICK: usize = 4096;
const MOST_ROWS_PER_TICK: usize = 8 * ROWS_PER_TICK;
/// What starting on a slot costs, in rows.
const SLOT_ROWS: usize = 8;

const NEVER: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Sweeper {
    /// By slot. Empty until a key has an expiry.
    due_ms: Vec<u64>,
    /// No slot is due before this.
    earliest_ms: u64,
    /// Slots take turns, so that a busy one does not starve the others.
    slot: usize,
    /// Set while `slot` is half done.
    resume: Option<ReclaimCursor>,
    /// Expiries set since the last tick. Sweeping keeps pace with them.
    noted: usize,
}

impl Sweeper {
    pub fn note(&mut self, point: Point, at_ms: u64) {
        self.due_ms.resize(SLOTS, NEVER);
        let due_ms = &mut self.due_ms[usize::from(slot_of(point))];
        *due_ms = at_ms.min(*due_ms);
        self.earliest_ms = at_ms.min(self.earliest_ms);
        self.noted += 1;
    }

    /// Has `arcs` walked soon, if they hold keys with expiry times that this leader has not seen.
    pub fn suspect(&mut self, arcs: &Arcs, counts: &DatabaseCounts) {
        if counts.iter().any(|counts| counts.expiring > 0) {
            arcs.ranges().flatten().for_each(|point| self.note(point, 0));
            self.noted = 0;
        }
    }

    fn next_slot(&mut self, now_ms: u64) -> Option<(u16, ReclaimCursor)> {
        if let Some(cursor) = self.resume.take() {
            return Some((self.slot as u16, cursor));
        }
        if self.due_ms.is_empty() || now_ms < self.earliest_ms {
            return None;
        }
        let Some(slot) =
            (self.slot + 1..SLOTS).chain(0..=self.slot).find(|&slot| self.due_ms[slot] <= now_ms)
        else {
            self.earliest_ms = self.due_ms.iter().copied().min().unwrap_or(NEVER);
            return None;
        };
        self.slot = slot;
        self.due_ms[slot] = NEVER;
        Some((slot as u16, ReclaimCursor::default()))
    }
}

impl Shard {
    pub fn reclaim_expired(&mut self, draft: &mut Draft, wall_ms: u64) -> Result<(), Fault> {
        let mut budget = (ROWS_PER_TICK + 2 * self.sweeper.noted).min(MOST_ROWS_PER_TICK);
        let mut view = DraftView::new(draft, self, wall_ms);
        while budget > 0
            && !view.shard.is_frozen()
            && let Some((slot, cursor)) = view.shard.sweeper.next_slot(wall_ms)
        {
            let first_point = slot * POINTS_PER_SLOT as Point;
            if view.shard.seat.blocks(first_point..=first_point + (POINTS_PER_SLOT - 1) as Point) {
                view.shard.sweeper.note(first_point, 0);
                budget = budget.saturating_sub(SLOT_ROWS);
                continue;
            }
            let reclaimed = commands::reclaim_expired(&mut view, &cursor, slot, budget)?;
            view.shard.sweeper.resume = reclaimed.resume;
            budget = budget.saturating_sub(reclaimed.rows_seen + SLOT_ROWS);
        }
        view.shard.sweeper.noted = 0;
        Ok(view.finish()?)
    }
}
