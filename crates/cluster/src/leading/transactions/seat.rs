//! A group's one seat for a transaction, and the points that its holder has locked.

use std::ops::RangeInclusive;

use fixedbitset::FixedBitSet;
use replication::{Barrier, Draft, Fault, NodeId, read_record, record_bytes};
use ring::{Arcs, GroupId, POINTS, Point};
use storage::ReadRows;

use super::protocol::{Note, TransactionId};
use crate::execution::Changes;
use crate::operation::Caller;

/// The prepared transaction and its points, apart from its share so that local reads needn't parse that.
const LOCKED_ROW: &[u8] = b"\0locked";
const SHARE_ROW: &[u8] = b"\0share";

pub(super) struct Holder {
    pub id: TransactionId,
    pub age: u64,
    pub since_ms: u64,
    points: FixedBitSet,
    /// Its share, once that is logged.
    pub prepared: Option<Changes>,
    /// A snapshot is due once this barrier has passed.
    pub pinning: Option<(Barrier, Caller, NodeId)>,
    /// Whether it has asked for one.
    pub pins: bool,
}

impl Holder {
    pub fn new(id: TransactionId, age: u64, since_ms: u64) -> Self {
        Self {
            id,
            age,
            since_ms,
            points: FixedBitSet::with_capacity(POINTS),
            prepared: None,
            pinning: None,
            pins: false,
        }
    }

    pub fn lock(&mut self, points: RangeInclusive<Point>) {
        self.points.insert_range(usize::from(*points.start())..usize::from(*points.end()) + 1);
    }
}

#[derive(Default)]
pub(crate) struct Seat {
    pub(super) holder: Option<Holder>,
    /// Requests to sit, with each one's node and age.
    pub(super) line: Vec<(NodeId, u64, Note)>,
}

/// The points of the transaction that is prepared in these rows.
pub(crate) fn locked_points(rows: &mut dyn ReadRows) -> Result<Arcs, Fault> {
    Ok(read_record::<(TransactionId, Arcs)>(rows, LOCKED_ROW)?.map(|(_, points)| points).unwrap_or_default())
}

impl Seat {
    pub fn load(rows: &mut dyn ReadRows) -> Result<Self, Fault> {
        let Some((id, points)) = read_record::<(_, Arcs)>(rows, LOCKED_ROW)? else {
            return Ok(Self::default());
        };
        let mut holder = Holder::new(id, 0, 0);
        points.ranges().for_each(|points| holder.lock(points));
        holder.prepared = read_record(rows, SHARE_ROW)?;
        Ok(Self { holder: Some(holder), line: Vec::new() })
    }

    pub fn blocks(&self, points: RangeInclusive<Point>) -> bool {
        let points = usize::from(*points.start())..usize::from(*points.end()) + 1;
        self.holder.as_ref().is_some_and(|holder| holder.points.contains_any_in_range(points))
    }

    /// Whether a flush is prepared, and so may have been acknowledged.
    pub fn awaits_flush(&self) -> bool {
        let share = self.holder.as_ref().and_then(|holder| holder.prepared.as_ref());
        share.is_some_and(|share| !share.flushed.is_empty())
    }

    pub fn is_pinning(&self) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.pins)
    }

    /// The group whose decision this one waits for.
    pub fn awaited_home(&self) -> Option<GroupId> {
        self.holder.as_ref().filter(|holder| holder.prepared.is_some()).map(|holder| holder.id.home)
    }

    pub(super) fn held_by(&mut self, id: TransactionId) -> Option<&mut Holder> {
        self.holder.as_mut().filter(|holder| holder.id == id)
    }

    pub(super) fn prepare(holder: &mut Holder, share: Changes, draft: &mut Draft) {
        draft.put(LOCKED_ROW.into(), record_bytes(&(holder.id, share.points())));
        draft.put(SHARE_ROW.into(), record_bytes(&share));
        holder.prepared = Some(share);
    }

    /// Frees the seat if `id` holds it, and returns its prepared share.
    pub(super) fn vacate(&mut self, id: TransactionId, draft: &mut Draft) -> Option<Changes> {
        self.line.retain(|(_, _, note)| note.id != id);
        let share = self.holder.take_if(|holder| holder.id == id)?.prepared?;
        draft.delete(LOCKED_ROW.into());
        draft.delete(SHARE_ROW.into());
        Some(share)
    }
}
