//! A transaction that its coordinator evaluates, from its first lock until it can commit.

use std::collections::{BTreeMap, BTreeSet};

use control::Leader;
use protocol::{
    Frontier, Halt, Lane, LockMode, LockRequest, PrepareWork, TransactionId, TxnReply, TxnRequest,
};
use ring::{GroupId, Ring};
use storage::StorageError;

use super::commit::Proposal;
use super::output::{Concluded, Conclusion, CoordinatorAction, Output};
use super::queues::Start;
use crate::directory::Directory;
use crate::program::{Answers, Evaluated, Fetches, Program, Setting, Yielded};
use crate::records::{BatchName, Plan};

/// Up to so many rows, even the writes to a single group are checked to be that group's.
const CHECKED_ROWS: usize = 10_000;

pub(super) struct Evaluation {
    pub id: TransactionId,
    pub start: Start,
    ring: Ring,
    /// The groups that were asked for locks.
    participants: BTreeMap<GroupId, Leader>,
    /// Those that have yet to answer.
    awaited: BTreeSet<GroupId>,
    is_wounded: bool,
    /// Whether it has given the event loop a turn, which is not over yet.
    pub is_paused: bool,
    frontier: Frontier,
    phase: Phase,
}

enum Phase {
    Running {
        program: Program,
        answers: Answers,
    },
    /// It writes no rows, or only the home's. `Evaluated` keeps only the home's writes.
    Confirming(Box<Evaluated>),
    /// With a halt, its requests are handed back. Otherwise it starts over.
    Failed(Option<Halt>),
}

pub(super) enum Step {
    Continued(Evaluation),
    /// It needs atomic commit.
    Proposed(Proposal),
    Restarted(Start),
    Ended,
}

impl Evaluation {
    pub fn new(id: TransactionId, start: Start, setting: Setting) -> Self {
        let ring = setting.ring.clone();
        let phase = Phase::Running {
            program: Program::new(id.home, &start.batches, setting),
            answers: Answers::new(),
        };
        let (participants, awaited, frontier) = Default::default();
        Self { id, start, ring, participants, awaited, is_wounded: false, is_paused: false, frontier, phase }
    }

    pub fn can_step(&self) -> bool {
        self.awaited.is_empty() || matches!(self.phase, Phase::Failed(_))
    }

    pub fn receive(&mut self, from: GroupId, reply: TxnReply, output: &mut Output) {
        if let TxnReply::Wound = reply {
            self.is_wounded = true;
            return self.awaited.iter().for_each(|group| {
                output.request(self.id, *group, self.participants[group], TxnRequest::Withdraw)
            });
        }
        self.awaited.remove(&from);
        match (reply, &mut self.phase) {
            (_, Phase::Failed(_)) => {}
            (TxnReply::Read(fetched), Phase::Running { answers, .. }) => drop(answers.insert(from, fetched)),
            (TxnReply::Vote(vote), Phase::Confirming(_)) => {
                match vote.outcomes.first().and_then(|(_, outcome)| outcome.replies()) {
                    Some(replies) if replies.halt.is_none() => self.frontier.merge(&vote.frontier),
                    replies => self.phase = Phase::Failed(replies.and_then(|replies| replies.halt.clone())),
                }
            }
            _ => self.phase = Phase::Failed(None),
        }
    }

    /// Locks end with a leader's term, and messages with its link.
    pub fn tick(&mut self, directory: &dyn Directory) {
        if self.participants.iter().any(|(&group, &leader)| directory.leader(group) != Some(leader)) {
            self.phase = Phase::Failed(None);
        }
    }

    /// Only if it [`Self::can_step`].
    pub fn step(mut self, directory: &dyn Directory, output: &mut Output) -> storage::Result<Step> {
        match std::mem::replace(&mut self.phase, Phase::Failed(None)) {
            Phase::Running { mut program, answers } => match program.resume(answers) {
                Yielded::Fetches(fetches) => {
                    self.is_paused = fetches.is_empty();
                    self.fetch(fetches, directory, output);
                    self.phase = Phase::Running { program, answers: Answers::new() };
                }
                // A move froze a locked key before a bounded command had read its members. That command's writes
                // can't be undone by themselves, so all must start over.
                Yielded::Evaluated(Err(StorageError::Interrupted(_))) => {}
                Yielded::Evaluated(evaluated) => return Ok(self.finish(evaluated?, directory, output)),
            },
            Phase::Confirming(evaluated) => {
                self.commit_at_home(*evaluated, output);
                return Ok(Step::Ended);
            }
            Phase::Failed(halt) => {
                self.participants
                    .iter()
                    .for_each(|(&group, &leader)| output.request(self.id, group, leader, TxnRequest::Abort));
                let Some(halt) = halt else { return Ok(Step::Restarted(self.start)) };
                output.decline(&self.start.batches, |operation| operation.halted(halt.clone()));
                return Ok(Step::Ended);
            }
        }
        Ok(Step::Continued(self))
    }

    /// A group that has no leader is not asked, and so gives nothing.
    fn fetch(&mut self, fetches: Fetches, directory: &dyn Directory, output: &mut Output) {
        for (group, fetches) in fetches {
            let known = self.participants.get(&group).copied();
            let Some(leader) = known.or_else(|| directory.leader(group)) else { continue };
            self.participants.insert(group, leader);
            self.ask(
                group,
                TxnRequest::Read(LockRequest { is_first: known.is_none(), ..self.lock_request() }, fetches),
                output,
            );
        }
    }

    fn finish(
        mut self,
        mut evaluated: Box<Evaluated>,
        directory: &dyn Directory,
        output: &mut Output,
    ) -> Step {
        let (home, writes) = (self.id.home, std::mem::take(&mut evaluated.writes));
        let is_durable = writes.is_durable();
        let mut parts = match self.participants.keys().collect::<Vec<_>>()[..] {
            // That spares a walk over what may be millions of rows.
            [&only] if writes.layer.rows.len() > CHECKED_ROWS => [(only, writes)].into(),
            _ => writes.split(&self.ring),
        };
        assert!(
            parts.keys().all(|group| self.participants.contains_key(group)),
            "a command wrote to a key that it had not read"
        );
        let others: Vec<_> = self.participants.keys().copied().filter(|&group| group != home).collect();
        if is_durable && !others.is_empty() {
            let mut operations = self.start.batches.iter().flat_map(|(_, batch)| batch.operations.iter());
            let only_frees_room = directory.is_any_disk_full() && operations.all(execution::only_frees_room);
            let work = |(&group, &leader)| {
                (
                    group,
                    (
                        leader,
                        PrepareWork::Writes {
                            writes: parts.remove(&group).unwrap_or_default(),
                            only_frees_room,
                        },
                    ),
                )
            };
            return Step::Proposed(Proposal {
                id: self.id,
                locks: self.lock_request(),
                units: vec![self.participants.keys().copied().collect()],
                work: self.participants.iter().map(work).collect(),
                plan: Plan::Evaluated(evaluated.outcomes.into_iter().flatten().collect()),
                fetched_code: evaluated.fetched_code,
                start: self.start,
            });
        }
        evaluated.writes = parts.remove(&home).unwrap_or_default();
        if is_durable {
            self.ask(home, TxnRequest::Upgrade(self.lock_request(), evaluated.writes.code_keys()), output);
        }
        for group in others {
            self.ask(group, TxnRequest::Confirm(Box::new(parts.remove(&group).unwrap_or_default())), output);
        }
        Step::Continued(Self { phase: Phase::Confirming(evaluated), ..self })
    }

    fn commit_at_home(self, evaluated: Evaluated, output: &mut Output) {
        let Evaluated { outcomes, writes, fetched_code } = evaluated;
        let batches = self.start.batches.iter().zip(outcomes).map(|((origin, batch), outcomes)| Concluded {
            name: BatchName::of(*origin, batch),
            ticket: Some(batch.ticket),
            outcomes,
        });
        let conclusion = Conclusion {
            batches: batches.collect(),
            frontier: self.frontier,
            has_effects: writes.is_durable(),
            is_certain: false,
        };
        output.push(CoordinatorAction::CacheCode(fetched_code));
        output.push(CoordinatorAction::CommitAtHome(self.id, Box::new(writes)));
        output.push(CoordinatorAction::Conclude(conclusion));
    }

    fn lock_request(&self) -> LockRequest {
        let is_long = self.start.queue.lane >= Lane::Patient;
        let mode = match (self.start.queue.writes, is_long) {
            (false, _) => LockMode::Shared,
            (true, true) => LockMode::Update,
            (true, false) => LockMode::Exclusive,
        };
        LockRequest { age: self.start.age, mode, may_wait: !self.is_wounded, is_long, is_first: false }
    }

    fn ask(&mut self, group: GroupId, request: TxnRequest, output: &mut Output) {
        self.awaited.insert(group);
        output.request(self.id, group, self.participants[&group], request);
    }
}
