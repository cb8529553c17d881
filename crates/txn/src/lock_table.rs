//! Which transaction may use a group, which points it has locked, and who waits for it.
//!
//! One transaction at a time holds the group's lock. Others follow *wait-die*: an older one waits for a younger
//! holder, and a younger one starts over and keeps its age. So waits form no cycle, and each gets its turn.

use std::ops::{Range, RangeInclusive};

use fixedbitset::FixedBitSet;
use protocol::{Fetch, LockRequest, NodeId, TransactionId, TxnReply};
use ring::{Arcs, GroupId, POINTS, Point};

/// Behind one that has held the lock this long, a short transaction waits only for [`PATIENCE_MS`], and then goes on
/// without this group. Waiting longer would hold up its other groups, and the transactions behind it at its home.
const LONG_HOLD_MS: u64 = 100;
const PATIENCE_MS: u64 = 40;

#[derive(Default)]
pub struct LockTable {
    holder: Option<Holder>,
    /// The next transaction of a prepared holder's home. It locks and reads rows as if the holder had committed, and
    /// so runs while that commit is being synced. It gets the lock if the holder does commit.
    successor: Option<Holder>,
    waiters: Vec<Waiter>,
}

pub(crate) struct Holder {
    pub id: TransactionId,
    started_ms: u64,
    /// Since when it holds the lock.
    pub since_ms: u64,
    points: FixedBitSet,
    pub phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Its locks are only in memory, and may be dropped at any time: its prepare then fails.
    Reading,
    /// The same, and it has asked for a snapshot.
    Pinning,
    /// Its locks are logged, and stay until its home has decided.
    Prepared { flushes: bool },
}

pub(crate) struct Waiter {
    pub id: TransactionId,
    /// Its coordinator's node.
    pub node: NodeId,
    pub since_ms: u64,
    pub request: LockRequest,
}

impl Holder {
    fn new(id: TransactionId, started_ms: u64, since_ms: u64) -> Self {
        Self { id, started_ms, since_ms, points: FixedBitSet::with_capacity(POINTS), phase: Phase::Reading }
    }

    pub fn lock(&mut self, points: RangeInclusive<Point>) {
        self.points.insert_range(bits(points));
    }

    pub fn is_prepared(&self) -> bool {
        matches!(self.phase, Phase::Prepared { .. })
    }
}

impl Waiter {
    /// Lower is older. The home breaks ties.
    fn age(&self) -> (u64, GroupId) {
        (self.request.started_ms, self.id.home)
    }

    /// Why it must stop waiting for a holder that is not prepared, if it must.
    fn refusal(&self, holder: &Holder, now_ms: u64) -> Option<TxnReply> {
        if !self.request.is_long && now_ms - holder.since_ms > LONG_HOLD_MS {
            return (now_ms - self.since_ms > PATIENCE_MS).then_some(TxnReply::Busy);
        }
        // Nobody waits for a transaction that holds no lock, so it can't be part of a deadlock, whatever its age.
        let may_wait = self.age() < (holder.started_ms, holder.id.home) || self.request.holds_no_other;
        (!may_wait).then_some(TxnReply::Restart)
    }
}

impl LockTable {
    /// For a new leader, which has found a prepare record.
    pub(crate) fn prepared(id: TransactionId, points: &Arcs, flushes: bool) -> Self {
        let mut holder = Holder { phase: Phase::Prepared { flushes }, ..Holder::new(id, 0, 0) };
        points.ranges().for_each(|points| holder.lock(points));
        Self { holder: Some(holder), ..Self::default() }
    }

    /// Whether any of the points is locked.
    pub fn blocks(&self, points: RangeInclusive<Point>) -> bool {
        let bits = bits(points);
        self.holder
            .iter()
            .chain(&self.successor)
            .any(|holder| holder.points.contains_any_in_range(bits.clone()))
    }

    pub fn is_held_by(&self, id: TransactionId) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.id == id)
    }

    /// Whether a flush is prepared, and so may have been acknowledged.
    pub fn awaits_flush(&self) -> bool {
        self.phase() == Some(Phase::Prepared { flushes: true })
    }

    pub fn is_pinning(&self) -> bool {
        self.phase() == Some(Phase::Pinning)
    }

    /// The group whose decision this one waits for.
    pub fn awaited_home(&self) -> Option<GroupId> {
        self.holder.as_ref().filter(|holder| holder.is_prepared()).map(|holder| holder.id.home)
    }

    /// Whether the lock is free, and somebody waits for it.
    pub fn can_grant(&self) -> bool {
        self.holder.is_none() && !self.waiters.is_empty()
    }

    pub(crate) fn holder(&self) -> Option<&Holder> {
        self.holder.as_ref()
    }

    pub(crate) fn is_successor(&self, id: TransactionId) -> bool {
        self.successor.as_ref().is_some_and(|successor| successor.id == id)
    }

    /// The locks of `id`, if it is the one that may read now.
    pub(crate) fn reader(&mut self, id: TransactionId) -> Option<&mut Holder> {
        self.successor.as_mut().or(self.holder.as_mut()).filter(|reader| reader.id == id)
    }

    pub(crate) fn enqueue(&mut self, waiter: Waiter) {
        self.waiters.push(waiter);
    }

    /// Gives a free lock to the oldest waiter, or lets the only waiter be the holder's successor.
    pub(crate) fn grant(&mut self, now_ms: u64) -> Option<Waiter> {
        let oldest = (0..self.waiters.len()).min_by_key(|&at| self.waiters[at].age())?;
        let Waiter { id, request, .. } = &self.waiters[oldest];
        let follows = |holder: &Holder| {
            holder.phase == Phase::Prepared { flushes: false }
                && (holder.id.home, holder.id.term) == (id.home, id.term)
                && are_rows(&request.fetches)
        };
        let place = match &self.holder {
            None => &mut self.holder,
            Some(holder) if self.waiters.len() == 1 && self.successor.is_none() && follows(holder) => {
                &mut self.successor
            }
            Some(_) => return None,
        };
        *place = Some(Holder::new(*id, request.started_ms, now_ms));
        Some(self.waiters.swap_remove(oldest))
    }

    /// Removes the waiters that must not wait for the holder, each with what to tell it. `is_in_doubt` says that a
    /// prepared holder's home has no leader.
    pub(crate) fn turn_away(
        &mut self,
        is_in_doubt: bool,
        now_ms: u64,
    ) -> Vec<(NodeId, TransactionId, TxnReply)> {
        let mut refused = Vec::new();
        let Some(holder) = &self.holder else { return refused };
        self.waiters.retain(|waiter| {
            // A prepared holder waits for no lock, so anybody may wait for it.
            let refusal = match holder.is_prepared() {
                true => is_in_doubt.then_some(TxnReply::InDoubt),
                false => waiter.refusal(holder, now_ms),
            };
            refusal.map(|reply| refused.push((waiter.node, waiter.id, reply))).is_none()
        });
        refused
    }

    pub(crate) fn mark_prepared(&mut self, id: TransactionId, flushes: bool) {
        let holder = self.holder.as_mut().filter(|holder| holder.id == id).expect("only the holder prepares");
        holder.phase = Phase::Prepared { flushes };
    }

    /// Takes `id` out as the holder or as a waiter. A successor stays until [`Self::end_succession`].
    pub(crate) fn release(&mut self, id: TransactionId) {
        self.waiters.retain(|waiter| waiter.id != id);
        self.holder.take_if(|holder| holder.id == id);
    }

    /// Gives the lock to the successor if the holder has committed. Otherwise what it has read is void, and so are
    /// its locks.
    pub(crate) fn end_succession(&mut self, has_committed: bool, now_ms: u64) {
        if let Some(successor) = self.successor.take().filter(|_| has_committed) {
            assert!(self.holder.is_none(), "a successor comes after the holder has gone");
            self.holder = Some(Holder { since_ms: now_ms, ..successor });
        }
    }

    fn phase(&self) -> Option<Phase> {
        self.holder.as_ref().map(|holder| holder.phase)
    }
}

/// Only single rows can be read through a prepared write set.
pub(crate) fn are_rows(fetches: &[Fetch]) -> bool {
    fetches.iter().all(|fetch| fetch.row().is_some())
}

fn bits(points: RangeInclusive<Point>) -> Range<usize> {
    usize::from(*points.start())..usize::from(*points.end()) + 1
}

#[cfg(test)]
mod tests;
