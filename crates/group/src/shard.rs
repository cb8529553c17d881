//! The arcs that a group owns and how many keys they hold: rows of the group, cached by its leader.

use std::ops::RangeInclusive;

use bytes::Bytes;
use commands::Event;
use protocol::{Attempt, ClusterId, DatabaseCounts, Frontier, GroupPlan, LogIndex, ReplicaId};
use pubsub::SharedSubscriptions;
use replication::{Fault, Founding, Overlay, decode_record, read_record};
use ring::{Arcs, GroupId, Point};
use serde::{Deserialize, Serialize};
use storage::{ReadRows, record_bytes};

use super::code::CodeCache;
use super::expiry::{Census, ExpiryIndex};
use super::export::Export;
use super::import::{CopyProgress, PROGRESS_ROW};
use super::lines::Lines;
use super::pins::Pins;
use super::receipts::Collector;
use super::repair::Repair;
use super::transactions::{Seat, locked_points};
use super::watches::Watches;

const OWNERSHIP_ROW: &[u8] = b"\0ownership";
const AFTER_ROW: &[u8] = b"\0after";
const COUNTS_ROW: &[u8] = b"\0counts";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ownership {
    pub arcs: Arcs,
    /// The last move out of this group. Any later leader repeats its last step from this.
    pub handover: Option<Handover>,
    /// The last attempt at a move into this group, and its arcs until they are owned.
    pub import: (Attempt, Option<Arcs>),
    /// The id of the last move into this group that it has completed. A recovery counts as one.
    pub arrived: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handover {
    pub attempt: Attempt,
    pub to: GroupId,
    pub arcs: Arcs,
    pub counts: DatabaseCounts,
}

impl Ownership {
    pub fn last_move(&self) -> u64 {
        self.handover.as_ref().map_or(0, |handover| handover.attempt.move_id).max(self.arrived)
    }
}

/// The arcs of which a replica has rows, owned or not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Custody {
    pub ownership: Ownership,
    /// Of the move that is arriving.
    pub progress: Option<CopyProgress>,
}

impl Custody {
    pub const ROWS: [&[u8]; 2] = [OWNERSHIP_ROW, PROGRESS_ROW];

    pub fn decode([ownership, progress]: [Option<Bytes>; 2]) -> Result<Self, Fault> {
        let ownership: Ownership = decode_record(OWNERSHIP_ROW, ownership)?.unwrap_or_default();
        let progress = decode_record::<CopyProgress>(PROGRESS_ROW, progress)?;
        Ok(Self { progress: progress.filter(|progress| progress.attempt == ownership.import.0), ownership })
    }

    pub fn load(rows: &mut dyn ReadRows) -> Result<Self, Fault> {
        Self::decode([rows.get(OWNERSHIP_ROW)?, rows.get(PROGRESS_ROW)?])
    }
}

/// What a replica's rows say that the group holds.
#[derive(Default)]
pub(crate) struct Holdings {
    pub ownership: Ownership,
    pub counts: DatabaseCounts,
    /// How far other groups had come with the transactions that this one shows.
    pub after: Frontier,
    /// The points of a transaction that is prepared here, and may have committed.
    pub locked: Arcs,
}

impl Holdings {
    pub fn load(rows: &mut dyn ReadRows, cluster: ClusterId) -> Result<Self, Fault> {
        // Indexes from before a rescue may lie beyond the logs that survived it.
        let after = read_record::<(ClusterId, _)>(rows, AFTER_ROW)?
            .filter(|(then, _)| *then == cluster)
            .map(|(_, after)| after);
        let ownership = read_record(rows, OWNERSHIP_ROW)?.unwrap_or_default();
        let counts = read_record(rows, COUNTS_ROW)?.unwrap_or_default();
        Ok(Self { ownership, counts, after: after.unwrap_or_default(), locked: locked_points(rows)? })
    }
}

pub(super) struct Shard {
    pub ownership: Ownership,
    pub counts: DatabaseCounts,
    saved_counts: DatabaseCounts,
    pub after: Frontier,
    cluster: ClusterId,
    pub seat: Seat,
    pub watches: Watches,
    pub lines: Lines,
    pub pins: Pins,
    pub receipts: Collector,
    pub code: CodeCache,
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

/// The state from which a replica starts, if it is a founder.
pub fn founding_of(plan: &GroupPlan, id: ReplicaId) -> Option<Founding> {
    plan.founders.contains(&id).then(|| {
        let ownership = Ownership { arcs: plan.first_arcs.clone(), ..Ownership::default() };
        let rows = vec![(OWNERSHIP_ROW.into(), record_bytes(&ownership))];
        Founding { goal_version: plan.founded_version, voters: plan.founders.clone(), rows }
    })
}

impl Shard {
    pub fn load(
        rows: &mut dyn ReadRows,
        cluster: ClusterId,
        subscriptions: SharedSubscriptions,
        rng: fastrand::Rng,
    ) -> Result<Self, Fault> {
        let Holdings { ownership, counts, after, .. } = Holdings::load(rows, cluster)?;
        let expiries = ExpiryIndex::load(rows, Census::of(&counts, &ownership))?;
        Ok(Self {
            ownership,
            counts,
            saved_counts: counts,
            after,
            cluster,
            seat: Seat::load(rows)?,
            watches: Watches::default(),
            lines: Lines::default(),
            pins: Pins::default(),
            receipts: Collector::new(),
            code: CodeCache::default(),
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

    /// Whether the points are this group's, and not about to move.
    pub fn serves(&self, points: RangeInclusive<Point>) -> bool {
        self.ownership.arcs.contains_all(points.clone())
            && !self.export.as_ref().is_some_and(|export| export.freezes(points))
    }

    /// Whether commands may run on the points without a lock.
    pub fn is_free(&self, points: RangeInclusive<Point>) -> bool {
        self.serves(points.clone()) && !self.seat.blocks(points)
    }

    /// What a reader of this group, as of `index`, has seen.
    pub fn frontier(&self, group: GroupId, index: LogIndex) -> Frontier {
        let mut frontier = self.after.clone();
        frontier.advance(group, index);
        frontier.move_id = frontier.move_id.max(self.ownership.last_move());
        frontier
    }

    pub fn save_after(&mut self, after: &Frontier, overlay: &mut Overlay) {
        self.after.merge(after);
        overlay.put(AFTER_ROW.into(), record_bytes(&(self.cluster, &self.after)));
    }

    pub fn is_frozen(&self) -> bool {
        self.export.as_ref().is_some_and(Export::is_frozen)
    }

    /// The group that `point` was last given to.
    pub fn heir_of(&self, point: Point) -> Option<GroupId> {
        self.ownership
            .handover
            .as_ref()
            .filter(|handover| handover.arcs.contains(point))
            .map(|handover| handover.to)
    }

    /// Counts are written whole, never as changes, so that replaying an entry does no harm.
    pub fn save_counts(&mut self, overlay: &mut Overlay) {
        if self.counts != self.saved_counts {
            self.saved_counts = self.counts;
            overlay.put(COUNTS_ROW.into(), record_bytes(&self.counts));
        }
    }

    pub fn save_ownership(&mut self, overlay: &mut Overlay) {
        overlay.put(OWNERSHIP_ROW.into(), record_bytes(&self.ownership));
        self.save_counts(overlay);
    }

    pub fn key_count(&self) -> u64 {
        self.counts.iter().map(|counts| counts.keys.unsigned_abs()).sum()
    }
}
