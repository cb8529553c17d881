//! Leading a transaction from its first lock to its decision.

mod program;
mod stacks;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use control::Leader;
use protocol::{
    Application, Batch, BatchAnswer, Frontier, Lane, NodeId, NodeMessage, Outcome, TransactionId, TxnMessage,
    TxnStep, WriteSet,
};
use replication::{Fault, Replica, read_record};
use ring::{GroupId, Ring};
use storage::record_bytes;

use self::program::{Evaluated, Program, Yielded};
use super::remote::{Findings, Wants};
use crate::evaluate::overlay_of;
use crate::receipts::{Found, ReceiptSlot};
use crate::{LeaderContext, Leading, only_free_room, write_refusal};

/// A transaction takes no further batch once its requests are this large.
const BOARDING_BYTES: usize = 512 << 10;
const RESTART_MS: u64 = 1;
/// A transaction that has given the loop more turns than this is a long one.
const SHORT_PAUSES: usize = 8;

#[derive(Default)]
pub(crate) struct Coordinator {
    queue: VecDeque<(NodeId, Batch)>,
    running: Option<Transaction>,
    tries: u64,
    /// The age of a transaction that had to start over, and when it may.
    age: Option<u64>,
    resume_ms: u64,
}

struct Transaction {
    id: TransactionId,
    batches: Vec<(NodeId, Batch)>,
    ring: Ring,
    /// The groups that were asked for their seat.
    parties: BTreeMap<GroupId, Leader>,
    /// How many of them have yet to answer.
    awaited: usize,
    pauses: usize,
    findings: Findings,
    frontier: Frontier,
    failure: Option<TxnStep>,
    phase: Phase,
}

enum Phase {
    Evaluating(Program),
    Preparing(Box<Decision>),
}

/// What the home's entry will hold.
struct Decision {
    outcomes: Vec<Vec<Outcome>>,
    own_share: WriteSet,
    written: Vec<GroupId>,
    fetched_code: Vec<(Bytes, Bytes)>,
}

/// The last transaction that committed with `group`. That group holds one prepared share at a time, so
/// it has resolved the one before.
fn verdict_row(group: GroupId) -> Vec<u8> {
    [b"\0verdict".as_slice(), &group.to_be_bytes()].concat()
}

impl Coordinator {
    pub fn enqueue(&mut self, from: NodeId, batch: Batch) {
        self.queue.push_back((from, batch));
    }

    /// The batches that have not run and never will. Those of a running transaction are among them.
    pub fn into_unrun(self) -> impl Iterator<Item = (NodeId, Batch)> {
        self.running.into_iter().flat_map(|transaction| transaction.batches).chain(self.queue)
    }

    pub fn due_ms(&self, replica: &Replica) -> Option<u64> {
        match &self.running {
            Some(transaction) => (transaction.awaited == 0 || transaction.failure.is_some()).then_some(0),
            None => (!self.queue.is_empty() && !replica.is_saturated()).then_some(self.resume_ms),
        }
    }

    pub(super) fn hear(&mut self, from: GroupId, id: TransactionId, step: TxnStep) {
        let Some(transaction) = self.running.as_mut().filter(|transaction| transaction.id == id) else {
            return;
        };
        transaction.awaited = transaction.awaited.saturating_sub(1);
        match step {
            TxnStep::Found(found) => transaction.findings.found.extend(found.map(|found| (from, found))),
            TxnStep::Prepared(frontier) => transaction.frontier.merge(&frontier),
            TxnStep::Stuck => drop(transaction.parties.remove(&from)),
            TxnStep::Busy => {
                transaction.parties.remove(&from);
                transaction.findings.busy.insert(from);
            }
            failure => transaction.failure = Some(failure),
        }
    }

    /// Locks end with a leader's term, and notes with its link.
    pub fn check_parties(&mut self, context: &LeaderContext) {
        if let Some(transaction) = &mut self.running
            && transaction.parties.iter().any(|(&group, &leader)| context.peers.leader(group) != Some(leader))
        {
            transaction.failure.get_or_insert(TxnStep::Unseated);
        }
    }
}

impl Leading {
    /// Takes one step. Returns whether the loop should have a turn before the next.
    pub(crate) fn coordinate(
        &mut self,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<bool, Fault> {
        let Some(mut transaction) = self.coordinator.running.take() else {
            return self.board(replica, context).map(|()| false);
        };
        if let Some(failure) = transaction.failure.take() {
            self.abort(transaction, failure, replica, context);
            return Ok(true);
        }
        let mut paused = false;
        match transaction.phase {
            Phase::Evaluating(ref mut program) => match program
                .resume(std::mem::take(&mut transaction.findings))
            {
                Yielded::Wants(wants) => {
                    paused = wants.is_empty();
                    transaction.pauses += usize::from(paused);
                    self.ask(&mut transaction, wants, context);
                }
                // A move froze a locked key before a bounded command had read its members. Nothing holds
                // that command's writes back, so all must start over.
                Yielded::Evaluated(Err(storage::StorageError::Interrupted)) => {
                    transaction.failure = Some(TxnStep::Unseated)
                }
                Yielded::Evaluated(evaluated) => self.prepare_parties(&mut transaction, *evaluated?, context),
            },
            Phase::Preparing(_) => return self.decide(transaction, replica, context).map(|()| false),
        }
        self.coordinator.running = Some(transaction);
        Ok(paused)
    }

    fn board(&mut self, replica: &mut Replica, context: &mut LeaderContext) -> Result<(), Fault> {
        if !stacks::is_one_free() {
            self.coordinator.resume_ms = context.now_ms + 1;
            return Ok(());
        }
        let (mut batches, mut bytes): (Vec<(NodeId, Batch)>, _) = (Vec::new(), 0);
        while bytes < BOARDING_BYTES
            && let Some((origin, batch)) =
                self.coordinator.queue.pop_front_if(|(_, next)| bytes == 0 || next.lane != Lane::Exclusive)
        {
            match ReceiptSlot::of(origin, &batch).look_up(&mut overlay_of(replica))? {
                Found::Outcomes(outcomes) => self.answer_for_all(origin, &batch, outcomes, replica),
                Found::Obsolete => {}
                Found::Nothing => {
                    let size = batch.payload_bytes() + 1;
                    bytes += if batch.lane == Lane::Exclusive { BOARDING_BYTES } else { size };
                    batches.retain(|(node, earlier)| *node != origin || !earlier.is_superseded_by(&batch));
                    batches.push((origin, batch));
                }
            }
        }
        if batches.is_empty() {
            return Ok(());
        }
        let request_bytes = || batches.iter().map(|(_, batch)| batch.payload_bytes()).sum();
        let write_refusal = write_refusal(request_bytes, replica, context);
        let seed = self.shard_mut().rng.u64(..);
        let ring = context.topology.ring.clone();
        let shard = self.shard_mut();
        let code = if shard.ownership.arcs.is_empty() { Default::default() } else { shard.code.clone() };
        let setting = program::Setting {
            users: context.topology.users.clone(),
            home: self.group,
            code,
            ring: ring.clone(),
            subscriptions: context.subscriptions.clone(),
            now_us: context.wall_us,
            doubt_ms: context.timekeeper.doubt_ms(),
            seed,
            write_refusal,
            rooms: batches
                .iter()
                .map(|(origin, batch)| (*origin, self.windows.room_bytes(*origin, batch)))
                .collect(),
        };
        let coordinator = &mut self.coordinator;
        coordinator.tries += 1;
        coordinator.age.get_or_insert(context.wall_ms);
        coordinator.running = Some(Transaction {
            id: TransactionId { home: self.group, term: self.term, number: coordinator.tries },
            phase: Phase::Evaluating(Program::new(&batches, setting)),
            batches,
            ring,
            parties: BTreeMap::new(),
            awaited: 0,
            pauses: 0,
            findings: Findings::default(),
            frontier: Frontier::default(),
            failure: None,
        });
        Ok(())
    }

    /// A receipt does not say how far the other groups had come, but the home has recorded that too.
    fn answer_for_all(
        &mut self,
        origin: NodeId,
        batch: &Batch,
        outcomes: Vec<Outcome>,
        replica: &mut Replica,
    ) {
        overlay_of(replica).note_cached_read();
        self.answer(origin, batch.ticket, outcomes, replica.barrier(None));
    }

    fn ask(&mut self, transaction: &mut Transaction, wants: Wants, context: &mut LeaderContext) {
        let holds_no_other = transaction.parties.is_empty() && wants.len() == 1;
        let is_long = transaction.pauses > SHORT_PAUSES
            || transaction.batches.iter().any(|(_, batch)| batch.lane == Lane::Exclusive);
        for (group, wants) in wants {
            let step = match (transaction.parties.entry(group), context.peers.leader(group)) {
                (Entry::Occupied(_), _) => TxnStep::Read(wants),
                (Entry::Vacant(party), Some(leader)) => {
                    party.insert(leader);
                    TxnStep::Sit(Application {
                        age: self.coordinator.age.unwrap_or(0),
                        holds_no_other,
                        is_long,
                        wants,
                    })
                }
                (Entry::Vacant(_), None) => continue,
            };
            transaction.awaited += 1;
            self.tell(transaction, group, step, context);
        }
    }

    fn prepare_parties(
        &mut self,
        transaction: &mut Transaction,
        evaluated: Evaluated,
        context: &mut LeaderContext,
    ) {
        let mut shares = evaluated.changes.split(&transaction.ring);
        let operations = transaction.batches.iter().flat_map(|(_, batch)| batch.operations.iter());
        let only_frees_room = only_free_room(operations, context);
        let own_share = shares.remove(&self.group).unwrap_or_default();
        let written =
            shares.iter().filter(|(_, share)| share.is_durable()).map(|(&group, _)| group).collect();
        for group in
            transaction.parties.keys().copied().filter(|&group| group != self.group).collect::<Vec<_>>()
        {
            transaction.awaited += 1;
            self.tell(
                transaction,
                group,
                TxnStep::Prepare {
                    share: Box::new(shares.remove(&group).unwrap_or_default()),
                    only_frees_room,
                },
                context,
            );
        }
        assert!(shares.is_empty(), "a command wrote to a key that it had not read");
        let decision = Box::new(Decision {
            outcomes: evaluated.outcomes,
            own_share,
            written,
            fetched_code: evaluated.fetched_code,
        });
        transaction.phase = Phase::Preparing(decision);
    }

    fn decide(
        &mut self,
        transaction: Transaction,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        let (group, id) = (self.group, transaction.id);
        let mut holds =
            !transaction.parties.contains_key(&group) || self.shard_mut().seat.held_by(id).is_some();
        for (origin, batch) in &transaction.batches {
            // A router that gave a batch up may have used its slot again since.
            holds &=
                matches!(ReceiptSlot::of(*origin, batch).look_up(&mut overlay_of(replica))?, Found::Nothing);
        }
        let (true, Phase::Preparing(_)) = (holds, &transaction.phase) else {
            self.abort(transaction, TxnStep::Unseated, replica, context);
            return Ok(());
        };
        let Transaction { batches, parties, mut frontier, phase: Phase::Preparing(decision), .. } =
            transaction
        else {
            unreachable!()
        };
        let Decision { outcomes, own_share, written, fetched_code } = *decision;
        let has_effects = own_share.is_durable() || !written.is_empty();
        let (shard, mut overlay) = (self.shard_mut(), overlay_of(replica));
        shard.seat.vacate(id, &mut overlay);
        fetched_code.iter().for_each(|(key, value)| shard.code.insert(key, value));
        shard.apply(own_share, &mut overlay, context.wall_ms)?;

        if has_effects {
            shard.save_after(&frontier, &mut overlay);
            written.iter().for_each(|&party| overlay.put(verdict_row(party).into(), record_bytes(&id)));
            for ((origin, batch), outcomes) in batches.iter().zip(&outcomes) {
                ReceiptSlot::of(*origin, batch).store(outcomes, &mut overlay, &mut shard.receipts);
            }
        }
        overlay.note_cached_read();
        let barrier = replica.barrier(None);
        frontier.merge(&shard.frontier(group, barrier.index()));
        for party in written {
            let Leader { node, term, .. } = parties[&party];
            self.hold(
                barrier,
                node,
                NodeMessage::Transaction(TxnMessage {
                    from: group,
                    to: party,
                    term,
                    id,
                    step: TxnStep::Commit(frontier.clone()),
                }),
            );
        }

        let seen = Arc::new(frontier);
        for ((origin, batch), outcomes) in batches.into_iter().zip(outcomes) {
            let answer =
                BatchAnswer { seen: Some(seen.clone()), ..BatchAnswer::new(batch.ticket, Some(outcomes)) };
            self.hold(barrier, origin, NodeMessage::Answer(answer));
        }
        self.coordinator.age = None;
        Ok(())
    }

    fn abort(
        &mut self,
        transaction: Transaction,
        failure: TxnStep,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) {
        for &group in transaction.parties.keys() {
            self.tell(&transaction, group, TxnStep::Abort, context);
        }
        self.coordinator.resume_ms = context.now_ms + RESTART_MS;
        for (origin, batch) in transaction.batches.into_iter().rev() {
            match &failure {
                TxnStep::DiskFull(cause) => {
                    let outcomes = vec![Outcome::Refused(format!("ERR {cause}")); batch.operations.len()];
                    self.answer(origin, batch.ticket, outcomes, replica.barrier(None));
                }
                _ => self.coordinator.queue.push_front((origin, batch)),
            }
        }
    }

    fn tell(
        &mut self,
        transaction: &Transaction,
        group: GroupId,
        step: TxnStep,
        context: &mut LeaderContext,
    ) {
        let Leader { node, term, .. } = transaction.parties[&group];
        self.send_note(
            node,
            TxnMessage { from: self.group, to: group, term, id: transaction.id, step },
            context,
        );
    }

    pub(super) fn tell_verdict(
        &mut self,
        node: NodeId,
        party: GroupId,
        id: TransactionId,
        replica: &mut Replica,
        context: &LeaderContext,
    ) -> Result<(), Fault> {
        let is_open =
            id.term > self.term || self.coordinator.running.as_ref().is_some_and(|running| running.id == id);
        let Some(leader) = context.peers.leader(party).filter(|leader| leader.node == node && !is_open)
        else {
            return Ok(());
        };
        let mut overlay = overlay_of(replica);
        let committed = read_record(&mut overlay, &verdict_row(party))? == Some(id);
        overlay.note_cached_read();
        let (group, barrier) = (self.group, replica.barrier(None));
        let step = if committed {
            TxnStep::Commit(self.shard_mut().frontier(group, barrier.index()))
        } else {
            TxnStep::Abort
        };
        self.hold(
            barrier,
            node,
            NodeMessage::Transaction(TxnMessage { from: group, to: party, term: leader.term, id, step }),
        );
        Ok(())
    }
}
