//! Reclaiming expired keys that nobody reads.
//!
//! There is no index of expiry times, which would double the rows of every `SET ... EX`. A leader
//! remembers only the earliest expiry of each slot, and walks a slot once that has passed.

use std::ops::RangeInclusive;

use commands::ReclaimCursor;
use replication::{Draft, Fault};
use ring::{Arcs, POINTS_PER_SLOT, Point, SLOTS, slot_of};

use super::shard::Shard;
use super::view::DraftView;
use crate::operation::DatabaseCounts;

const ROWS_PER_TICK: usize = 4096;
const MOST_ROWS_PER_TICK: usize = 8 * ROWS_PER_TICK;
/// What starting a scan costs, in rows.
const SEEK_ROWS: usize = 8;
/// Neighbouring slots that are due share one scan, because each seek may read a large block.
const SLOTS_PER_SCAN: usize = 1024;

const NEVER: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Sweeper {
    /// By slot. Empty until a key has an expiry.
    due_ms: Vec<u64>,
    /// No slot is due before this.
    earliest_ms: u64,
    /// Slots take turns, so that a busy one does not starve the others.
    slot: usize,
    /// Points that are half done.
    resume: Option<(RangeInclusive<Point>, ReclaimCursor)>,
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

    fn next_points(
        &mut self,
        now_ms: u64,
        most_slots: usize,
    ) -> Option<(RangeInclusive<Point>, ReclaimCursor)> {
        if self.resume.is_some() {
            return self.resume.take();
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
        let due = self.due_ms[slot..].iter_mut().take(most_slots).take_while(|due_ms| **due_ms <= now_ms);
        self.slot = slot + due.map(|due_ms| *due_ms = NEVER).count() - 1;
        let points = (slot * POINTS_PER_SLOT) as Point..=((self.slot + 1) * POINTS_PER_SLOT - 1) as Point;
        Some((points, ReclaimCursor::default()))
    }
}

impl Shard {
    pub fn reclaim_expired(&mut self, draft: &mut Draft, wall_ms: u64) -> Result<(), Fault> {
        let budget = (ROWS_PER_TICK + 2 * self.sweeper.noted).min(MOST_ROWS_PER_TICK);
        // Among a transaction's locks only short stretches are free.
        let most_slots = if self.seat.blocks(0..=Point::MAX) { 1 } else { SLOTS_PER_SCAN };
        let (mut view, mut seeks) = (DraftView::new(draft, self, wall_ms), 0);
        while let Some(rows_left @ 1..) = budget.checked_sub(view.rows_seen + seeks * SEEK_ROWS)
            && !view.shard.is_frozen()
            && let Some((points, cursor)) = view.shard.sweeper.next_points(wall_ms, most_slots)
        {
            seeks += 1;
            if view.shard.seat.blocks(points.clone()) {
                // Not due at once, or this loop would find the same slot until its budget is spent.
                points.step_by(POINTS_PER_SLOT).for_each(|point| view.shard.sweeper.note(point, wall_ms + 1));
                continue;
            }
            let reclaimed = commands::reclaim_expired(&mut view, &cursor, points.clone(), rows_left)?;
            view.shard.sweeper.resume = reclaimed.resume.map(|cursor| (points, cursor));
        }
        view.shard.sweeper.noted = 0;
        Ok(view.finish()?)
    }
}
