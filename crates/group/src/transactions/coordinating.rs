//! Beginning and committing the transactions that a group is the home of.

use std::sync::Arc;

use control::Leader;
use protocol::{BatchAnswer, NodeId, NodeMessage, TransactionId, TxnBody, TxnMessage, TxnRequest};
use replication::{Barrier, Fault, read_record};
use ring::GroupId;
use storage::record_bytes;
use txn::{Commit, CoordinatorAction, Progress, Setting, commit_record_row};

use super::TransactionTurn;
use crate::full_disk::write_refusal;
use crate::outgoing::full_barrier;
use crate::overlay::overlay_of;
use crate::receipts::{Found, ReceiptSlot};

impl TransactionTurn<'_, '_> {
    /// Takes one step of the coordinator, and carries out what comes of it.
    pub(super) fn coordinate(&mut self) -> Result<Progress, Fault> {
        if self.state.coordinator.running().is_none() {
            return self.begin().map(|()| Progress::Stepped);
        }
        let progress = self.state.coordinator.step(self.context.peers, self.context.now_ms)?;
        if progress == Progress::Prepared {
            match self.can_commit()? {
                true => self.commit()?,
                false => self.state.coordinator.restart(self.context.now_ms),
            }
        }
        for action in self.state.coordinator.take_actions() {
            match action {
                CoordinatorAction::Send(to, message) => self.send(to, message),
                CoordinatorAction::Refuse(to, ticket, outcomes) => {
                    self.outgoing.answer(full_barrier(self.replica), to, ticket, outcomes)
                }
            }
        }
        Ok(progress)
    }

    fn begin(&mut self) -> Result<(), Fault> {
        let Self { state, shard, outgoing, replica, context } = self;
        let batches = state.coordinator.next_batches(context.now_ms, |origin, batch| {
            let found = ReceiptSlot::of(origin, batch).look_up(&mut overlay_of(replica))?;
            let is_new = matches!(found, Found::Nothing);
            // A receipt does not say how far the other groups had come, but the home's frontier does.
            if let Found::Outcomes(outcomes) = found {
                outgoing.answer(full_barrier(replica), origin, batch.ticket, outcomes);
            }
            Ok::<_, Fault>(is_new)
        })?;
        if batches.is_empty() {
            return Ok(());
        }
        let request_bytes = || batches.iter().map(|(_, batch)| batch.payload_bytes()).sum();
        // Only a group that owns arcs hears of the flushes that outdate its copies.
        let code =
            Some(shard.code.read(&mut overlay_of(replica))).filter(|_| !shard.ownership.arcs.is_empty());
        let setting = Setting {
            ring: context.topology.ring.clone(),
            users: context.topology.users.clone(),
            cluster_version: context.topology.cluster_version,
            code: code.cloned().unwrap_or_default(),
            subscriptions: context.subscriptions.clone(),
            now_us: context.wall_us,
            doubt_ms: context.timekeeper.doubt_ms(),
            seed: shard.rng.u64(..),
            write_refusal: write_refusal(request_bytes, replica, context),
            rooms: batches
                .iter()
                .map(|(origin, batch)| (*origin, outgoing.room_bytes(*origin, batch)))
                .collect(),
        };
        state.coordinator.begin(batches, setting);
        Ok(())
    }

    /// The home's own vote.
    fn can_commit(&mut self) -> Result<bool, Fault> {
        let coordinator = &self.state.coordinator;
        let (id, batches) = coordinator.running().expect("it is prepared");
        for (origin, batch) in batches {
            // A router that gave a batch up may have used its slot again since.
            if !matches!(
                ReceiptSlot::of(*origin, batch).look_up(&mut overlay_of(self.replica))?,
                Found::Nothing
            ) {
                return Ok(false);
            }
        }
        Ok(!coordinator.involves(self.shard.group) || self.shard.locks().is_held_by(id))
    }

    /// The transaction has committed once this entry has.
    fn commit(&mut self) -> Result<(), Fault> {
        let Commit { id, batches, own_writes, prepared, mut frontier, fetched_code } =
            self.state.coordinator.commit();
        let has_effects = own_writes.is_durable() || !prepared.is_empty();
        self.shard.participant.release_at_home(id);
        self.shard.code.update(|code| fetched_code.iter().for_each(|(key, value)| code.insert(key, value)));
        self.apply(own_writes)?;
        if has_effects {
            let mut overlay = overlay_of(self.replica);
            self.shard.save_after(&frontier, &mut overlay);
            prepared.iter().for_each(|&(group, _)| overlay.put(commit_record_row(group), record_bytes(&id)));
            for (origin, batch, outcomes) in &batches {
                ReceiptSlot::of(*origin, batch).store(outcomes, &mut overlay, &mut self.shard.receipts);
            }
        }
        let barrier = full_barrier(self.replica);
        frontier.merge(&self.shard.frontier(barrier.index()));
        for (group, leader) in prepared {
            self.tell_decision(barrier, id, group, leader, TxnRequest::Commit(frontier.clone()));
        }
        let seen = Some(Arc::new(frontier));
        for (origin, batch, outcomes) in batches {
            let answer = BatchAnswer { seen: seen.clone(), ..BatchAnswer::new(batch.ticket, Some(outcomes)) };
            self.outgoing.send(barrier, origin, NodeMessage::Answer(answer));
        }
        Ok(())
    }

    pub(super) fn answer_inquiry(
        &mut self,
        node: NodeId,
        group: GroupId,
        id: TransactionId,
    ) -> Result<(), Fault> {
        let leader = self.context.peers.leader(group).filter(|leader| leader.node == node);
        let Some(leader) = leader.filter(|_| !self.state.coordinator.is_undecided(id)) else { return Ok(()) };
        let has_committed =
            read_record(&mut overlay_of(self.replica), &commit_record_row(group))? == Some(id);
        let barrier = full_barrier(self.replica);
        let decision = match has_committed {
            true => TxnRequest::Commit(self.shard.frontier(barrier.index())),
            false => TxnRequest::Abort,
        };
        self.tell_decision(barrier, id, group, leader, decision);
        Ok(())
    }

    fn tell_decision(
        &mut self,
        barrier: Barrier,
        id: TransactionId,
        to: GroupId,
        leader: Leader,
        decision: TxnRequest,
    ) {
        let message = TxnMessage {
            from: self.shard.group,
            to,
            term: leader.term,
            id,
            body: TxnBody::ToParticipant(decision),
        };
        self.outgoing.send(barrier, leader.node, NodeMessage::Transaction(message));
    }
}
