//! GroupLeader a transaction from its first lock to its decision.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use control::Leader;
use protocol::{
    Batch, Declined, Frontier, Lane, LockRequest, NodeId, Outcome, Term, Ticket, TransactionId, TxnBody,
    TxnMessage, TxnReply, TxnRequest, WriteSet,
};
use ring::{GroupId, Ring};
use storage::StorageError;

use crate::directory::Directory;
use crate::program::{self, Evaluated, Fetches, Findings, Program, Setting, Yielded};

/// A transaction takes no further batch once its requests are this large.
const REQUEST_BYTES: usize = 512 << 10;
const RESTART_MS: u64 = 1;
/// A transaction that has given the event loop more turns than this is a long one.
const SHORT_PAUSES: usize = 8;

/// Batches, each with the node that sent it.
type Batches = Vec<(NodeId, Batch)>;

pub enum CoordinatorAction {
    Send(NodeId, TxnMessage),
    /// The batch did not run, and these are its outcomes.
    Refuse(NodeId, Ticket, Vec<Outcome>),
}

/// What a [`Coordinator::step`] has come to.
#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Stepped,
    /// The event loop should have a turn before the next step.
    Paused,
    /// All participants have voted for it. Call [`Coordinator::commit`] or [`Coordinator::restart`].
    Prepared,
}

/// What the home must write as one entry, and tell once that is committed.
pub struct Commit {
    pub id: TransactionId,
    /// Each with its outcomes.
    pub batches: Vec<(NodeId, Batch, Vec<Outcome>)>,
    pub own_writes: WriteSet,
    /// The other groups that are written. Each gets a commit record, and then [`TxnRequest::Commit`].
    pub prepared: Vec<(GroupId, Leader)>,
    /// How far the other groups had come.
    pub frontier: Frontier,
    /// The rows of scripts and functions of which the home had no copy.
    pub fetched_code: Vec<(Bytes, Bytes)>,
}

/// Lasts for one term of its group's leader.
pub struct Coordinator {
    home: GroupId,
    term: Term,
    queue: VecDeque<(NodeId, Batch)>,
    state: State,
    tries: u64,
    /// When the batches at the front were first tried. A transaction that starts over keeps its age.
    started_ms: Option<u64>,
    actions: Vec<CoordinatorAction>,
}

enum State {
    Idle { until_ms: u64 },
    Running(Box<Transaction>),
}

struct Transaction {
    id: TransactionId,
    started_ms: u64,
    batches: Batches,
    ring: Ring,
    /// The groups that were asked for their lock.
    participants: BTreeMap<GroupId, Leader>,
    /// How many of them have yet to answer.
    awaited: usize,
    frontier: Frontier,
    phase: Phase,
}

enum Phase {
    Evaluating {
        program: Program,
        findings: Findings,
        pauses: usize,
    },
    /// `evaluated` keeps only the home's own writes.
    Preparing {
        evaluated: Evaluated,
        written: Vec<GroupId>,
    },
    Failed(Failure),
}

enum Failure {
    /// A lock was refused or lost.
    Restart,
    DiskFull(String),
}

impl Coordinator {
    pub fn new(home: GroupId, term: Term) -> Self {
        let (queue, actions) = Default::default();
        Self { home, term, queue, state: State::Idle { until_ms: 0 }, tries: 0, started_ms: None, actions }
    }

    pub fn enqueue(&mut self, origin: NodeId, batch: Batch) {
        self.queue.push_back((origin, batch));
    }

    pub fn take_actions(&mut self) -> Vec<CoordinatorAction> {
        std::mem::take(&mut self.actions)
    }

    /// The batches that have not run and never will. Those of a running transaction are among them.
    pub fn into_unrun(self) -> impl Iterator<Item = (NodeId, Batch)> {
        let running =
            if let State::Running(transaction) = self.state { transaction.batches } else { Vec::new() };
        running.into_iter().chain(self.queue)
    }

    /// When there is something to begin, if the group `may_begin`, or a step to take.
    pub fn due_ms(&self, may_begin: bool) -> Option<u64> {
        match &self.state {
            State::Idle { until_ms } => (may_begin && !self.queue.is_empty()).then_some(*until_ms),
            State::Running(running) => {
                (running.awaited == 0 || matches!(running.phase, Phase::Failed(_))).then_some(0)
            }
        }
    }

    /// The running transaction, and its batches.
    pub fn running(&self) -> Option<(TransactionId, &[(NodeId, Batch)])> {
        let State::Running(running) = &self.state else { return None };
        Some((running.id, &running.batches))
    }

    /// Whether the running transaction has asked for the group's lock.
    pub fn involves(&self, group: GroupId) -> bool {
        matches!(&self.state, State::Running(running) if running.participants.contains_key(&group))
    }

    /// Whether `id` may yet commit, so that a missing commit record says nothing.
    pub fn is_undecided(&self, id: TransactionId) -> bool {
        id.term > self.term || self.running().is_some_and(|(running, _)| running == id)
    }

    /// Takes the batches for the next transaction from the queue. `is_new` is false for one that must not run,
    /// because it has a receipt.
    pub fn next_batches<E>(
        &mut self,
        now_ms: u64,
        mut is_new: impl FnMut(NodeId, &Batch) -> Result<bool, E>,
    ) -> Result<Batches, E> {
        assert!(self.running().is_none(), "one transaction runs at a time");
        let (mut batches, mut bytes) = (Batches::new(), 0);
        if !program::can_start() {
            self.state = State::Idle { until_ms: now_ms + RESTART_MS };
            return Ok(batches);
        }
        while bytes < REQUEST_BYTES
            && let Some((origin, batch)) =
                self.queue.pop_front_if(|(_, next)| bytes == 0 || next.lane != Lane::Exclusive)
        {
            if is_new(origin, &batch)? {
                bytes +=
                    if batch.lane == Lane::Exclusive { REQUEST_BYTES } else { batch.payload_bytes() + 1 };
                batches.retain(|(node, earlier)| *node != origin || !earlier.is_superseded_by(&batch));
                batches.push((origin, batch));
            }
        }
        Ok(batches)
    }

    pub fn begin(&mut self, batches: Batches, setting: Setting) {
        assert!(self.running().is_none(), "one transaction runs at a time");
        self.tries += 1;
        self.state = State::Running(Box::new(Transaction {
            id: TransactionId { home: self.home, term: self.term, number: self.tries },
            started_ms: *self.started_ms.get_or_insert(setting.now_us / 1000),
            ring: setting.ring.clone(),
            participants: BTreeMap::new(),
            awaited: 0,
            frontier: Frontier::default(),
            phase: Phase::Evaluating {
                program: Program::new(self.home, &batches, setting),
                findings: Findings::default(),
                pauses: 0,
            },
            batches,
        }));
    }

    pub fn receive(&mut self, from: GroupId, id: TransactionId, reply: TxnReply) {
        if let State::Running(running) = &mut self.state
            && running.id == id
        {
            running.receive(from, reply);
        }
    }

    /// Fails a transaction whose participant has changed: locks end with a leader's term, and messages with its link.
    pub fn tick(&mut self, directory: &dyn Directory) {
        if let State::Running(running) = &mut self.state
            && running.participants.iter().any(|(&group, &leader)| directory.leader(group) != Some(leader))
        {
            running.fail(Failure::Restart);
        }
    }

    /// Call when a transaction is running, and due.
    pub fn step(&mut self, directory: &dyn Directory, now_ms: u64) -> storage::Result<Progress> {
        let State::Running(running) = &mut self.state else { unreachable!("no transaction is running") };
        match &mut running.phase {
            Phase::Evaluating { program, findings, pauses } => match program.resume(std::mem::take(findings))
            {
                Yielded::Fetches(fetches) if fetches.is_empty() => {
                    *pauses += 1;
                    return Ok(Progress::Paused);
                }
                Yielded::Fetches(fetches) => {
                    let has_run_long = *pauses > SHORT_PAUSES;
                    running.fetch(fetches, has_run_long, directory, &mut self.actions);
                }
                // A move froze a locked key before a bounded command had read its members. That command's writes
                // can't be undone by themselves, so all must start over.
                Yielded::Evaluated(Err(StorageError::Interrupted(_))) => running.fail(Failure::Restart),
                Yielded::Evaluated(evaluated) => running.prepare(*evaluated?, directory, &mut self.actions),
            },
            Phase::Preparing { .. } => return Ok(Progress::Prepared),
            Phase::Failed(_) => {
                self.restart(now_ms);
                return Ok(Progress::Paused);
            }
        }
        Ok(Progress::Stepped)
    }

    pub fn commit(&mut self) -> Commit {
        let Transaction { id, batches, participants, awaited, frontier, phase, .. } = self.end(0);
        let (Phase::Preparing { evaluated, written }, 0) = (phase, awaited) else {
            unreachable!("{id:?} commits without every vote")
        };
        self.started_ms = None;
        let batches = batches.into_iter().zip(evaluated.outcomes);
        Commit {
            id,
            batches: batches.map(|((origin, batch), outcomes)| (origin, batch, outcomes)).collect(),
            own_writes: evaluated.writes,
            prepared: written.into_iter().map(|group| (group, participants[&group])).collect(),
            frontier,
            fetched_code: evaluated.fetched_code,
        }
    }

    /// Aborts the running transaction. Its batches are tried again, unless a full disk has refused them.
    pub fn restart(&mut self, now_ms: u64) {
        let transaction = self.end(now_ms + RESTART_MS);
        self.actions.extend(
            transaction.participants.keys().map(|&group| transaction.request(group, TxnRequest::Abort)),
        );
        for (origin, batch) in transaction.batches.into_iter().rev() {
            if let Phase::Failed(Failure::DiskFull(cause)) = &transaction.phase {
                let outcomes = vec![Declined::Refused(format!("ERR {cause}")).into(); batch.operations.len()];
                self.actions.push(CoordinatorAction::Refuse(origin, batch.ticket, outcomes));
            } else {
                self.queue.push_front((origin, batch));
            }
        }
    }

    fn end(&mut self, idle_until_ms: u64) -> Transaction {
        match std::mem::replace(&mut self.state, State::Idle { until_ms: idle_until_ms }) {
            State::Running(transaction) => *transaction,
            State::Idle { .. } => unreachable!("no transaction is running"),
        }
    }
}

impl Transaction {
    fn receive(&mut self, from: GroupId, reply: TxnReply) {
        self.awaited = self.awaited.saturating_sub(1);
        match (reply, &mut self.phase) {
            (TxnReply::Read(fetched), Phase::Evaluating { findings, .. }) => {
                findings.fetched.insert(from, fetched);
            }
            (TxnReply::NotServed, Phase::Evaluating { .. }) => {}
            (TxnReply::InDoubt, Phase::Evaluating { .. }) => drop(self.participants.remove(&from)),
            (TxnReply::Busy, Phase::Evaluating { findings, .. }) => {
                self.participants.remove(&from);
                findings.busy.insert(from);
            }
            (TxnReply::Prepared(frontier), Phase::Preparing { .. }) => self.frontier.merge(&frontier),
            (TxnReply::DiskFull(cause), _) => self.fail(Failure::DiskFull(cause)),
            // Only `Prepared` is a vote to commit.
            _ => self.fail(Failure::Restart),
        }
    }

    fn fail(&mut self, failure: Failure) {
        if !matches!(self.phase, Phase::Failed(Failure::DiskFull(_))) {
            self.phase = Phase::Failed(failure);
        }
    }

    /// A group that has no leader is not asked, and so gives nothing.
    fn fetch(
        &mut self,
        fetches: Fetches,
        has_run_long: bool,
        directory: &dyn Directory,
        actions: &mut Vec<CoordinatorAction>,
    ) {
        let holds_no_other = self.participants.is_empty() && fetches.len() == 1;
        let is_long = has_run_long || self.batches.iter().any(|(_, batch)| batch.lane == Lane::Exclusive);
        for (group, fetches) in fetches {
            let request = match (self.participants.entry(group), directory.leader(group)) {
                (Entry::Occupied(_), _) => TxnRequest::Read(fetches),
                (Entry::Vacant(participant), Some(leader)) => {
                    participant.insert(leader);
                    TxnRequest::Acquire(LockRequest {
                        started_ms: self.started_ms,
                        holds_no_other,
                        is_long,
                        fetches,
                    })
                }
                (Entry::Vacant(_), None) => continue,
            };
            self.awaited += 1;
            actions.push(self.request(group, request));
        }
    }

    fn prepare(
        &mut self,
        evaluated: Evaluated,
        directory: &dyn Directory,
        actions: &mut Vec<CoordinatorAction>,
    ) {
        let mut parts = evaluated.writes.split(&self.ring);
        let own_writes = parts.remove(&self.id.home).unwrap_or_default();
        let written = parts.iter().filter(|(_, part)| part.is_durable()).map(|(&group, _)| group).collect();
        let mut operations = self.batches.iter().flat_map(|(_, batch)| batch.operations.iter());
        let only_frees_room = directory.is_any_disk_full() && operations.all(execution::only_frees_room);
        for &group in self.participants.keys().filter(|&&group| group != self.id.home) {
            let writes = Box::new(parts.remove(&group).unwrap_or_default());
            self.awaited += 1;
            actions.push(self.request(group, TxnRequest::Prepare { writes, only_frees_room }));
        }
        assert!(parts.is_empty(), "a command wrote to a key that it had not read");
        self.phase = Phase::Preparing { evaluated: Evaluated { writes: own_writes, ..evaluated }, written };
    }

    fn request(&self, to: GroupId, request: TxnRequest) -> CoordinatorAction {
        let Leader { node, term, .. } = self.participants[&to];
        let body = TxnBody::ToParticipant(request);
        CoordinatorAction::Send(node, TxnMessage { from: self.id.home, to, term, id: self.id, body })
    }
}
