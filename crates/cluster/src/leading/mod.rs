//! Serving a group that this node leads, for one term.

mod evaluate;
mod expiry;
mod export;
mod import;
mod receipts;
mod shard;
mod view;
mod walk;

use std::collections::{BTreeMap, VecDeque};

use replication::{Barrier, Fault, Host, NodeId, Replica};
use ring::GroupId;

use self::evaluate::Evaluation;
use self::shard::Shard;
pub(crate) use self::shard::{Holdings, founding_rows};
pub(crate) use self::walk::WalkDone;
use crate::Config;
use crate::control::Controller;
use crate::mail::{Letter, Mail};
use crate::operation::{Attempt, Batch, BatchAnswer, Operation, Outcome, Seen, Ticket};
use crate::peers::Peers;
use crate::router::{Failure, Router};
use crate::topology::{CONTROL_GROUP, Topology};

/// A node must be up for this many election timeouts before leadership is handed to it unasked.
const SETTLING_TIMEOUTS: u64 = 4;

/// The rest of the node, as a leader sees it.
pub(crate) struct Scene<'a> {
    pub config: &'a Config,
    pub topology: &'a Topology,
    pub peers: &'a Peers,
    pub router: &'a mut Router,
    pub mail: &'a mut Mail,
    pub now_ms: u64,
    pub wall_ms: u64,
    /// When this node last evaluated a client's command, for any group.
    pub busy_ms: &'a mut u64,
}

/// An answer that waits for its barrier.
struct Held {
    barrier: Barrier,
    to: NodeId,
    answer: BatchAnswer,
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
    held: Vec<Held>,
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
            held: Vec::new(),
        }
    }

    pub fn enqueue(&mut self, from: NodeId, batch: Batch) {
        let order = (batch.ticket.incarnation, batch.ticket.sequence);
        let last_seen = self.last_seen.entry(from).or_default();
        // What was overtaken came over an old link, and its sender has sent it again or given it up.
        if order > *last_seen {
            *last_seen = order;
            let queue = if batch.receipt_slot.is_some() { &mut self.writes } else { &mut self.reads };
            queue.push_back((from, batch));
        }
    }

    /// Ends the term. Batches that did not run are refused. Those that did are left to their receipts.
    pub fn abdicate(self, mail: &mut Mail) {
        for (from, batch) in self.reads.into_iter().chain(self.writes) {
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
        let can_run = !self.reads.is_empty() || (!self.writes.is_empty() && !replica.is_saturated());
        if can_run { Some(0) } else { self.shard.as_ref()?.export.as_ref()?.due_ms(replica) }
    }

    /// Evaluates the batches that wait.
    pub fn serve(&mut self, replica: &mut Replica, host: &mut Host, scene: &mut Scene) -> Result<(), Fault> {
        if !scene.peers.is_fit(scene.mail.me) {
            replica.hand_over(host, |node| scene.peers.is_fit(node));
        }
        while self.load_shard(replica)? {
            let next =
                self.reads.pop_front().or_else(|| self.writes.pop_front_if(|_| !replica.is_saturated()));
            let Some((from, batch)) = next else { break };
            self.run_batch(from, &batch, replica, host, scene)?;
        }
        match self.shard.as_mut().filter(|_| replica.offers_draft()) {
            Some(shard) => shard.advance_export(self.group, replica, scene),
            None => Ok(()),
        }
    }

    /// Sends the answers that are safe now.
    pub fn release(&mut self, replica: &Replica, mail: &mut Mail) {
        let move_id = self.shard.as_ref().map_or(0, |shard| shard.ownership.last_move());
        let seen = Seen { index: replica.applied_index(), move_id };
        for held in self.held.extract_if(.., |held| replica.has_passed(&held.barrier)) {
            mail.send(held.to, Letter::Answer(BatchAnswer { seen, ..held.answer }));
        }
    }

    pub fn tick(&mut self, replica: &mut Replica, host: &mut Host, scene: &mut Scene) -> Result<(), Fault> {
        self.grant_wish(replica, host, scene);
        if !self.load_shard(replica)? || replica.is_saturated() || full_disk(replica, scene).is_some() {
            return Ok(());
        }
        let shard = self.shard.as_mut().expect("just loaded");
        let mut draft = replica.draft().expect("just checked");
        if self.group == CONTROL_GROUP {
            self.controller.tend(&mut draft, scene)?;
        } else {
            shard.reclaim_expired(&mut draft, &mut host.rng, scene.wall_ms)?;
            shard.save_counts(&mut draft);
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
    fn load_shard(&mut self, replica: &mut Replica) -> Result<bool, Fault> {
        let Some(mut draft) = replica.draft() else { return Ok(false) };
        if self.shard.is_none() {
            self.shard = Some(Shard::load(&mut draft)?);
        }
        Ok(true)
    }

    fn run_batch(
        &mut self,
        from: NodeId,
        batch: &Batch,
        replica: &mut Replica,
        host: &mut Host,
        scene: &mut Scene,
    ) -> Result<(), Fault> {
        if let [Operation::Walk(dialect, frame)] = &batch.operations[..] {
            walk::start(from, batch.ticket, *dialect, frame.clone(), replica, scene);
            return Ok(());
        }
        let full_disk = batch.receipt_slot.and_then(|_| full_disk(replica, scene));
        let shard = self.shard.as_mut().expect("loaded with the draft");
        let evaluation =
            Evaluation { group: self.group, shard, replica, rng: &mut host.rng, scene, full_disk };
        if let Some(outcomes) = evaluation.run(from, batch)? {
            self.hold(from, batch.ticket, outcomes, replica.barrier(batch.witness));
        }
        Ok(())
    }

    fn hold(&mut self, to: NodeId, ticket: Ticket, outcomes: Vec<Outcome>, barrier: Barrier) {
        self.held.push(Held {
            barrier,
            to,
            answer: BatchAnswer { ticket, outcomes: Some(outcomes), seen: Seen::default() },
        });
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
    mail.send(to, Letter::Answer(BatchAnswer { ticket, outcomes: None, seen: Seen::default() }));
}

/// A node whose full disk keeps this group from writing.
fn full_disk(replica: &Replica, scene: &Scene) -> Option<NodeId> {
    let (members, peers) = (replica.members(), scene.peers);
    let full = [scene.mail.me]
        .into_iter()
        .chain(members.all().map(|id| id.node()))
        .find(|&node| peers.is_disk_full(node))?;
    let writable = full != scene.mail.me
        && members.has_quorum(|id| peers.is_alive(id.node()) && !peers.is_disk_full(id.node()));
    (!writable).then_some(full)
}
