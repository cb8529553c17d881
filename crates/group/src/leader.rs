//! Serving a group that this node leads, for one term.

use std::collections::BTreeMap;

use commands::rows::KeyId;
use protocol::{
    Attempt, Batch, BatchAnswer, CONTROL_GROUP, Caller, Completion, Lane, NodeId, NodeMessage, Operation,
    Outbox, Outcome, Term, Ticket, TxnMessage, Wait,
};
use replication::{Fault, Host, Replica};
use ring::GroupId;
use storage::Retry;
use txn::Target;

use crate::batch_queue::BatchQueue;
use crate::context::LeaderContext;
use crate::evaluate::Evaluation;
use crate::expiry;
use crate::full_disk::{Allowance, write_refusal};
use crate::outgoing::{Outgoing, full_barrier};
use crate::overlay::{fresh_overlay, overlay_of, try_reading};
use crate::ownership::fault_of;
use crate::receipts::{Found, ReceiptSlot};
use crate::shard::Shard;
use crate::topology_row::Reconciler;
use crate::transactions::{TransactionTurn, Transactions};
use crate::view::OverlayView;
use crate::walk::{WalkDone, read_pin, walk};

/// After this many batches that read, and as many that write, a leader gives the event loop a turn.
const BATCHES_PER_TURN: usize = 16;

/// A node must be up for this many election timeouts before leadership is handed to it unasked.
const SETTLING_TIMEOUTS: u64 = 4;

pub struct GroupLeader {
    pub group: GroupId,
    pub term: Term,
    /// Loaded once the replica offers an overlay.
    shard: Option<Shard>,
    load_retry: Retry,
    reconciler: Reconciler,
    /// The incarnation and sequence number of the last batch from each node.
    last_seen: BTreeMap<NodeId, (u64, u64)>,
    /// Those of the single-group lane, and those of the cold one.
    reads: [BatchQueue; 2],
    writes: [BatchQueue; 2],
    /// Those of the other lanes, until their receipts are in memory. The coordinator could not wait for that.
    for_coordinator: BatchQueue,
    transactions: Transactions,
    outgoing: Outgoing,
    allowance: Allowance,
    expiry: expiry::Schedule,
}

impl GroupLeader {
    pub fn new(group: GroupId, term: Term) -> Self {
        Self {
            group,
            term,
            shard: None,
            load_retry: Retry::default(),
            reconciler: Reconciler::default(),
            last_seen: BTreeMap::new(),
            reads: Default::default(),
            writes: Default::default(),
            for_coordinator: BatchQueue::default(),
            transactions: Transactions::new(group, term),
            outgoing: Outgoing::default(),
            allowance: Allowance::default(),
            expiry: expiry::Schedule::default(),
        }
    }

    pub fn enqueue(&mut self, from: NodeId, batch: Batch) {
        let order = (batch.ticket.incarnation, batch.ticket.sequence);
        let last_seen = self.last_seen.entry(from).or_default();
        // What was overtaken came over an old link, and its sender has sent it again or given it up.
        if order > *last_seen {
            *last_seen = order;
            let [warm, cold] = if batch.receipt_slot.is_some() { &mut self.writes } else { &mut self.reads };
            match batch.lane {
                Lane::SingleGroup => warm.push(from, batch),
                Lane::Cold => cold.push(from, batch),
                _ => self.for_coordinator.push(from, batch),
            }
        }
    }

    pub fn receive_txn_message(&mut self, from: NodeId, message: TxnMessage) {
        self.transactions.enqueue(from, message);
    }

    pub fn unwatch(&mut self, caller: Caller, keys: Vec<KeyId>) {
        if let Some(shard) = &mut self.shard {
            shard.watches.update(|watches| keys.into_iter().for_each(|key| watches.remove(key, caller)));
        }
    }

    pub fn unwait(&mut self, waits: Vec<Wait>) {
        if let Some(shard) = &mut self.shard {
            waits.into_iter().for_each(|wait| shard.wait_queues.leave(wait));
        }
    }

    pub fn unpin(&mut self, caller: Caller) {
        if let Some(shard) = &mut self.shard {
            shard.pins.by_caller.remove(&caller);
        }
    }

    pub fn link_lost(&mut self, node: NodeId) {
        if let Some(shard) = &mut self.shard {
            shard.watches.update(|watches| watches.end_where(|_, caller| caller.node == node));
            shard.wait_queues.dismiss_where(|caller| caller.node == node);
        }
    }

    /// The groups that its transactions still need an answer from. `None` until that is known.
    pub fn awaited_groups(&self) -> Option<Vec<GroupId>> {
        let shard = self.shard.as_ref()?;
        Some(
            shard
                .participant
                .awaited_groups()
                .chain(self.transactions.coordinator.awaited_groups())
                .collect(),
        )
    }

    /// Ends the term. Batches that did not run are refused. Those that did are left to their receipts.
    pub fn abdicate(self, outbox: &mut Outbox) {
        for (from, batch) in self
            .reads
            .into_iter()
            .chain(self.writes)
            .chain([self.for_coordinator])
            .flat_map(BatchQueue::into_batches)
            .chain(self.transactions.coordinator.into_unrun())
        {
            refuse(from, batch.ticket, outbox);
        }
    }

    pub fn moved_percent(&self) -> u8 {
        self.shard
            .as_ref()
            .and_then(|shard| shard.export.as_ref())
            .map_or(0, |export| export.stream.percent())
    }

    /// When [`Self::serve`] has something to do, even without input.
    pub fn next_due_ms(&self, replica: &Replica) -> Option<u64> {
        if !replica.can_evaluate() || (self.shard.is_none() && !self.load_retry.is_due(replica.fetches())) {
            return None;
        }
        if self.shard.as_ref().is_some_and(|shard| shard.repair.is_some()) {
            return (!replica.is_saturated()).then_some(0);
        }
        let shard = self.shard.as_ref();
        let has_due = |queues: &[BatchQueue]| queues.iter().any(|queue| queue.is_due(|| replica.fetches()));
        if has_due(&self.reads)
            || self.for_coordinator.is_due(|| replica.fetches())
            || (has_due(&self.writes) && !replica.is_saturated())
            || shard.is_some_and(|shard| shard.wait_queues.has_wake_ups())
        {
            return Some(0);
        }
        let export_ms = shard.and_then(|shard| shard.export.as_ref()?.due_ms(replica));
        let expiry_ms = self.expiry.due_ms(replica);
        [export_ms, expiry_ms, self.transactions.due_ms(shard, replica)].into_iter().flatten().min()
    }

    /// Does the work that waits.
    pub fn serve(
        &mut self,
        replica: &mut Replica,
        host: &mut Host,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        if !context.peers.is_fit(context.outbox.me) {
            replica.transfer_leadership(host, |node| context.peers.is_fit(node));
        }
        if !self.load_shard(replica, host, context)? {
            replica.linger(false);
            return Ok(());
        }
        let (shard, outgoing) = (self.shard.as_mut().expect("just loaded"), &mut self.outgoing);
        while let Some((from, batch, retry)) = self.for_coordinator.first_due(replica.fetches())
            && try_reading(replica, retry, |overlay| ReceiptSlot::of(from, batch).look_up(overlay))?.is_some()
        {
            replica.forget_reads();
            self.transactions.coordinator.enqueue(from, self.for_coordinator.take_first());
        }
        // Transactions come first, because one that ends frees locks.
        TransactionTurn { state: &mut self.transactions, shard, outgoing, replica, context }.run()?;
        for queue in self.reads.iter_mut().chain(&mut self.writes) {
            for _ in 0..BATCHES_PER_TURN {
                let Some((from, batch, retry)) = queue.first_due(replica.fetches()) else { break };
                if (batch.receipt_slot.is_some() && replica.is_saturated())
                    || !run_batch(from, batch, retry, shard, outgoing, replica, context)?
                {
                    break;
                }
                queue.take_first();
            }
        }
        self.expiry.run(shard, &mut self.allowance, replica, context)?;
        outgoing.publish(std::mem::take(&mut shard.events), replica);
        shard.wait_queues.wake(context.outbox, context.now_ms);
        shard.advance_export(replica, context)
    }

    /// Sends what is safe to tell now.
    pub fn release(&mut self, replica: &Replica, outbox: &mut Outbox) {
        if let Some(shard) = &self.shard {
            self.outgoing.release(
                replica,
                || shard.frontier(replica.applied_index()),
                &shard.subscriptions,
                outbox,
            );
        }
    }

    pub fn tick(
        &mut self,
        replica: &mut Replica,
        host: &mut Host,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        self.grant_wish(replica, host, context);
        if !self.load_shard(replica, host, context)? {
            return Ok(());
        }
        let (shard, outgoing) = (self.shard.as_mut().expect("just loaded"), &mut self.outgoing);
        TransactionTurn { state: &mut self.transactions, shard, outgoing, replica, context }.tick()?;
        shard.pins.expire(shard.participant.locks(), context.now_ms);
        shard.wait_queues.tick(context.now_ms);
        if replica.is_saturated() {
            return Ok(());
        }
        if self.group == CONTROL_GROUP {
            self.reconciler.tick(&mut overlay_of(replica), context)?;
        }
        if self.allowance.is_left(replica, context) {
            let mut overlay = fresh_overlay(replica);
            shard.receipts.collect(&mut overlay, context)?;
            self.allowance.spend(overlay.written_bytes());
        }
        Ok(())
    }

    /// Deletes the keys that the walk left out as expired, so that no leader with a slower clock can revive them.
    pub fn finish_walk(&mut self, walk: WalkDone, replica: &mut Replica) -> Result<(), Fault> {
        let mut outcome = Outcome::REJECTED;
        if let (Some(mut overlay), Some(shard)) = (replica.overlay(), &mut self.shard) {
            let mut view = OverlayView::new(&mut overlay, shard, walk.now_ms);
            for row in walk.expired {
                if view.shard.is_free(Target::of_row(&row)) {
                    commands::expire_row_if_due(&mut view, &row)?;
                }
            }
            view.finish()?;
            outcome = walk.outcome;
        }
        self.outgoing.answer(full_barrier(replica), walk.origin, walk.ticket, vec![outcome]);
        Ok(())
    }

    pub fn repair_warning(&self) -> Option<String> {
        self.shard.as_ref()?.repair_warning()
    }

    pub fn export_answered(&mut self, attempt: Attempt, completion: Completion, now_ms: u64) {
        if let Some(export) = self.shard.as_mut().and_then(|shard| shard.export.as_mut()) {
            export.answered(attempt, completion, now_ms);
        }
    }

    /// Returns whether there is an overlay to evaluate against.
    fn load_shard(
        &mut self,
        replica: &mut Replica,
        host: &mut Host,
        context: &LeaderContext,
    ) -> Result<bool, Fault> {
        if !replica.can_evaluate() {
            return Ok(false);
        }
        if self.shard.is_none() {
            let (cluster, subscriptions) = (context.topology.cluster, context.subscriptions.clone());
            self.shard = try_reading(replica, &mut self.load_retry, |overlay| {
                let mut shard =
                    Shard::load(self.group, self.term, overlay, cluster, subscriptions, host.rng.fork())?;
                shard.plan_repair(overlay, context.topology)?;
                self.transactions.coordinator.load(overlay, &shard.after).map_err(fault_of)?;
                Ok(shard)
            })?;
        }
        self.shard.as_mut().map_or(Ok(false), |shard| shard.advance_repair(replica, context.topology))
    }

    fn grant_wish(&self, replica: &mut Replica, host: &Host, context: &LeaderContext) {
        let Some(wish) = context.topology.groups.get(&self.group).and_then(|plan| plan.wish.as_ref()) else {
            return;
        };
        let settling_ms = SETTLING_TIMEOUTS * host.election_timeout_ms();
        let ready =
            wish.pending.is_some() || context.peers.steady_for_ms(wish.node, context.now_ms) > settling_ms;
        if ready && context.peers.is_fit(wish.node) {
            replica.transfer_leadership(host, |node| node == wish.node);
        }
    }
}

/// Returns whether it is done with the batch. If not, its receipt is on its way from the disk.
fn run_batch(
    from: NodeId,
    batch: &Batch,
    retry: &mut Retry,
    shard: &mut Shard,
    outgoing: &mut Outgoing,
    replica: &mut Replica,
    context: &mut LeaderContext,
) -> Result<bool, Fault> {
    let job = match &batch.operations[..] {
        [Operation::ListKeys(request)] => {
            let pin = shard.pins.by_caller.remove(&request.client.caller(from));
            pin.map(|pin| walk(from, batch.ticket, request.clone(), pin))
        }
        [Operation::ReadPin(request)] if request.from.is_some() => {
            let pin = shard.pins.keep(request.client.caller(from), context.now_ms);
            pin.map(|pin| read_pin(from, batch.ticket, request.clone(), pin.clone()))
        }
        _ => None,
    };
    if let Some(job) = job {
        context.walks.push(job);
        return Ok(true);
    }
    replica.forget_reads();
    let slot = ReceiptSlot::of(from, batch);
    // The receipt comes before ownership: the keys may have moved on since the batch ran here.
    let outcomes = match try_reading(replica, retry, |overlay| slot.look_up(overlay))? {
        None => return Ok(false),
        Some(Found::Obsolete) => return Ok(true),
        Some(Found::Outcomes(outcomes)) => outcomes,
        Some(Found::Nothing) => {
            // A client's read may store a script.
            let may_write =
                batch.receipt_slot.is_some() || batch.operations.iter().all(Operation::is_for_client);
            let refusal = write_refusal(|| batch.payload_bytes(), replica, context).filter(|_| may_write);
            Evaluation { shard, replica, context, refusal }.run(
                from,
                batch,
                slot,
                outgoing.room_bytes(from, batch),
            )?
        }
    };
    // It waits only for the pending entries that the evaluation has seen.
    outgoing.answer(replica.barrier(batch.witness), from, batch.ticket, outcomes);
    Ok(true)
}

/// Tells a router that the term which its batch names is over.
pub fn refuse(to: NodeId, ticket: Ticket, outbox: &mut Outbox) {
    outbox.send(to, NodeMessage::Answer(BatchAnswer::new(ticket, None)));
}
