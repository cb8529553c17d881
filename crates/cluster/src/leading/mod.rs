//! Serving a group that this node leads, for one term.

mod blocks;
mod code;
mod evaluate;
mod expiry;
mod export;
mod import;
mod lines;
mod pins;
mod receipts;
mod repair;
mod room;
mod shard;
mod transactions;
mod view;
mod walk;
mod watches;
mod windows;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use commands::Event;
use commands::rows::KeyId;
use replication::{Barrier, Fault, Host, NodeId, Replica};
use ring::GroupId;

use self::evaluate::{Evaluation, draft_of};
use self::room::{Allowance, full_disk, only_free_room, takes_share, write_refusal};
use self::shard::Shard;
pub(crate) use self::shard::{Custody, Holdings, founding_of};
use self::transactions::Coordinator;
pub(crate) use self::transactions::{Note, TransactionId};
pub(crate) use self::walk::WalkDone;
use self::windows::Windows;
use crate::Config;
use crate::audience::SharedAudience;
use crate::control::Controller;
use crate::mail::{Letter, Mail};
use crate::operation::{Attempt, Batch, BatchAnswer, Caller, Lane, Operation, Outcome, Ticket, Wait};
use crate::peers::Peers;
use crate::router::{Failure, Router};
use crate::timekeeper::Timekeeper;
use crate::topology::{CONTROL_GROUP, Topology};

/// After this many steps of its transactions, a leader gives the loop a turn.
const STEPS_PER_TURN: usize = 256;
/// And after this many batches that read, and as many that write.
const BATCHES_PER_TURN: usize = 16;

/// A node must be up for this many election timeouts before leadership is handed to it unasked.
const SETTLING_TIMEOUTS: u64 = 4;

/// The rest of the node, as a leader sees it.
pub(crate) struct Scene<'a> {
    pub config: &'a Config,
    pub topology: &'a Topology,
    pub peers: &'a Peers,
    pub audience: &'a SharedAudience,
    pub router: &'a mut Router,
    pub mail: &'a mut Mail,
    pub now_ms: u64,
    pub wall_ms: u64,
    pub wall_us: u64,
    pub timekeeper: &'a Timekeeper,
    /// When this node last evaluated a client's command, for any group.
    pub busy_ms: &'a mut u64,
}

pub(crate) struct Leading {
    group: GroupId,
    pub term: u64,
    /// Loaded once the replica offers a draft.
    shard: Option<Shard>,
    controller: Controller,
    /// The incarnation and sequence number of the last batch from each node.
    last_seen: BTreeMap<NodeId, (u64, u64)>,
    reads: VecDeque<(NodeId, Batch)>,
    writes: VecDeque<(NodeId, Batch)>,
    notes: VecDeque<(NodeId, Note)>,
    coordinator: Coordinator,
    /// Letters that wait for a barrier.
    held: Vec<(Barrier, NodeId, Letter)>,
    held_events: VecDeque<(Barrier, Vec<Event>)>,
    windows: Windows,
    allowance: Allowance,
    expiry: expiry::Schedule,
    lingers_until_ms: Option<u64>,
}

impl Leading {
    pub fn new(group: GroupId, term: u64) -> Self {
        Self {
            group,
            term,
            shard: None,
            controller: Controller::default(),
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
                (Lane::Narrow, None) => self.reads.push_back((from, batch)),
                (Lane::Narrow, Some(_)) => self.writes.push_back((from, batch)),
                (Lane::Wide | Lane::Long, _) => self.coordinator.enqueue(from, batch),
            }
        }
    }

    pub fn enqueue_note(&mut self, from: NodeId, note: Note) {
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
    pub fn abdicate(self, mail: &mut Mail) {
        for (from, batch) in self.reads.into_iter().chain(self.writes).chain(self.coordinator.into_unrun()) {
            refuse(from, batch.ticket, mail);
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
        if !replica.offers_draft() {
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
    pub fn serve(&mut self, replica: &mut Replica, host: &mut Host, scene: &mut Scene) -> Result<(), Fault> {
        if !scene.peers.is_fit(scene.mail.me) {
            replica.hand_over(host, |node| scene.peers.is_fit(node));
        }
        if !self.load_shard(replica, host, scene)? {
            replica.linger(false);
            return Ok(());
        }
        // Transactions come first, because one that ends frees locks.
        self.serve_transactions(replica, scene)?;
        for _ in 0..BATCHES_PER_TURN {
            let Some((from, batch)) = self.reads.pop_front() else { break };
            self.run_batch(from, &batch, replica, scene)?;
        }
        for _ in 0..BATCHES_PER_TURN {
            let Some((from, batch)) = self.writes.pop_front_if(|_| !replica.is_saturated()) else { break };
            self.run_batch(from, &batch, replica, scene)?;
        }
        self.tend_expiry(replica, scene)?;
        let group = self.group;
        self.hold_events(replica);
        self.lingers_until_ms =
            self.shard_mut().seat.prepare_expected_ms().filter(|&at_ms| scene.now_ms < at_ms);
        replica.linger(self.lingers_until_ms.is_some());
        let shard = self.shard_mut();
        shard.lines.wake(scene.mail, scene.now_ms);
        shard.advance_export(group, replica, scene)
    }

    /// Sends what is safe to tell now.
    pub fn release(&mut self, replica: &Replica, mail: &mut Mail) {
        let Some(shard) = &self.shard else { return };
        while let Some((_, events)) =
            self.held_events.pop_front_if(|(barrier, _)| replica.has_passed(barrier))
        {
            events.into_iter().for_each(|event| shard.audience.borrow_mut().distribute(event));
        }
        let mut seen = None;
        for (_, to, mut letter) in self.held.extract_if(.., |(barrier, ..)| replica.has_passed(barrier)) {
            if let Letter::Answer(answer) = &mut letter {
                let frontier = || Arc::new(shard.frontier(self.group, replica.applied_index()));
                answer.seen.get_or_insert_with(|| seen.get_or_insert_with(frontier).clone());
                self.windows.note_sent(to, answer);
            }
            mail.send(to, letter);
        }
    }

    pub fn tick(&mut self, replica: &mut Replica, host: &mut Host, scene: &mut Scene) -> Result<(), Fault> {
        self.grant_wish(replica, host, scene);
        self.coordinator.check_parties(scene);
        if !self.load_shard(replica, host, scene)? {
            return Ok(());
        }
        self.check_on_holder(scene);
        self.shard_mut().pins.expire(scene.now_ms);
        self.shard_mut().lines.tick(scene.now_ms);
        if replica.is_saturated() {
            return Ok(());
        }
        if self.group == CONTROL_GROUP {
            self.controller.tend(&mut draft_of(replica), scene)?;
        }
        if self.allowance.is_left(replica, scene) {
            let mut draft = draft_of(replica);
            self.shard_mut().receipts.collect(&mut draft, scene)?;
            self.allowance.spend(draft.written_bytes());
        }
        replica.forget_reads();
        Ok(())
    }

    pub fn export_answered(&mut self, attempt: Attempt, result: Result<Outcome, Failure>, now_ms: u64) {
        if let Some(export) = self.shard.as_mut().and_then(|shard| shard.export.as_mut()) {
            export.answered(attempt, result, now_ms);
        }
    }

    /// Returns whether there is a draft to evaluate against.
    fn load_shard(&mut self, replica: &mut Replica, host: &mut Host, scene: &Scene) -> Result<bool, Fault> {
        let Some(mut draft) = replica.draft() else { return Ok(false) };
        if self.shard.is_none() {
            let mut shard =
                Shard::load(&mut draft, scene.topology.cluster, scene.audience.clone(), host.rng.fork())?;
            shard.plan_repair(self.group, &mut draft, scene.topology)?;
            self.shard = Some(shard);
        }
        let group = self.group;
        self.shard_mut().advance_repair(group, replica, scene.topology)
    }

    fn shard_mut(&mut self) -> &mut Shard {
        self.shard.as_mut().expect("loaded before any work")
    }

    fn serve_transactions(&mut self, replica: &mut Replica, scene: &mut Scene) -> Result<(), Fault> {
        for _ in 0..STEPS_PER_TURN {
            while let Some((from, note)) = self.notes.pop_front() {
                self.read_note(from, note, replica, scene)?;
            }
            self.tend_seat(replica, scene)?;
            let is_due = self.coordinator.due_ms(replica).is_some_and(|due_ms| due_ms <= scene.now_ms);
            if (is_due && self.coordinate(replica, scene)?) || (!is_due && self.notes.is_empty()) {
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
        scene: &mut Scene,
    ) -> Result<(), Fault> {
        if let [Operation::Walk(dialect, pattern)] = &batch.operations[..]
            && let Some(pin) = self.shard_mut().pins.0.remove(&dialect.caller(from))
        {
            walk::start(from, batch.ticket, dialect.db, pattern.clone(), pin, scene);
            return Ok(());
        }
        // A client's read may store a script.
        let may_write = batch.receipt_slot.is_some() || batch.operations.iter().all(Operation::is_for_client);
        let refusal = write_refusal(|| batch.payload_bytes(), replica, scene).filter(|_| may_write);
        let room_bytes = self.windows.room_bytes(from, batch);
        let evaluation = Evaluation { group: self.group, shard: self.shard_mut(), replica, scene, refusal };
        if let Some(outcomes) = evaluation.run(from, batch, room_bytes)? {
            self.answer(from, batch.ticket, outcomes, replica.barrier(batch.witness));
        }
        Ok(())
    }

    fn answer(&mut self, to: NodeId, ticket: Ticket, outcomes: Vec<Outcome>, barrier: Barrier) {
        self.hold(barrier, to, Letter::Answer(BatchAnswer::new(ticket, Some(outcomes))));
    }

    fn hold(&mut self, barrier: Barrier, to: NodeId, letter: Letter) {
        if let Letter::Answer(answer) = &letter {
            self.windows.note_made(to, answer);
        }
        self.held.push((barrier, to, letter));
    }

    fn hold_events(&mut self, replica: &mut Replica) {
        let events = std::mem::take(&mut self.shard_mut().events);
        if !events.is_empty() {
            draft_of(replica).note_cached_read();
            self.held_events.push_back((replica.barrier(None), events));
        }
    }

    fn grant_wish(&self, replica: &mut Replica, host: &Host, scene: &Scene) {
        let Some(wish) = scene.topology.groups.get(&self.group).and_then(|plan| plan.wish.as_ref()) else {
            return;
        };
        let settling_ms = SETTLING_TIMEOUTS * host.election_timeout_ms();
        let ready =
            wish.pending.is_some() || scene.peers.steady_for_ms(wish.node, scene.now_ms) > settling_ms;
        if ready && scene.peers.is_fit(wish.node) {
            replica.hand_over(host, |node| node == wish.node);
        }
    }
}

pub(crate) fn refuse(to: NodeId, ticket: Ticket, mail: &mut Mail) {
    mail.send(to, Letter::Answer(BatchAnswer::new(ticket, None)));
}
