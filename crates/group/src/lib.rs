//! Serving a group that this node leads, for one term.

mod blocks;
mod code;
mod evaluate;
mod expiry;
mod export;
mod freshness;
mod hosted;
mod import;
mod lines;
mod local_reads;
mod pins;
mod receipts;
mod repair;
mod room;
mod router;
mod shard;
mod topology_row;
mod transactions;
mod view;
mod walk;
mod watches;
mod windows;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use commands::Event;
use commands::rows::KeyId;
use control::{Peers, Timekeeper, Timeouts};
use protocol::{
    Attempt, Batch, BatchAnswer, CONTROL_GROUP, Caller, Failure, Lane, NodeId, NodeMessage, Operation,
    Outbox, Outcome, Term, Ticket, Topology, TxnMessage, Wait,
};
use pubsub::SharedSubscriptions;
use replication::{Barrier, Fault, Host, Replica};
use ring::GroupId;

use self::evaluate::{Evaluation, overlay_of};
pub use self::hosted::{Advanced, HostedGroups, Leaderships, Rebuilder};
pub use self::local_reads::{LocalReader, LocalReads};
use self::room::{Allowance, full_disk, only_free_room, takes_share, write_refusal};
pub use self::router::Router;
use self::shard::Shard;
pub use self::shard::{Custody, founding_of};
use self::topology_row::Reconciler;
pub use self::topology_row::stored_topology;
use self::transactions::Coordinator;
pub use self::walk::{WalkDone, WalkJob};
use self::windows::Windows;

/// After this many steps of its transactions, a leader gives the loop a turn.
const STEPS_PER_TURN: usize = 256;
/// And after this many batches that read, and as many that write.
const BATCHES_PER_TURN: usize = 16;

/// A node must be up for this many election timeouts before leadership is handed to it unasked.
const SETTLING_TIMEOUTS: u64 = 4;

/// The rest of the node, as a leader sees it.
pub struct LeaderContext<'a> {
    pub timeouts: Timeouts,
    /// The backlog of a move is sized from this.
    pub buffer_bytes: usize,
    pub topology: &'a Topology,
    pub peers: &'a Peers,
    pub subscriptions: &'a SharedSubscriptions,
    pub walks: &'a mut Vec<WalkJob>,
    pub outbox: &'a mut Outbox,
    pub now_ms: u64,
    pub wall_ms: u64,
    pub wall_us: u64,
    pub timekeeper: &'a Timekeeper,
    /// When this node last evaluated a client's command, for any group.
    pub busy_ms: &'a mut u64,
}

pub struct Leading {
    group: GroupId,
    pub term: Term,
    /// Loaded once the replica offers an overlay.
    shard: Option<Shard>,
    reconciler: Reconciler,
    /// The incarnation and sequence number of the last batch from each node.
    last_seen: BTreeMap<NodeId, (u64, u64)>,
    reads: VecDeque<(NodeId, Batch)>,
    writes: VecDeque<(NodeId, Batch)>,
    notes: VecDeque<(NodeId, TxnMessage)>,
    coordinator: Coordinator,
    /// Messages that wait for a barrier.
    held: Vec<(Barrier, NodeId, NodeMessage)>,
    held_events: VecDeque<(Barrier, Vec<Event>)>,
    windows: Windows,
    allowance: Allowance,
    expiry: expiry::Schedule,
    lingers_until_ms: Option<u64>,
}

impl Leading {
    pub fn new(group: GroupId, term: Term) -> Self {
        Self {
            group,
            term,
            shard: None,
            reconciler: Reconciler::default(),
            last_seen: BTreeMap::new(),
            reads: VecDeque::new(),
            writes: VecDeque::new(),
            notes: VecDeque::new(),
            coordinator: Coordinator::default(),
            held: Vec::new(),
            held_events: VecDeque::new(),
            windows: Windows::default(),
            allowance: Allowance::default(),
            expiry: expiry::Schedule::default(),
            lingers_until_ms: None,
        }
    }

    pub fn enqueue(&mut self, from: NodeId, batch: Batch) {
        let order = (batch.ticket.incarnation, batch.ticket.sequence);
        let last_seen = self.last_seen.entry(from).or_default();
        // What was overtaken came over an old link, and its sender has sent it again or given it up.
        if order > *last_seen {
            *last_seen = order;
            match (batch.lane, batch.receipt_slot) {
                (Lane::SingleGroup, None) => self.reads.push_back((from, batch)),
                (Lane::SingleGroup, Some(_)) => self.writes.push_back((from, batch)),
                (Lane::MultiGroup | Lane::Exclusive, _) => self.coordinator.enqueue(from, batch),
            }
        }
    }

    pub fn enqueue_note(&mut self, from: NodeId, note: TxnMessage) {
        self.notes.push_back((from, note));
    }

    pub fn unwatch(&mut self, caller: Caller, keys: Vec<KeyId>) {
        if let Some(shard) = &mut self.shard {
            keys.into_iter().for_each(|key| shard.watches.remove(key, caller));
        }
    }

    pub fn unwait(&mut self, waits: Vec<Wait>) {
        if let Some(shard) = &mut self.shard {
            waits.into_iter().for_each(|wait| shard.lines.leave(wait));
        }
    }

    pub fn unpin(&mut self, caller: Caller) {
        if let Some(shard) = &mut self.shard {
            shard.pins.0.remove(&caller);
        }
    }

    pub fn link_lost(&mut self, node: NodeId) {
        if let Some(shard) = &mut self.shard {
            shard.watches.end_where(|_, caller| caller.node == node);
            shard.lines.dismiss_where(|caller| caller.node == node);
        }
    }

    /// The group whose decision a prepared transaction waits for. `None` until that is known.
    pub fn awaited_home(&self) -> Option<Option<GroupId>> {
        Some(self.shard.as_ref()?.seat.awaited_home())
    }

    /// Ends the term. Batches that did not run are refused. Those that did are left to their receipts.
    pub fn abdicate(self, outbox: &mut Outbox) {
        for (from, batch) in self.reads.into_iter().chain(self.writes).chain(self.coordinator.into_unrun()) {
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
        if !replica.can_evaluate() {
            return None;
        }
        if self.shard.as_ref().is_some_and(|shard| shard.repair.is_some()) {
            return (!replica.is_saturated()).then_some(0);
        }
        let can_run = !self.reads.is_empty()
            || !self.notes.is_empty()
            || (!self.writes.is_empty() && !replica.is_saturated());
        let shard = self.shard.as_ref();
        if can_run || self.seat_is_due(replica) || shard.is_some_and(|shard| shard.lines.is_stirred()) {
            return Some(0);
        }
        let export_ms = shard.and_then(|shard| shard.export.as_ref()?.due_ms(replica));
        let expiry_ms = self.expiry.due_ms.filter(|_| !replica.is_saturated());
        [export_ms, expiry_ms, self.coordinator.due_ms(replica), self.lingers_until_ms]
            .into_iter()
            .flatten()
            .min()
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
        // Transactions come first, because one that ends frees locks.
        self.serve_transactions(replica, context)?;
        for _ in 0..BATCHES_PER_TURN {
            let Some((from, batch)) = self.reads.pop_front() else { break };
            self.run_batch(from, &batch, replica, context)?;
        }
        for _ in 0..BATCHES_PER_TURN {
            let Some((from, batch)) = self.writes.pop_front_if(|_| !replica.is_saturated()) else { break };
            self.run_batch(from, &batch, replica, context)?;
        }
        self.tend_expiry(replica, context)?;
        let group = self.group;
        self.hold_events(replica);
        self.lingers_until_ms =
            self.shard_mut().seat.prepare_expected_ms().filter(|&at_ms| context.now_ms < at_ms);
        replica.linger(self.lingers_until_ms.is_some());
        let shard = self.shard_mut();
        shard.lines.wake(context.outbox, context.now_ms);
        shard.advance_export(group, replica, context)
    }

    /// Sends what is safe to tell now.
    pub fn release(&mut self, replica: &Replica, outbox: &mut Outbox) {
        let Some(shard) = &self.shard else { return };
        while let Some((_, events)) =
            self.held_events.pop_front_if(|(barrier, _)| replica.has_passed(barrier))
        {
            events.into_iter().for_each(|event| shard.subscriptions.borrow_mut().distribute(event));
        }
        let mut seen = None;
        for (_, to, mut message) in self.held.extract_if(.., |(barrier, ..)| replica.has_passed(barrier)) {
            if let NodeMessage::Answer(answer) = &mut message {
                let frontier = || Arc::new(shard.frontier(self.group, replica.applied_index()));
                answer.seen.get_or_insert_with(|| seen.get_or_insert_with(frontier).clone());
                self.windows.note_sent(to, answer);
            }
            outbox.send(to, message);
        }
    }

    pub fn tick(
        &mut self,
        replica: &mut Replica,
        host: &mut Host,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        self.grant_wish(replica, host, context);
        self.coordinator.check_parties(context);
        if !self.load_shard(replica, host, context)? {
            return Ok(());
        }
        self.check_on_holder(context);
        self.shard_mut().pins.expire(context.now_ms);
        self.shard_mut().lines.tick(context.now_ms);
        if replica.is_saturated() {
            return Ok(());
        }
        if self.group == CONTROL_GROUP {
            self.reconciler.tick(&mut overlay_of(replica), context)?;
        }
        if self.allowance.is_left(replica, context) {
            let mut overlay = overlay_of(replica);
            self.shard_mut().receipts.collect(&mut overlay, context)?;
            self.allowance.spend(overlay.written_bytes());
        }
        replica.forget_reads();
        Ok(())
    }

    pub fn export_answered(&mut self, attempt: Attempt, result: Result<Outcome, Failure>, now_ms: u64) {
        if let Some(export) = self.shard.as_mut().and_then(|shard| shard.export.as_mut()) {
            export.answered(attempt, result, now_ms);
        }
    }

    /// Returns whether there is an overlay to evaluate against.
    fn load_shard(
        &mut self,
        replica: &mut Replica,
        host: &mut Host,
        context: &LeaderContext,
    ) -> Result<bool, Fault> {
        let Some(mut overlay) = replica.overlay() else { return Ok(false) };
        if self.shard.is_none() {
            let mut shard = Shard::load(
                &mut overlay,
                context.topology.cluster,
                context.subscriptions.clone(),
                host.rng.fork(),
            )?;
            shard.plan_repair(self.group, &mut overlay, context.topology)?;
            self.shard = Some(shard);
        }
        let group = self.group;
        self.shard_mut().advance_repair(group, replica, context.topology)
    }

    fn shard_mut(&mut self) -> &mut Shard {
        self.shard.as_mut().expect("loaded before any work")
    }

    fn serve_transactions(
        &mut self,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        for _ in 0..STEPS_PER_TURN {
            while let Some((from, note)) = self.notes.pop_front() {
                self.read_note(from, note, replica, context)?;
            }
            self.tend_seat(replica, context)?;
            let is_due = self.coordinator.due_ms(replica).is_some_and(|due_ms| due_ms <= context.now_ms);
            if (is_due && self.coordinate(replica, context)?) || (!is_due && self.notes.is_empty()) {
                break;
            }
        }
        Ok(())
    }

    fn run_batch(
        &mut self,
        from: NodeId,
        batch: &Batch,
        replica: &mut Replica,
        context: &mut LeaderContext,
    ) -> Result<(), Fault> {
        if let [Operation::Walk(client_context, pattern)] = &batch.operations[..]
            && let Some(pin) = self.shard_mut().pins.0.remove(&client_context.caller(from))
        {
            walk::start(from, batch.ticket, client_context.db, pattern.clone(), pin, context);
            return Ok(());
        }
        // A client's read may store a script.
        let may_write = batch.receipt_slot.is_some() || batch.operations.iter().all(Operation::is_for_client);
        let refusal = write_refusal(|| batch.payload_bytes(), replica, context).filter(|_| may_write);
        let room_bytes = self.windows.room_bytes(from, batch);
        let evaluation = Evaluation { group: self.group, shard: self.shard_mut(), replica, context, refusal };
        if let Some(outcomes) = evaluation.run(from, batch, room_bytes)? {
            self.answer(from, batch.ticket, outcomes, replica.barrier(batch.witness));
        }
        Ok(())
    }

    fn answer(&mut self, to: NodeId, ticket: Ticket, outcomes: Vec<Outcome>, barrier: Barrier) {
        self.hold(barrier, to, NodeMessage::Answer(BatchAnswer::new(ticket, Some(outcomes))));
    }

    fn hold(&mut self, barrier: Barrier, to: NodeId, message: NodeMessage) {
        if let NodeMessage::Answer(answer) = &message {
            self.windows.note_made(to, answer);
        }
        self.held.push((barrier, to, message));
    }

    fn hold_events(&mut self, replica: &mut Replica) {
        let events = std::mem::take(&mut self.shard_mut().events);
        if !events.is_empty() {
            overlay_of(replica).note_cached_read();
            self.held_events.push_back((replica.barrier(None), events));
        }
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

pub fn refuse(to: NodeId, ticket: Ticket, outbox: &mut Outbox) {
    outbox.send(to, NodeMessage::Answer(BatchAnswer::new(ticket, None)));
}
