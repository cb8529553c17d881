//! What a leader keeps in memory beside the overlay: copies of the group's own rows, and what ends with its term.

use std::ops::RangeInclusive;

use commands::{Counts, Event};
use protocol::{ClusterId, DatabaseCounts, Frontier, LogIndex, Term};
use pubsub::SharedSubscriptions;
use replication::{Fault, Overlay};
use ring::{GroupId, Point};
use storage::{ReadRows, record_bytes};
use txn::{CodeCache, LockTable, Participant, Target};

use crate::expiry_index::{ExpiryIndex, KeyCounts};
use crate::export::Export;
use crate::overlay::Uncommitted;
use crate::ownership::{AFTER_ROW, COUNTS_ROW, Holdings, OWNERSHIP_ROW, Ownership, fault_of};
use crate::pins::Pins;
use crate::receipts::Collector;
use crate::recent_writes::RecentWrites;
use crate::repair::Repair;
use crate::wait_queues::WaitQueues;
use crate::watches::Watches;

pub(crate) struct Shard {
    pub group: GroupId,
    pub ownership: Ownership,
    pub counts: Uncommitted<DatabaseCounts>,
    saved_counts: DatabaseCounts,
    /// How far other groups had come with the transactions that this one shows.
    pub after: Frontier,
    cluster: ClusterId,
    pub participant: Participant,
    pub recent_writes: RecentWrites,
    pub watches: Uncommitted<Watches>,
    pub wait_queues: WaitQueues,
    pub pins: Pins,
    pub receipts: Collector,
    pub code: Uncommitted<CodeCache>,
    pub subscriptions: SharedSubscriptions,
    /// What was emitted since the last barrier.
    pub events: Vec<Event>,
    /// The last time that a command was told.
    pub clock_us: u64,
    pub rng: fastrand::Rng,
    pub expiries: ExpiryIndex,
    pub export: Option<Export>,
    /// How many exports this leader has begun.
    pub attempts: u64,
    /// While there is one, the group serves nothing.
    pub repair: Option<Repair>,
    /// Whether the ring names other arcs, with no move or repair to explain it.
    pub contradicts_ring: bool,
}

impl Shard {
    pub fn load(
        group: GroupId,
        term: Term,
        rows: &mut dyn ReadRows,
        cluster: ClusterId,
        subscriptions: SharedSubscriptions,
        rng: fastrand::Rng,
    ) -> Result<Self, Fault> {
        let Holdings { ownership, counts, after, .. } = Holdings::load(rows, cluster)?;
        let expiries = ExpiryIndex::load(rows, KeyCounts::of(&counts, &ownership))?;
        Ok(Self {
            group,
            ownership,
            counts: Uncommitted::new(counts),
            saved_counts: counts,
            after,
            cluster,
            participant: Participant::load(group, term, rows).map_err(fault_of)?,
            recent_writes: RecentWrites::default(),
            watches: Uncommitted::default(),
            wait_queues: WaitQueues::default(),
            pins: Pins::default(),
            receipts: Collector::new(),
            code: Uncommitted::default(),
            subscriptions,
            events: Vec::new(),
            clock_us: 0,
            rng,
            expiries,
            export: None,
            attempts: 0,
            repair: None,
            contradicts_ring: false,
        })
    }

    pub fn serves(&self, points: RangeInclusive<Point>) -> bool {
        serves(&self.ownership, self.export.as_ref(), points)
    }

    pub fn locks(&self) -> &LockTable {
        self.participant.locks()
    }

    /// Whether commands may do anything to it without a lock.
    pub fn is_free(&self, target: Target) -> bool {
        target.points().is_none_or(|points| self.serves(points)) && self.locks().held(target).is_none()
    }

    /// What a reader of this group, as of `index`, has seen.
    pub fn frontier(&self, index: LogIndex) -> Frontier {
        let mut frontier = self.after.clone();
        frontier.advance(self.group, index);
        frontier.move_id = frontier.move_id.max(self.ownership.last_move());
        frontier
    }

    pub fn save_after(&mut self, after: &Frontier, overlay: &mut Overlay) {
        self.after.merge(after);
        overlay.put(AFTER_ROW.into(), record_bytes(&(self.cluster, &self.after)));
    }

    pub fn set_clock(&mut self, wall_us: u64) {
        // Each reading moves it on a little. If it is further ahead than that, the time was set back.
        if !(wall_us..wall_us + 1_000_000).contains(&self.clock_us) {
            self.clock_us = wall_us;
        }
    }

    pub fn is_frozen(&self) -> bool {
        self.export.as_ref().is_some_and(Export::is_frozen)
    }

    /// The group that `point` was last given to.
    pub fn new_owner_of(&self, point: Point) -> Option<GroupId> {
        self.ownership
            .handover
            .as_ref()
            .filter(|handover| handover.arcs.contains(point))
            .map(|handover| handover.to)
    }

    /// Counts are written whole, never as changes, so that replaying an entry does no harm.
    pub fn save_counts(&mut self, overlay: &mut Overlay) {
        self.counts.update(|counts| {
            if *counts != self.saved_counts {
                self.saved_counts = *counts;
                overlay.put(COUNTS_ROW.into(), record_bytes(counts));
            }
        });
    }

    pub fn save_ownership(&mut self, overlay: &mut Overlay) {
        overlay.put(OWNERSHIP_ROW.into(), record_bytes(&self.ownership));
        self.save_counts(overlay);
    }

    pub fn key_counts(&self, overlay: &mut Overlay) -> KeyCounts {
        KeyCounts::of(self.counts.read(overlay), &self.ownership)
    }

    pub fn add_counts(&mut self, changes: impl IntoIterator<Item = Counts>) {
        self.counts.update(|counts| counts.iter_mut().zip(changes).for_each(|(own, change)| *own += change));
    }
}

/// Whether the points are the group's, and not about to move.
pub(crate) fn serves(ownership: &Ownership, export: Option<&Export>, points: RangeInclusive<Point>) -> bool {
    ownership.arcs.contains_all(points.clone()) && !export.is_some_and(|export| export.freezes(points))
}
