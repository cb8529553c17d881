//! A group's one seat for a transaction, and the points that its holder has locked.

use std::ops::RangeInclusive;

use bytes::Bytes;
use fixedbitset::FixedBitSet;
use protocol::{Caller, NodeId, TransactionId, WriteSet};
use replication::{Barrier, Fault, Inconsistency, Overlay, read_record};
use ring::{Arcs, GroupId, POINTS, Point, Ring};
use storage::{Layer, ReadRows, record_bytes};

use super::line::{Applicant, Successor};

/// The prepared transaction and its points, apart from its share so that local reads needn't parse that.
const LOCKED_ROW: &[u8] = b"\0locked";
/// The share is cut into numbered rows that are small enough for the memtable to overwrite them in place.
const SHARE_ROWS: &[u8] = b"\0share";
const SHARE_PIECE_BYTES: usize = 8 << 10;

const LINGER_MS: u64 = 5;

pub(super) struct Holder {
    pub id: TransactionId,
    pub age: u64,
    pub since_ms: u64,
    points: FixedBitSet,
    /// Its share, once that is logged.
    pub prepared: Option<WriteSet>,
    share_pieces: u32,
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
            share_pieces: 0,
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
    pub(super) successor: Option<Successor>,
    pub(super) line: Vec<Applicant>,
}

fn share_row(piece: u32) -> Bytes {
    [SHARE_ROWS, &piece.to_be_bytes()].concat().into()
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
        let mut share = Vec::new();
        while let Some(piece) = rows.get(&share_row(holder.share_pieces))? {
            share.extend_from_slice(&piece);
            holder.share_pieces += 1;
        }
        let malformed = |cause| Inconsistency::Record { name: "a prepared transaction", cause };
        holder.prepared = Some(postcard::from_bytes(&share).map_err(malformed)?);
        Ok(Self { holder: Some(holder), ..Self::default() })
    }

    pub fn blocks(&self, points: RangeInclusive<Point>) -> bool {
        let points = usize::from(*points.start())..usize::from(*points.end()) + 1;
        let successor = self.successor.as_ref().map(|successor| &successor.holder);
        self.holder.iter().chain(successor).any(|holder| holder.points.contains_any_in_range(points.clone()))
    }

    /// Whether a flush is prepared, and so may have been acknowledged.
    pub fn awaits_flush(&self) -> bool {
        let share = self.holder.as_ref().and_then(|holder| holder.prepared.as_ref());
        share.is_some_and(|share| !share.flushed.is_empty())
    }

    /// Until when the holder's prepare is worth waiting for, so that the last one's resolve shares its entry.
    pub fn prepare_expected_ms(&self) -> Option<u64> {
        self.holder
            .as_ref()
            .filter(|holder| holder.prepared.is_none())
            .map(|holder| holder.since_ms + LINGER_MS)
    }

    pub fn is_pinning(&self) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.pins)
    }

    /// The group whose decision this one waits for.
    pub fn awaited_home(&self) -> Option<GroupId> {
        self.holder.as_ref().filter(|holder| holder.prepared.is_some()).map(|holder| holder.id.home)
    }

    /// The one that may read, and the prepared rows that lie over the overlay for it.
    pub(super) fn reader(&mut self) -> Option<(&mut Holder, Option<&Layer>)> {
        let holder = self.holder.as_mut()?;
        Some(match &mut self.successor {
            Some(successor) => (&mut successor.holder, holder.prepared.as_ref().map(|share| &share.layer)),
            None => (holder, None),
        })
    }

    pub(super) fn held_by(&mut self, id: TransactionId) -> Option<&mut Holder> {
        self.holder.as_mut().filter(|holder| holder.id == id)
    }

    pub(super) fn prepare(holder: &mut Holder, share: WriteSet, overlay: &mut Overlay) {
        overlay.put(LOCKED_ROW.into(), record_bytes(&(holder.id, share.points())));
        let bytes = record_bytes(&share);
        for piece in bytes.chunks(SHARE_PIECE_BYTES) {
            overlay.put(share_row(holder.share_pieces), bytes.slice_ref(piece));
            holder.share_pieces += 1;
        }
        holder.prepared = Some(share);
    }

    /// After a recovery, cuts the prepared share down to what the ring gives `group`. Aborts the transaction if
    /// nobody is left to ask for its verdict.
    pub fn confine(
        &mut self,
        group: GroupId,
        ring: &Ring,
        can_answer: impl Fn(GroupId) -> bool,
        overlay: &mut Overlay,
    ) {
        let Some(id) = self.holder.as_ref().map(|holder| holder.id) else { return };
        let share = self.vacate(id, overlay).and_then(|share| share.split(ring).remove(&group));
        if let Some(share) = share.filter(|share| share.is_durable() && can_answer(id.home)) {
            let holder = self.holder.insert(Holder::new(id, 0, 0));
            share.points().ranges().for_each(|points| holder.lock(points));
            Self::prepare(holder, share, overlay);
        }
    }

    /// Frees the seat if `id` holds it, and returns its prepared share.
    pub(super) fn vacate(&mut self, id: TransactionId, overlay: &mut Overlay) -> Option<WriteSet> {
        self.line.retain(|applicant| applicant.id != id);
        let Holder { prepared, share_pieces, .. } = self.holder.take_if(|holder| holder.id == id)?;
        let share = prepared?;
        overlay.delete(LOCKED_ROW.into());
        (0..share_pieces).for_each(|piece| overlay.delete(share_row(piece)));
        Some(share)
    }
}
