//! Leading the transactions that a group is the home of.
//!
//! All batches that wait in a queue run as one transaction, so requests for a hot key share its locks and its commit.
//! A queue has one at a time. Only the optimistic lane has several, because its requests commit each by itself.

mod commit;
mod evaluation;
mod output;
mod parts;
mod queues;
mod votes;

use std::collections::{BTreeMap, VecDeque};

use protocol::{Age, Batch, Frontier, Halt, Lane, NodeId, Term, TransactionId, TxnReply};
use ring::GroupId;
use storage::ReadRows;

use self::commit::{Commit, Context, Proposal};
use self::evaluation::{Evaluation, Step};
use self::output::Output;
pub use self::output::{Concluded, Conclusion, CoordinatorAction, Logged};
pub use self::queues::Start;
use self::queues::{QueueId, Queues};
use crate::directory::Directory;
use crate::program::{self, Setting};
use crate::records::{BatchName, HomeRecords, RecordError};

/// While this many optimistic transactions wait for votes, requests gather for a larger one.
const OPTIMISTIC_TRANSACTIONS: usize = 2;
/// A transaction that has waited this long for votes does not count, so that a slow group holds up no others.
const SLOW_VOTE_MS: u64 = 10;
/// How many long requests of a queue are evaluated at once, so that one does not hold up those for other keys. Each may
/// take a script's whole memory.
const LONG_EVALUATIONS: usize = 4;

/// Lasts for one term of its group's leader.
pub struct Coordinator {
    output: Output,
    queues: Queues,
    /// They take steps in turn.
    evaluations: VecDeque<Evaluation>,
    commits: BTreeMap<TransactionId, Commit>,
    records: HomeRecords,
    tries: u64,
    last_age_us: u64,
}

impl Coordinator {
    pub fn new(home: GroupId, term: Term) -> Self {
        let (actions, queues, evaluations, commits, records) = Default::default();
        Self {
            output: Output { home, term, actions },
            queues,
            evaluations,
            commits,
            records,
            tries: 0,
            last_age_us: 0,
        }
    }

    /// Takes over what earlier leaders have left. Call before anything but [`Self::enqueue`], and then [`Self::tick`].
    pub fn load(&mut self, rows: &mut dyn ReadRows, frontier: &Frontier) -> Result<(), RecordError> {
        let (records, left) = HomeRecords::load(rows)?;
        self.records = records;
        self.commits =
            left.into_iter().map(|(id, record)| (id, Commit::resume(id, record, frontier.clone()))).collect();
        Ok(())
    }

    pub fn enqueue(&mut self, origin: NodeId, batch: Batch) {
        self.queues.push(origin, batch);
    }

    pub fn take_actions(&mut self) -> Vec<CoordinatorAction> {
        std::mem::take(&mut self.output.actions)
    }

    /// The batches that have not run and never will.
    pub fn into_unrun(self) -> impl Iterator<Item = (NodeId, Batch)> {
        self.evaluations
            .into_iter()
            .flat_map(|evaluation| evaluation.start.batches)
            .chain(self.queues.into_batches())
    }

    /// The groups whose votes or acknowledgements it waits for.
    pub fn awaited_groups(&self) -> impl Iterator<Item = GroupId> {
        self.commits.values().flat_map(Commit::awaited_groups)
    }

    /// Whether a participant that asks after `id` will hear of it anyway. Otherwise it is aborted there.
    pub fn will_tell(&self, id: TransactionId, group: GroupId) -> bool {
        id.term > self.output.term
            || self.evaluations.iter().any(|evaluation| evaluation.id == id)
            || self.commits.get(&id).is_some_and(|commit| commit.awaited_groups().contains(&group))
    }

    /// When there is something to begin, if the group `may_begin`, or a step to take.
    pub fn due_ms(&self, may_begin: bool) -> Option<u64> {
        match self.evaluations.iter().any(Evaluation::can_step) {
            true => Some(0),
            false => self.next_queue().map(|(due_ms, _)| due_ms).filter(|_| may_begin),
        }
    }

    /// Takes the batches for a transaction that is due. `is_new` is false for one that has a receipt.
    pub fn next_start<E>(
        &mut self,
        now_ms: u64,
        now_us: u64,
        is_new: impl FnMut(NodeId, &Batch) -> Result<bool, E>,
    ) -> Result<Option<Start>, E> {
        let Some((_, queue)) = self.next_queue().filter(|&(due_ms, _)| due_ms <= now_ms) else {
            return Ok(None);
        };
        if queue.lane >= Lane::MultiGroup && !program::can_start() {
            self.queues.postpone(queue, now_ms);
            return Ok(None);
        }
        // One home's transactions reach every group in the order of their ages, and so never wound each other there.
        self.last_age_us = now_us.max(self.last_age_us + 1);
        let is_undecided = |batch: BatchName| self.commits.values().any(|commit| commit.is_undecided(batch));
        let start = self.queues.take(queue, Age(self.last_age_us, self.output.home), is_undecided, is_new)?;
        Ok(Some(start).filter(|start| !start.batches.is_empty()))
    }

    pub fn begin(&mut self, start: Start, setting: Setting, directory: &dyn Directory, now_ms: u64) {
        self.tries += 1;
        let id = TransactionId { home: self.output.home, term: self.output.term, number: self.tries };
        if start.queue.lane >= Lane::MultiGroup {
            self.evaluations.push_back(Evaluation::new(id, start, setting));
        } else if setting.write_refusal.is_some() {
            // Only a coordinator that evaluates can tell what a full disk still takes.
            self.output.decline(&start.batches, |operation| {
                operation.halted(Halt::NeedsTransaction { is_long: false })
            });
        } else {
            self.propose(parts::propose(id, start, &setting, directory), directory, now_ms);
        }
    }

    /// Lets the transactions go on that have given the event loop a turn.
    pub fn begin_turn(&mut self) {
        self.evaluations.iter_mut().for_each(|evaluation| evaluation.is_paused = false);
    }

    /// Takes one step with one transaction. Returns whether there was any to take in this turn.
    pub fn step(&mut self, directory: &dyn Directory, now_ms: u64) -> storage::Result<bool> {
        let next =
            self.evaluations.iter().position(|evaluation| evaluation.can_step() && !evaluation.is_paused);
        let Some(evaluation) = next.and_then(|at| self.evaluations.remove(at)) else { return Ok(false) };
        match evaluation.step(directory, &mut self.output)? {
            Step::Continued(evaluation) => self.evaluations.push_back(evaluation),
            Step::Proposed(proposal) => self.propose(proposal, directory, now_ms),
            Step::Restarted(start) => self.queues.start_over(start, now_ms),
            Step::Ended => {}
        }
        Ok(true)
    }

    pub fn receive(
        &mut self,
        from: GroupId,
        id: TransactionId,
        reply: TxnReply,
        directory: &dyn Directory,
        now_ms: u64,
    ) {
        match self.evaluations.iter_mut().find(|evaluation| evaluation.id == id) {
            Some(evaluation) => evaluation.receive(from, reply, &mut self.output),
            None => self
                .with_commit(id, directory, now_ms, |commit, context| commit.receive(from, reply, context)),
        }
    }

    /// Answers [`CoordinatorAction::AwaitLog`]. `frontier` is the home's.
    pub fn logged(
        &mut self,
        id: TransactionId,
        record: Logged,
        frontier: &Frontier,
        directory: &dyn Directory,
        now_ms: u64,
    ) {
        self.with_commit(id, directory, now_ms, |commit, context| commit.logged(record, frontier, context));
    }

    /// Notices participants whose leader has changed, and repeats what was not answered.
    pub fn tick(&mut self, directory: &dyn Directory, now_ms: u64) {
        self.evaluations.iter_mut().for_each(|evaluation| evaluation.tick(directory));
        for id in self.commits.keys().copied().collect::<Vec<_>>() {
            self.with_commit(id, directory, now_ms, Commit::tick);
        }
    }

    /// The queue that may begin a transaction soonest, and when.
    fn next_queue(&self) -> Option<(u64, QueueId)> {
        let due_ms = |(queue, resume_ms): (QueueId, u64)| {
            let mut newest_first = self.commits.values().rev().filter(|commit| commit.queue() == Some(queue));
            let free_ms = match queue.lane {
                Lane::Optimistic => newest_first
                    .nth(OPTIMISTIC_TRANSACTIONS - 1)
                    .map_or(0, |commit| commit.sent_ms + SLOW_VOTE_MS),
                _ if newest_first.next().is_some() || !self.may_evaluate_more(queue) => return None,
                _ => 0,
            };
            Some((resume_ms.max(free_ms), queue))
        };
        self.queues.waiting().filter_map(due_ms).min()
    }

    fn may_evaluate_more(&self, queue: QueueId) -> bool {
        let running = || self.evaluations.iter().map(|it| &it.start).filter(|start| start.queue == queue);
        let most = if queue.lane == Lane::Exclusive { resp::size_limit(LONG_EVALUATIONS).max(1) } else { 1 };
        // A batch that was sent again must wait for the receipt of its first run.
        running().count() < most && !running().any(|start| self.queues.is_repeated_next(start))
    }

    fn propose(&mut self, proposal: Proposal, directory: &dyn Directory, now_ms: u64) {
        let Self { output, records, queues, commits, .. } = self;
        commits.insert(
            proposal.id,
            Commit::begin(proposal, &mut Context { output, records, queues, directory, now_ms }),
        );
    }

    fn with_commit(
        &mut self,
        id: TransactionId,
        directory: &dyn Directory,
        now_ms: u64,
        act: impl FnOnce(&mut Commit, &mut Context),
    ) {
        let Self { output, records, queues, commits, .. } = self;
        let Some(commit) = commits.get_mut(&id) else { return };
        act(commit, &mut Context { output, records, queues, directory, now_ms });
        if commit.has_ended() {
            commits.remove(&id);
        }
    }
}
