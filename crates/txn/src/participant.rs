//! A group's side of a transaction that needs its rows.

use protocol::{
    Caller, Fetch, Frontier, NodeId, TransactionId, TxnBody, TxnMessage, TxnReply, TxnRequest, WriteSet,
};
use ring::{GroupId, Point, Ring};
use storage::Layer;

use crate::directory::Directory;
use crate::lock_table::{LockTable, Phase, Waiter, are_rows};
use crate::records::{PrepareRecord, RowChanges};

/// A holder that has had the lock this long may have been abandoned, so its home is asked.
const INQUIRE_MS: u64 = 100;
/// How long a new holder's prepare is worth waiting for, so that it shares an entry with the last one's commit.
const LINGER_MS: u64 = 5;

/// What a participant asks its group before it acts.
pub trait Conditions {
    /// Whether the points are the group's, and not about to move.
    fn can_serve(&self, fetch: &Fetch) -> bool;
    /// Which full disk keeps the group from logging these writes, if any does.
    fn full_disk(&self, writes: &WriteSet, only_frees_room: bool) -> Option<String>;
}

/// A transaction's coordinator.
#[derive(Clone, Copy)]
pub struct ReplyTo {
    pub node: NodeId,
    pub id: TransactionId,
}

impl ReplyTo {
    pub fn message(self, from: GroupId, reply: TxnReply) -> TxnMessage {
        let id = self.id;
        TxnMessage { from, to: id.home, term: id.term, id, body: TxnBody::ToCoordinator(reply) }
    }
}

/// The group carries these out in order, before it gives the participant anything else.
pub enum ParticipantAction {
    Send(NodeId, TxnMessage),
    /// Read these, through [`Participant::prepared_rows_for`], and send [`TxnReply::Read`]. They are locked.
    Read(ReplyTo, Vec<Fetch>),
    /// Once all that is pending has been applied, keep a snapshot for the caller and say so.
    Pin(ReplyTo, Caller),
    /// Write or erase a prepare record.
    Store(RowChanges),
    /// Apply the writes. With a frontier, also record that readers of this group have seen that much of others.
    Apply(WriteSet, Option<Frontier>),
    /// Send [`TxnReply::Prepared`] once all that is pending has been committed in this term.
    Vote {
        to: ReplyTo,
        is_logged: bool,
    },
    /// Hand this request in again, after those that wait.
    Requeue(ReplyTo, TxnRequest),
}

/// Lasts for one term of its group's leader.
pub struct Participant {
    group: GroupId,
    locks: LockTable,
    /// The holder's, exactly while that is prepared.
    record: Option<PrepareRecord>,
    /// Requests of the successor for which it needs the lock itself.
    postponed: Vec<(ReplyTo, TxnRequest)>,
    actions: Vec<ParticipantAction>,
}

impl Participant {
    /// `record` is what the group's rows hold.
    pub fn new(group: GroupId, record: Option<PrepareRecord>) -> Self {
        let locks =
            record.as_ref().map_or_else(LockTable::default, |PrepareRecord { id, writes, .. }| {
                LockTable::prepared(*id, &writes.points(), !writes.flushed.is_empty())
            });
        Self { group, locks, record, postponed: Vec::new(), actions: Vec::new() }
    }

    pub fn locks(&self) -> &LockTable {
        &self.locks
    }

    pub fn take_actions(&mut self) -> Vec<ParticipantAction> {
        std::mem::take(&mut self.actions)
    }

    /// The writes that `id` must see over the group's rows, because it runs as if they were committed.
    pub fn prepared_rows_for(&self, id: TransactionId) -> Option<&Layer> {
        self.record.as_ref().filter(|_| self.locks.is_successor(id)).map(|record| &record.writes.layer)
    }

    /// Until when the group should wait for the holder's prepare before it proposes an entry.
    pub fn prepare_expected_ms(&self) -> Option<u64> {
        self.locks.holder().filter(|holder| !holder.is_prepared()).map(|holder| holder.since_ms + LINGER_MS)
    }

    pub fn receive(&mut self, from: ReplyTo, request: TxnRequest, conditions: &dyn Conditions, now_ms: u64) {
        let is_successor = self.locks.is_successor(from.id);
        match request {
            TxnRequest::Acquire(request) => {
                self.locks.enqueue(Waiter { id: from.id, node: from.node, since_ms: now_ms, request })
            }
            TxnRequest::Read(fetches) if !is_successor || are_rows(&fetches) => {
                self.read(from, fetches, conditions)
            }
            TxnRequest::Prepare { writes, only_frees_room } if !is_successor => {
                self.prepare(from, *writes, only_frees_room, conditions)
            }
            TxnRequest::Read(_) | TxnRequest::Prepare { .. } => self.postponed.push((from, request)),
            TxnRequest::Commit(after) => self.resolve(from.id, Some(after), now_ms),
            TxnRequest::Abort => self.resolve(from.id, None, now_ms),
        }
    }

    /// Gives a free lock to the oldest waiter, and turns away those that must not wait. Call after any requests.
    pub fn review_waiters(&mut self, conditions: &dyn Conditions, directory: &dyn Directory, now_ms: u64) {
        if let Some(Waiter { id, node, request, .. }) = self.locks.grant(now_ms) {
            self.read(ReplyTo { node, id }, request.fetches, conditions);
        }
        for (node, id, reply) in self.locks.turn_away(self.is_in_doubt(directory), now_ms) {
            self.reply(ReplyTo { node, id }, reply);
        }
    }

    /// Gets rid of a holder whose coordinator is gone, or whose last message was lost.
    pub fn tick(&mut self, directory: &dyn Directory, now_ms: u64) {
        if self.is_in_doubt(directory) {
            self.end_succession(false, now_ms);
        }
        let Some(holder) = self.locks.holder() else { return };
        let (id, home) = (holder.id, directory.leader(holder.id.home));
        let is_coordinator_gone = home.is_none_or(|home| home.term > id.term);
        if is_coordinator_gone && !holder.is_prepared() {
            self.locks.release(id);
        } else if let Some(home) =
            home.filter(|_| is_coordinator_gone || now_ms - holder.since_ms > INQUIRE_MS)
        {
            let inquiry =
                TxnMessage { from: self.group, to: id.home, term: home.term, id, body: TxnBody::Inquire };
            self.actions.push(ParticipantAction::Send(home.node, inquiry));
        }
    }

    /// For the home, whose own writes need no prepare record: they go into the entry that commits.
    pub fn release_at_home(&mut self, id: TransactionId) {
        assert!(self.record.as_ref().is_none_or(|record| record.id != id), "{id:?} was prepared at its home");
        self.locks.release(id);
    }

    /// After `recover`, cuts the prepared writes down to what the ring now gives this group. Aborts the transaction
    /// if its home is no longer there to be asked. Returns the changes to the prepare record.
    pub fn confine(&mut self, ring: &Ring, can_answer: impl Fn(GroupId) -> bool) -> RowChanges {
        let Some(record) = self.record.take() else { return Vec::new() };
        let (mut changes, id) = (record.erasure(), record.id);
        let writes = record.writes.split(ring).remove(&self.group);
        let kept = writes.filter(|writes| writes.is_durable() && can_answer(id.home)).map(|writes| {
            let (record, rows) = PrepareRecord::new(id, writes);
            changes.extend(rows);
            record
        });
        *self = Self::new(self.group, kept);
        changes
    }

    fn is_in_doubt(&self, directory: &dyn Directory) -> bool {
        self.locks.awaited_home().is_some_and(|home| directory.leader(home).is_none())
    }

    fn read(&mut self, from: ReplyTo, fetches: Vec<Fetch>, conditions: &dyn Conditions) {
        let Some(reader) = self.locks.reader(from.id).filter(|reader| !reader.is_prepared()) else {
            return self.reply(from, TxnReply::Restart);
        };
        if let [Fetch::Pin(caller)] = fetches[..] {
            reader.phase = Phase::Pinning;
            self.actions.push(ParticipantAction::Pin(from, caller));
        } else if fetches.iter().all(|fetch| conditions.can_serve(fetch)) {
            fetches.iter().for_each(|fetch| reader.lock(fetch.points().unwrap_or(0..=Point::MAX)));
            self.actions.push(ParticipantAction::Read(from, fetches));
        } else {
            self.reply(from, TxnReply::NotServed);
        }
    }

    fn prepare(
        &mut self,
        from: ReplyTo,
        writes: WriteSet,
        only_frees_room: bool,
        conditions: &dyn Conditions,
    ) {
        let is_logged = writes.is_durable();
        if let Some(cause) = is_logged.then(|| conditions.full_disk(&writes, only_frees_room)).flatten() {
            return self.reply(from, TxnReply::DiskFull(cause));
        }
        if !self.locks.is_held_by(from.id) || self.record.is_some() {
            return self.reply(from, TxnReply::Restart);
        }
        if is_logged {
            self.locks.mark_prepared(from.id, !writes.flushed.is_empty());
            let (record, rows) = PrepareRecord::new(from.id, writes);
            self.record = Some(record);
            self.actions.push(ParticipantAction::Store(rows));
        } else {
            self.locks.release(from.id);
            self.actions.push(ParticipantAction::Apply(writes, None));
        }
        self.actions.push(ParticipantAction::Vote { to: from, is_logged });
    }

    /// `after` is `None` for an abort.
    fn resolve(&mut self, id: TransactionId, after: Option<Frontier>, now_ms: u64) {
        self.locks.release(id);
        if let Some(record) = self.record.take_if(|record| record.id == id) {
            let has_committed = after.is_some();
            self.actions.push(ParticipantAction::Store(record.erasure()));
            self.actions.extend(after.map(|after| ParticipantAction::Apply(record.writes, Some(after))));
            self.end_succession(has_committed, now_ms);
        } else if self.locks.is_successor(id) {
            self.end_succession(false, now_ms);
        }
    }

    fn end_succession(&mut self, has_committed: bool, now_ms: u64) {
        self.locks.end_succession(has_committed, now_ms);
        let postponed = self.postponed.drain(..);
        self.actions.extend(postponed.map(|(from, request)| ParticipantAction::Requeue(from, request)));
    }

    fn reply(&mut self, to: ReplyTo, reply: TxnReply) {
        self.actions.push(ParticipantAction::Send(to.node, to.message(self.group, reply)));
    }
}
