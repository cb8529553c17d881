//! Atomic commit, from the prepares until every participant has forgotten the transaction.

use std::collections::BTreeMap;

use bytes::Bytes;
use control::Leader;
use protocol::{Declined, Frontier, LockRequest, Prepare, PrepareWork, TransactionId, TxnReply, TxnRequest};
use ring::GroupId;

use super::output::{Concluded, Conclusion, CoordinatorAction, Logged, Output};
use super::queues::{QueueId, Queues, Start};
use super::votes::Votes;
use crate::directory::Directory;
use crate::records::{BatchName, Decision, HomeRecord, HomeRecords, Plan, Staging};

/// How long a query or a final commit goes unanswered before it is sent again.
const RESEND_MS: u64 = 100;

/// A transaction that is ready to be prepared.
pub(super) struct Proposal {
    pub id: TransactionId,
    pub start: Start,
    pub locks: LockRequest,
    pub units: Vec<Vec<GroupId>>,
    pub plan: Plan,
    pub work: BTreeMap<GroupId, (Leader, PrepareWork)>,
    /// The rows of scripts and functions of which the home had no copy.
    pub fetched_code: Vec<(Bytes, Bytes)>,
}

pub(super) struct Commit {
    id: TransactionId,
    frontier: Frontier,
    /// When it began, or last sent what it sends again.
    pub sent_ms: u64,
    state: State,
}

enum State {
    Voting(Box<Voting>),
    /// The decision is on its way into the home's log.
    Logging {
        decision: Decision,
        /// The participants that are told to abort only then.
        to_abort: Vec<GroupId>,
        /// What is tried again then.
        restart: Option<Start>,
        /// The batches for which the decision counts only then. A later leader that lacks it may still commit them.
        undecided: Vec<BatchName>,
    },
    /// `groups` are those that have yet to forget it.
    Finishing(Decision),
    Ended,
}

struct Voting {
    votes: Votes,
    /// `None` if an earlier leader began it.
    own: Option<Own>,
    is_staged: bool,
    /// Whether a vote is not the participant's own, or is one that an earlier leader may have acted on. Then only a
    /// decision that is in the log counts.
    needs_logged_decision: bool,
}

struct Own {
    start: Start,
    leaders: BTreeMap<GroupId, Leader>,
    fetched_code: Vec<(Bytes, Bytes)>,
    full_disk: Option<String>,
}

/// The rest of the coordinator.
pub(super) struct Context<'a> {
    pub output: &'a mut Output,
    pub records: &'a mut HomeRecords,
    pub queues: &'a mut Queues,
    pub directory: &'a dyn Directory,
    pub now_ms: u64,
}

impl Voting {
    /// Those to which this leader has sent prepares.
    fn leaders(&self) -> impl Iterator<Item = (GroupId, Leader)> {
        self.own.iter().flat_map(|own| &own.leaders).map(|(&group, &leader)| (group, leader))
    }

    /// Has the participants that still wait for locks refuse instead.
    fn stop_waiting(&self, id: TransactionId, output: &mut Output) {
        for (group, leader) in self.leaders().filter(|(group, _)| self.votes.missing.contains(group)) {
            output.request(id, group, leader, TxnRequest::Withdraw);
        }
    }
}

impl Commit {
    pub fn begin(proposal: Proposal, context: &mut Context) -> Self {
        let Proposal { id, start, locks, units, plan, work, fetched_code } = proposal;
        let batches = start
            .batches
            .iter()
            .map(|(origin, batch)| (BatchName::of(*origin, batch), batch.operations.len()));
        let staging = Staging { batches: batches.collect(), units, plan };
        context.output.push(CoordinatorAction::Store(context.records.stage(id, &staging)));
        context.output.push(CoordinatorAction::AwaitLog { id, record: Logged::Staging, is_urgent: true });
        let leaders: BTreeMap<_, _> = work.iter().map(|(&group, &(leader, _))| (group, leader)).collect();
        for (group, (leader, work)) in work {
            let prepare = Prepare { locks, groups: leaders.keys().copied().collect(), work };
            context.output.request(id, group, leader, TxnRequest::Prepare(Box::new(prepare)));
        }
        let own = Some(Own { start, leaders, fetched_code, full_disk: None });
        let voting =
            Voting { votes: Votes::new(staging), own, is_staged: false, needs_logged_decision: false };
        Self {
            id,
            frontier: Frontier::default(),
            sent_ms: context.now_ms,
            state: State::Voting(Box::new(voting)),
        }
    }

    /// `frontier` is the home's, which covers that of every decision.
    pub fn resume(id: TransactionId, record: HomeRecord, frontier: Frontier) -> Self {
        let state = match record {
            HomeRecord::Decision(decision) => State::Finishing(decision),
            HomeRecord::Staging(staging) => State::Voting(Box::new(Voting {
                votes: Votes::new(staging),
                own: None,
                is_staged: true,
                needs_logged_decision: true,
            })),
        };
        Self { id, frontier, sent_ms: 0, state }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    /// The queue whose batches it has, until those are answered or are back there.
    pub fn queue(&self) -> Option<QueueId> {
        match &self.state {
            State::Voting(voting) => voting.own.as_ref().map(|own| own.start.queue),
            State::Logging { restart, .. } => restart.as_ref().map(|start| start.queue),
            State::Finishing(_) | State::Ended => None,
        }
    }

    pub fn is_undecided(&self, batch: BatchName) -> bool {
        match &self.state {
            State::Voting(voting) => voting.votes.batches().any(|name| name == batch),
            State::Logging { undecided, .. } => undecided.contains(&batch),
            State::Finishing(_) | State::Ended => false,
        }
    }

    /// The groups that it may still ask or tell something.
    pub fn awaited_groups(&self) -> Vec<GroupId> {
        match &self.state {
            State::Voting(voting) => voting.votes.groups().collect(),
            State::Logging { decision, to_abort, .. } => [&decision.groups[..], to_abort].concat(),
            State::Finishing(decision) => decision.groups.clone(),
            State::Ended => Vec::new(),
        }
    }

    pub fn receive(&mut self, from: GroupId, reply: TxnReply, context: &mut Context) {
        match (reply, &mut self.state) {
            (TxnReply::Vote(vote), State::Voting(voting)) => {
                self.frontier.merge(&vote.frontier);
                voting.votes.cast(from, vote.outcomes);
            }
            (TxnReply::Restart, State::Voting(voting)) => voting.votes.cast(from, Vec::new()),
            (TxnReply::DiskFull(cause), State::Voting(voting)) => {
                voting.own.iter_mut().for_each(|own| own.full_disk = Some(cause.clone()));
                voting.votes.cast(from, Vec::new());
            }
            (TxnReply::Wound, State::Voting(voting)) => voting.stop_waiting(self.id, context.output),
            (TxnReply::Forgotten, State::Finishing(decision)) => {
                decision.groups.retain(|&group| group != from)
            }
            _ => {}
        }
        self.advance(context);
    }

    /// `frontier` is the home's, as of what was awaited.
    pub fn logged(&mut self, record: Logged, frontier: &Frontier, context: &mut Context) {
        match std::mem::replace(&mut self.state, State::Ended) {
            State::Voting(mut voting) => {
                voting.is_staged = true;
                self.frontier.merge(frontier);
                self.state = State::Voting(voting);
            }
            State::Logging { decision, to_abort, restart, undecided } if record == Logged::Decision => {
                if !undecided.is_empty() {
                    context.queues.retry_repeats();
                }
                self.tell(&to_abort, || TxnRequest::Abort, context);
                restart.into_iter().for_each(|start| context.queues.start_over(start, context.now_ms));
                self.tell_commit(&decision, true, context);
                (self.state, self.sent_ms) = (State::Finishing(decision), context.now_ms);
            }
            state => self.state = state,
        }
        self.advance(context);
    }

    pub fn tick(&mut self, context: &mut Context) {
        let (directory, is_due) =
            (context.directory, self.sent_ms == 0 || context.now_ms >= self.sent_ms + RESEND_MS);
        match &mut self.state {
            State::Voting(voting) => {
                // The leader that began a transaction knows that nobody was told of a commit, so it may abort.
                let is_lost = |&group: &GroupId| match &voting.own {
                    Some(own) => directory.leader(group) != Some(own.leaders[&group]),
                    None => directory.has_erased(group),
                };
                for group in voting.votes.missing.iter().copied().filter(is_lost).collect::<Vec<_>>() {
                    voting.votes.cast(group, Vec::new());
                    voting.needs_logged_decision = true;
                }
                // A wound is lost with the link of a group that has voted, and its next leader sends none.
                if voting.leaders().any(|(group, leader)| directory.leader(group) != Some(leader)) {
                    voting.stop_waiting(self.id, context.output);
                }
            }
            State::Finishing(decision) => decision.groups.retain(|&group| !directory.has_erased(group)),
            State::Logging { .. } | State::Ended => {}
        }
        match &self.state {
            State::Voting(voting) if is_due && voting.own.is_none() => {
                self.tell(&voting.votes.missing, || TxnRequest::Query, context)
            }
            State::Finishing(decision) if is_due => self.tell_commit(decision, true, context),
            _ => return self.advance(context),
        }
        self.sent_ms = context.now_ms;
        self.advance(context);
    }

    fn advance(&mut self, context: &mut Context) {
        self.state = match std::mem::replace(&mut self.state, State::Ended) {
            State::Voting(voting) => match voting.votes.decision() {
                Some(decision) if voting.is_staged || decision.units.is_empty() => {
                    self.decide(*voting, decision, context)
                }
                _ => State::Voting(voting),
            },
            State::Finishing(decision) if decision.groups.is_empty() => {
                context.output.push(CoordinatorAction::Store(context.records.erase(self.id)));
                State::Ended
            }
            state => state,
        };
    }

    fn decide(&self, voting: Voting, decision: Decision, context: &mut Context) -> State {
        let Voting { votes, own, needs_logged_decision, .. } = voting;
        let (id, has_effects) = (self.id, !decision.units.is_empty());
        let changes =
            if has_effects { context.records.decide(id, &decision) } else { context.records.erase(id) };
        context.output.push(CoordinatorAction::Store(changes));
        let mut restart = self.conclude(&votes, own, &decision, !needs_logged_decision, context);
        context.queues.retry_repeats();
        let mut to_abort: Vec<_> = votes.groups().filter(|group| !decision.groups.contains(group)).collect();
        if !needs_logged_decision {
            self.tell(&std::mem::take(&mut to_abort), || TxnRequest::Abort, context);
            restart.take().into_iter().for_each(|start| context.queues.start_over(start, context.now_ms));
            self.tell_commit(&decision, false, context);
            if !has_effects {
                return State::Ended;
            }
        }
        context.output.push(CoordinatorAction::AwaitLog {
            id,
            record: Logged::Decision,
            is_urgent: needs_logged_decision,
        });
        let undecided = if needs_logged_decision { votes.batches().collect() } else { Vec::new() };
        State::Logging { decision, to_abort, restart, undecided }
    }

    /// Answers the batches and keeps their receipts, or else returns them to be tried again.
    fn conclude(
        &self,
        votes: &Votes,
        own: Option<Own>,
        decision: &Decision,
        is_certain: bool,
        context: &mut Context,
    ) -> Option<Start> {
        let has_effects = !decision.units.is_empty();
        if !has_effects && matches!(votes.staging.plan, Plan::Evaluated(_)) {
            let Own { start, full_disk, .. } = own?;
            match (full_disk, votes.halt(0)) {
                (Some(cause), _) => context
                    .output
                    .decline(&start.batches, |_| Declined::Refused(format!("ERR {cause}")).into()),
                (None, Some(halt)) => {
                    context.output.decline(&start.batches, |operation| operation.halted(halt.clone()))
                }
                (None, None) => return Some(start),
            }
            return None;
        }
        let (sent, fetched_code) = own.map(|own| (own.start.batches, own.fetched_code)).unwrap_or_default();
        let mut outcomes = votes.outcomes(decision).into_iter();
        let batches = votes.staging.batches.iter().enumerate().map(|(at, &(name, operations))| Concluded {
            name,
            ticket: sent.get(at).map(|(_, batch)| batch.ticket),
            outcomes: outcomes.by_ref().take(operations).collect(),
        });
        let conclusion = Conclusion {
            batches: batches.collect(),
            frontier: self.frontier.clone(),
            has_effects,
            is_certain,
        };
        context.output.push(CoordinatorAction::CacheCode(fetched_code));
        context.output.push(CoordinatorAction::Conclude(conclusion));
        None
    }

    fn tell_commit(&self, decision: &Decision, is_final: bool, context: &mut Context) {
        let commit =
            || TxnRequest::Commit { units: decision.units.clone(), after: self.frontier.clone(), is_final };
        self.tell(&decision.groups, commit, context);
    }

    /// A group that has no leader hears of it later.
    fn tell<'a>(
        &self,
        groups: impl IntoIterator<Item = &'a GroupId>,
        request: impl Fn() -> TxnRequest,
        context: &mut Context,
    ) {
        for &group in groups {
            if let Some(leader) = context.directory.leader(group) {
                context.output.request(self.id, group, leader, request());
            }
        }
    }
}
