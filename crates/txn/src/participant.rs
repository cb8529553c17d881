//! A group's side of the transactions that need its keys.

use std::collections::BTreeMap;

use commands::rows::KeyId;
use protocol::{
    Age, Caller, Fetch, Frontier, Halt, LockMode, LockRequest, NodeId, Outcome, Parts, Prepare, PrepareWork,
    Replies, Term, TransactionId, TxnBody, TxnMessage, TxnReply, TxnRequest, Unavailable, Unit, Vote,
    WriteSet,
};
use ring::{GroupId, Ring};
use storage::ReadRows;

use crate::directory::Directory;
use crate::lock_table::{LockTable, Target};
use crate::records::{PrepareRecord, PrepareRecords, RecordError, RowChanges};

/// A transaction that was not heard of for this long may have been abandoned, so its home is asked.
const INQUIRE_MS: u64 = 100;
/// How often waiters look whether a holder has become long work, or has lost a leader.
const REVIEW_MS: u64 = 10;

/// What a participant asks its group before it acts.
pub trait Conditions: Directory {
    /// Whether the keys are the group's, and not about to move.
    fn can_serve(&self, target: Target) -> bool;
    /// Which full disk keeps the group from logging these writes, if any does.
    fn full_disk(&self, writes: &WriteSet, only_frees_room: bool) -> Option<String>;
}

/// The coordinator of a transaction: a leader of its home.
#[derive(Clone, Copy)]
pub struct ReplyTo {
    pub node: NodeId,
    pub term: Term,
    pub id: TransactionId,
}

/// The group carries these out in order, before it gives the participant another message.
pub enum ParticipantAction {
    Send(NodeId, TxnMessage),
    /// Read those that are not unavailable, and send [`TxnReply::Read`]. They are locked.
    Read(ReplyTo, Vec<Result<Fetch, Unavailable>>),
    /// Once all that is pending has been applied, keep a snapshot for the caller and say so.
    Pin(ReplyTo, Caller),
    /// Run the parts with their writes held back. Call [`Participant::lock`] for the keys of each that ran, and then
    /// [`Participant::prepare`].
    Evaluate(ReplyTo, Vec<GroupId>, Parts),
    Store(RowChanges),
    Apply(WriteSet),
    /// Record that readers of this group have seen that much of others.
    Observe(Frontier),
    /// Send these outcomes as a vote, once all that is pending has been committed in this term.
    Vote {
        to: ReplyTo,
        outcomes: Vec<(Unit, Outcome)>,
        is_logged: bool,
    },
    /// Send [`TxnReply::Forgotten`] then. There is no hurry.
    Acknowledge(ReplyTo),
}

/// What came of the parts of a transaction.
#[derive(Default)]
pub struct Evaluated {
    pub outcomes: Vec<(Unit, Outcome)>,
    /// Of those that ran. Chained parts have one write set, under the first one's unit.
    pub writes: Vec<(Unit, WriteSet)>,
}

/// A request that needs locks.
struct Waiter {
    from: ReplyTo,
    may_wait: bool,
    locks: Vec<(Target, LockMode)>,
    unavailable: BTreeMap<Target, Unavailable>,
    then: Continuation,
}

enum Continuation {
    Read(Vec<Fetch>),
    Upgrade,
    Prepare(Vec<GroupId>, Box<PrepareWork>),
}

/// Lasts for one term of its group's leader.
pub struct Participant {
    group: GroupId,
    term: Term,
    locks: LockTable,
    records: PrepareRecords,
    /// The oldest first.
    waiters: BTreeMap<(Age, TransactionId), Waiter>,
    review_ms: u64,
    /// For each transaction that has asked for locks in this term: who did, and when last.
    coordinators: BTreeMap<TransactionId, (ReplyTo, u64)>,
    /// The latest term in which each home was heard from.
    home_terms: BTreeMap<GroupId, Term>,
    actions: Vec<ParticipantAction>,
}

impl Participant {
    pub fn load(group: GroupId, term: Term, rows: &mut dyn ReadRows) -> Result<Self, RecordError> {
        let ((records, locked), mut locks) = (PrepareRecords::load(rows)?, LockTable::default());
        for (id, targets) in locked {
            let (age, mode) = (Age(0, id.home), LockMode::Exclusive);
            locks.admit(id, &LockRequest { age, mode, may_wait: false, is_long: false, is_first: true }, 0);
            targets.into_iter().for_each(|target| locks.take(id, target));
        }
        let (waiters, coordinators, home_terms, actions) = Default::default();
        Ok(Self { group, term, locks, records, waiters, review_ms: 0, coordinators, home_terms, actions })
    }

    pub fn locks(&self) -> &LockTable {
        &self.locks
    }

    pub fn take_actions(&mut self) -> Vec<ParticipantAction> {
        std::mem::take(&mut self.actions)
    }

    /// The groups whose decisions it waits for.
    pub fn awaited_groups(&self) -> impl Iterator<Item = GroupId> {
        self.records.ids().map(|id| id.home)
    }

    /// When to call [`Self::review_waiters`].
    pub fn due_ms(&self) -> Option<u64> {
        (!self.waiters.is_empty()).then_some(self.review_ms)
    }

    pub fn message(&self, to: ReplyTo, reply: TxnReply) -> TxnMessage {
        self.envelope(to.id, to.term, TxnBody::ToCoordinator(reply))
    }

    pub fn receive(&mut self, from: ReplyTo, request: TxnRequest, conditions: &dyn Conditions, now_ms: u64) {
        let (id, home_term) = (from.id, self.home_terms.entry(from.id.home).or_default());
        *home_term = from.term.max(*home_term);
        // A later leader of the home may have been told that this transaction is not prepared.
        let is_fenced = from.term < *home_term;
        match request {
            TxnRequest::Read(..) | TxnRequest::Upgrade(..) | TxnRequest::Prepare(_) if is_fenced => {
                self.reply(from, TxnReply::Restart)
            }
            TxnRequest::Read(request, fetches) => {
                let with_mode =
                    |target: Target| (target, if target.is_code() { LockMode::Shared } else { request.mode });
                let locks = fetches.iter().map(Target::of_fetch).map(with_mode).collect();
                self.ask(from, request, locks, Continuation::Read(fetches), conditions, now_ms);
            }
            TxnRequest::Upgrade(request, code_keys) => self.ask(
                from,
                request,
                self.upgrades(id, code_keys),
                Continuation::Upgrade,
                conditions,
                now_ms,
            ),
            TxnRequest::Prepare(prepare) => {
                let Prepare { locks: request, groups, work } = *prepare;
                let locks = match &work {
                    PrepareWork::Writes { writes, .. } => self.upgrades(id, writes.code_keys()),
                    PrepareWork::Parts(parts) if parts.are_chained => named_keys(parts),
                    PrepareWork::Parts(_) => Vec::new(),
                };
                self.ask(
                    from,
                    request,
                    locks,
                    Continuation::Prepare(groups, Box::new(work)),
                    conditions,
                    now_ms,
                );
            }
            TxnRequest::Confirm(writes) if self.locks.knows(id) => {
                self.release(id);
                self.actions.push(ParticipantAction::Apply(*writes));
                self.actions.push(ParticipantAction::Vote { to: from, outcomes: ran(), is_logged: false });
            }
            TxnRequest::Confirm(_) => self.reply(from, TxnReply::Restart),
            TxnRequest::Withdraw => self.withdraw(id),
            TxnRequest::Query => {
                self.withdraw(id);
                let outcomes = self.records.get(id).map(|record| record.outcomes.clone()).unwrap_or_default();
                self.actions.push(ParticipantAction::Vote { to: from, outcomes, is_logged: false });
            }
            TxnRequest::Commit { units, after, is_final } => {
                self.resolve(id, &units, Some(after), is_final);
                self.actions.extend(is_final.then_some(ParticipantAction::Acknowledge(from)));
            }
            TxnRequest::Abort => self.resolve(id, &[], None, true),
        }
    }

    /// Lets the oldest waiter that can go on do so. Returns whether there was one, and then wants to be called again.
    pub fn review_waiters(&mut self, conditions: &dyn Conditions, now_ms: u64) -> bool {
        if self.due_ms().is_none_or(|due_ms| now_ms < due_ms) {
            return false;
        }
        for place in self.waiters.keys().copied().collect::<Vec<_>>() {
            let waiter = self.waiters.remove(&place).expect("just listed");
            let Some(waiter) = self.try_to_lock(waiter, conditions, now_ms) else { return true };
            self.waiters.insert(place, waiter);
        }
        self.review_ms = now_ms + REVIEW_MS;
        false
    }

    /// Gets rid of transactions whose coordinator is gone, or whose last message was lost.
    pub fn tick(&mut self, directory: &dyn Directory, now_ms: u64) {
        let unprepared = self.coordinators.keys().copied().filter(|&id| self.records.get(id).is_none());
        for id in self.records.ids().chain(unprepared).collect::<Vec<_>>() {
            let home = directory.leader(id.home);
            let is_coordinator_gone = id.home != self.group && home.is_none_or(|home| home.term > id.term);
            let is_silent =
                self.coordinators.get(&id).is_none_or(|(_, heard_ms)| now_ms > heard_ms + INQUIRE_MS);
            if is_coordinator_gone && self.records.get(id).is_none() {
                self.withdraw(id);
                self.release(id);
            } else if let Some(home) = home.filter(|_| is_silent) {
                self.actions
                    .push(ParticipantAction::Send(home.node, self.envelope(id, home.term, TxnBody::Inquire)));
            }
        }
    }

    /// For the keys of a part that ran. They must be [`LockTable::is_open`].
    pub fn lock(&mut self, id: TransactionId, keys: impl IntoIterator<Item = KeyId>) {
        keys.into_iter().for_each(|key| self.locks.take(id, Target::Key(key)));
    }

    /// Logs what has run, and votes.
    pub fn prepare(&mut self, from: ReplyTo, groups: Vec<GroupId>, evaluated: Evaluated) {
        let Evaluated { outcomes, writes } = evaluated;
        if writes.is_empty() {
            self.release(from.id);
            return self.reply(from, TxnReply::Vote(Vote { outcomes, ..Vote::default() }));
        }
        let has_run = |outcome: &Outcome| outcome.replies().is_some_and(|replies| replies.halt.is_none());
        let prepared = outcomes.iter().filter(|(_, outcome)| has_run(outcome)).cloned().collect();
        let (record, mut changes) =
            (PrepareRecord { groups, outcomes: prepared, writes: Some(writes) }, RowChanges::new());
        self.records.insert(from.id, record, self.locks.each_held_by(from.id), &mut changes);
        self.actions.push(ParticipantAction::Store(changes));
        self.actions.push(ParticipantAction::Vote { to: from, outcomes, is_logged: true });
    }

    /// After `recover`, cuts the prepared writes down to what the ring now gives this group. Aborts the transactions
    /// whose home is no longer there to be asked. Returns the changes to the records.
    pub fn confine(&mut self, ring: &Ring, can_answer: impl Fn(GroupId) -> bool) -> RowChanges {
        let (mut changes, group) = (RowChanges::new(), self.group);
        for id in self.records.ids().collect::<Vec<_>>() {
            if !can_answer(id.home) {
                self.records.remove(id, &mut changes);
                self.release(id);
            } else if self.locks.knows(id)
                && let Some(mut record) = self.records.remove(id, &mut changes)
            {
                for (_, writes) in record.writes.iter_mut().flatten() {
                    *writes = std::mem::take(writes).split(ring).remove(&group).unwrap_or_default();
                }
                self.records.insert(id, record, self.locks.each_held_by(id), &mut changes);
            }
        }
        changes
    }

    /// All that a transaction has read must stay so until it is decided. Scripts that it only ran stay shared.
    fn upgrades(&self, id: TransactionId, written_code: Vec<KeyId>) -> Vec<(Target, LockMode)> {
        let held = self.locks.held_by(id).iter().copied().filter(|target| !target.is_code());
        held.chain(written_code.into_iter().map(Target::Key))
            .map(|target| (target, LockMode::Exclusive))
            .collect()
    }

    fn ask(
        &mut self,
        from: ReplyTo,
        request: LockRequest,
        locks: Vec<(Target, LockMode)>,
        then: Continuation,
        conditions: &dyn Conditions,
        now_ms: u64,
    ) {
        if request.is_first == self.locks.knows(from.id) || self.records.get(from.id).is_some() {
            return self.reply(from, TxnReply::Restart);
        }
        self.locks.admit(from.id, &request, now_ms);
        self.coordinators.insert(from.id, (from, now_ms));
        let waiter = Waiter { from, may_wait: request.may_wait, locks, unavailable: BTreeMap::new(), then };
        if let Some(waiter) = self.try_to_lock(waiter, conditions, now_ms) {
            self.waiters.insert((request.age, from.id), waiter);
        }
    }

    /// Returns the waiter if it must go on waiting.
    fn try_to_lock(
        &mut self,
        mut waiter: Waiter,
        conditions: &dyn Conditions,
        now_ms: u64,
    ) -> Option<Waiter> {
        let id = waiter.from.id;
        // A move waits for the locks that are held, so only new ones are refused.
        if !waiter.then.is_upgrade() {
            let not_served = waiter.locks.extract_if(.., |(target, _)| !conditions.can_serve(*target));
            waiter.unavailable.extend(not_served.map(|(target, _)| (target, Unavailable::NotServed)));
        }
        let is_in_doubt = |holder: TransactionId| {
            let lacks_leader = |&group: &GroupId| conditions.leader(group).is_none();
            self.records
                .get(holder)
                .is_some_and(|record| record.groups.iter().chain([&holder.home]).any(lacks_leader))
        };
        let acquisition = self.locks.acquire(id, &waiter.locks, is_in_doubt, now_ms);
        for wounded in acquisition.wounded {
            self.reply(self.coordinators[&wounded].0, TxnReply::Wound);
        }
        if !acquisition.unavailable.is_empty() {
            waiter.unavailable.extend(acquisition.unavailable);
            waiter.locks.retain(|(target, _)| !waiter.unavailable.contains_key(target));
        }
        let is_refused = !waiter.unavailable.is_empty() && !matches!(waiter.then, Continuation::Read(_));
        match (is_refused || !acquisition.must_wait, waiter.may_wait) {
            (true, _) => self.proceed(waiter, conditions),
            (false, true) => return Some(waiter),
            (false, false) => self.refuse(waiter.from, TxnReply::Restart),
        }
        None
    }

    fn proceed(&mut self, Waiter { from, unavailable, then, .. }: Waiter, conditions: &dyn Conditions) {
        match (then, unavailable.values().next()) {
            (Continuation::Read(fetches), None) if let [Fetch::Pin(caller)] = fetches[..] => {
                self.actions.push(ParticipantAction::Pin(from, caller))
            }
            (Continuation::Read(fetches), _) => {
                let judge =
                    |fetch| unavailable.get(&Target::of_fetch(&fetch)).map_or(Ok(fetch), |&cause| Err(cause));
                self.actions.push(ParticipantAction::Read(from, fetches.into_iter().map(judge).collect()));
            }
            (Continuation::Upgrade, None) => {
                self.reply(from, TxnReply::Vote(Vote { outcomes: ran(), ..Vote::default() }))
            }
            (Continuation::Prepare(groups, work), None) => match *work {
                PrepareWork::Parts(parts) => {
                    self.actions.push(ParticipantAction::Evaluate(from, groups, parts))
                }
                PrepareWork::Writes { writes, only_frees_room } => match conditions
                    .full_disk(&writes, only_frees_room)
                {
                    Some(cause) => self.reply(from, TxnReply::DiskFull(cause)),
                    None => {
                        self.prepare(from, groups, Evaluated { outcomes: ran(), writes: vec![(0, writes)] })
                    }
                },
            },
            (then, Some(&cause)) => {
                let outcomes = then
                    .units_at(&unavailable)
                    .into_iter()
                    .map(|unit| (unit, Replies::from(Halt::from(cause)).into()));
                self.refuse(from, TxnReply::Vote(Vote { outcomes: outcomes.collect(), ..Vote::default() }));
            }
        }
    }

    /// `after` is `None` for an abort.
    fn resolve(&mut self, id: TransactionId, units: &[Unit], after: Option<Frontier>, is_final: bool) {
        self.waiters.retain(|&(_, waiting), _| waiting != id);
        let mut changes = RowChanges::new();
        if let Some(writes) = self.records.take_writes(id, &mut changes) {
            let committed = writes.into_iter().filter(|(unit, _)| units.binary_search(unit).is_ok());
            self.actions.extend(committed.map(|(_, writes)| ParticipantAction::Apply(writes)));
            self.actions.extend(after.map(ParticipantAction::Observe));
        }
        if is_final {
            self.records.remove(id, &mut changes);
        }
        self.release(id);
        self.actions.extend((!changes.is_empty()).then_some(ParticipantAction::Store(changes)));
    }

    fn withdraw(&mut self, id: TransactionId) {
        let waiter = self.waiters.extract_if(.., |&(_, waiting), _| waiting == id).next();
        waiter.inspect(|(_, waiter)| self.refuse(waiter.from, TxnReply::Restart));
    }

    fn refuse(&mut self, from: ReplyTo, reply: TxnReply) {
        self.locks.stop_waiting(from.id);
        self.review_ms = 0;
        self.reply(from, reply);
    }

    /// At the home, this is also how a transaction ends that has committed there alone.
    pub fn release(&mut self, id: TransactionId) {
        self.locks.release(id);
        self.review_ms = 0;
        if self.records.get(id).is_none() {
            self.coordinators.remove(&id);
        }
    }

    fn reply(&mut self, to: ReplyTo, reply: TxnReply) {
        self.actions.push(ParticipantAction::Send(to.node, self.message(to, reply)));
    }

    fn envelope(&self, id: TransactionId, term: Term, body: TxnBody) -> TxnMessage {
        TxnMessage { from: self.group, from_term: self.term, to: id.home, term, id, body }
    }
}

impl Continuation {
    fn is_upgrade(&self) -> bool {
        !matches!(self, Self::Read(_)) && self.parts().is_none()
    }

    fn parts(&self) -> Option<&Parts> {
        let Self::Prepare(_, work) = self else { return None };
        if let PrepareWork::Parts(parts) = &**work { Some(parts) } else { None }
    }

    /// The units that need one of the targets.
    fn units_at(&self, targets: &BTreeMap<Target, Unavailable>) -> Vec<Unit> {
        let Some(parts) = self.parts() else { return vec![0] };
        let mut units = Vec::new();
        for part in &parts.parts {
            part.part.requests().for_each_row_key(&mut |row| {
                units.extend(targets.contains_key(&Target::of_row(row)).then_some(part.unit))
            });
        }
        units.dedup();
        units
    }
}

fn named_keys(parts: &Parts) -> Vec<(Target, LockMode)> {
    let mut locks = Vec::new();
    for part in &parts.parts {
        part.part
            .requests()
            .for_each_row_key(&mut |row| locks.push((Target::of_row(row), LockMode::Exclusive)));
    }
    locks
}

/// The vote for a transaction whose coordinator has the replies.
fn ran() -> Vec<(Unit, Outcome)> {
    vec![(0, Replies::default().into())]
}
