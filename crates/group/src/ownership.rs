//! A group's own rows: which arcs it owns, how many keys they hold, and how far a move has come.

use bytes::Bytes;
use protocol::{Attempt, ClusterId, DatabaseCounts, Frontier, GroupPlan, LogIndex, ReplicaId};
use replication::{Fault, Founding, Inconsistency, decode_record, read_record};
use ring::{Arcs, GroupId};
use serde::{Deserialize, Serialize};
use storage::{ReadRows, record_bytes};
use txn::RecordError;

pub(crate) const OWNERSHIP_ROW: &[u8] = b"\0ownership";
pub(crate) const AFTER_ROW: &[u8] = b"\0after";
pub(crate) const COUNTS_ROW: &[u8] = b"\0counts";
pub(crate) const PROGRESS_ROW: &[u8] = b"\0copied";

/// A row that comes with each piece of a move, so that a recovery can use the copy if the source is lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyProgress {
    pub attempt: Attempt,
    pub source: GroupId,
    /// The rows that have come are no older than this entry of the source, in the attempt's term.
    pub source_index: LogIndex,
    /// The first row that has not come. `None` once all have.
    pub next_row: Option<Bytes>,
}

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
    /// The points that prepared transactions write. Those may have committed.
    pub locked: Arcs,
}

impl Holdings {
    pub fn load(rows: &mut dyn ReadRows, cluster: ClusterId) -> Result<Self, Fault> {
        // Indexes from before a recovery may lie beyond the logs that survived it.
        let after = read_record::<(ClusterId, _)>(rows, AFTER_ROW)?
            .filter(|(then, _)| *then == cluster)
            .map(|(_, after)| after);
        let ownership = read_record(rows, OWNERSHIP_ROW)?.unwrap_or_default();
        let counts = read_record(rows, COUNTS_ROW)?.unwrap_or_default();
        Ok(Self {
            ownership,
            counts,
            after: after.unwrap_or_default(),
            locked: txn::locked_points(rows).map_err(fault_of)?,
        })
    }
}

/// The state from which a replica starts, if it is a founder.
pub fn founding_of(plan: &GroupPlan, id: ReplicaId) -> Option<Founding> {
    plan.founders.contains(&id).then(|| {
        let ownership = Ownership { arcs: plan.first_arcs.clone(), ..Ownership::default() };
        let rows = vec![(OWNERSHIP_ROW.into(), record_bytes(&ownership))];
        Founding { goal_version: plan.founded_version, voters: plan.founders.clone(), rows }
    })
}

pub(crate) fn fault_of(error: RecordError) -> Fault {
    match error {
        RecordError::Storage(error) => error.into(),
        RecordError::Malformed(cause) => {
            Inconsistency::Record { name: "the record of a transaction", cause }.into()
        }
    }
}

#[test]
fn golden_bytes() {
    golden::Golden::default()
        .with::<Ownership>("ownership row")
        .with::<(ClusterId, Frontier)>("after row")
        .with::<DatabaseCounts>("counts row")
        .with::<CopyProgress>("progress row")
        .check("golden/disk-ownership.txt");
}
