//! Beginning and ending the transactions that a group is the home of.

use std::sync::Arc;

use protocol::{
    Batch, BatchAnswer, NodeId, NodeMessage, Term, TransactionId, TxnBody, TxnMessage, TxnRequest,
};
use replication::Fault;
use ring::GroupId;
use txn::{Concluded, Conclusion, CoordinatorAction, Setting, has_format_1_commit};

use super::TransactionTurn;
use crate::full_disk::write_refusal;
use crate::outgoing::{full_barrier, lazy_barrier};
use crate::overlay::overlay_of;
use crate::receipts::{Found, ReceiptSlot};

impl TransactionTurn<'_, '_> {
    /// Begins a transaction and takes a step with one, as far as there are any. Returns whether there were.
    pub(super) fn coordinate(&mut self) -> Result<bool, Fault> {
        let has_begun = !self.replica.is_saturated() && self.begin()?;
        let has_stepped = self.state.coordinator.step(self.context, self.context.now_ms)?;
        self.act_for_coordinator()?;
        Ok(has_begun || has_stepped)
    }

    pub(super) fn report_logged_records(&mut self) -> Result<(), Fault> {
        let Self { state, shard, replica, context, .. } = self;
        for (barrier, id, record) in
            state.awaited_records.extract_if(.., |(barrier, ..)| replica.has_passed(barrier))
        {
            state.coordinator.logged(id, record, &shard.frontier(barrier.index()), *context, context.now_ms);
        }
        self.act_for_coordinator()
    }

    pub(super) fn act_for_coordinator(&mut self) -> Result<(), Fault> {
        for action in self.state.coordinator.take_actions() {
            match action {
                CoordinatorAction::Send(to, message) => self.send(to, message),
                CoordinatorAction::Store(changes) => self.store(changes),
                CoordinatorAction::CacheCode(rows) => self
                    .shard
                    .code
                    .update(|code| rows.iter().for_each(|(key, value)| code.insert(key, value))),
                CoordinatorAction::CommitAtHome(id, writes) => {
                    self.shard.participant.release(id);
                    self.apply(*writes)?;
                }
                CoordinatorAction::Conclude(conclusion) => self.conclude(conclusion)?,
                CoordinatorAction::AwaitLog { id, record, is_urgent } => {
                    let barrier =
                        if is_urgent { full_barrier(self.replica) } else { lazy_barrier(self.replica) };
                    self.state.awaited_records.push((barrier, id, record));
                }
            }
        }
        Ok(())
    }

    /// Only a home that has no record of a transaction answers.
    pub(super) fn answer_inquiry(
        &mut self,
        node: NodeId,
        group: GroupId,
        term: Term,
        id: TransactionId,
    ) -> Result<(), Fault> {
        if self.state.coordinator.will_tell(id, group) {
            return Ok(());
        }
        let has_committed = has_format_1_commit(id, group, &mut overlay_of(self.replica))?;
        let barrier = full_barrier(self.replica);
        let decision = match has_committed {
            true => TxnRequest::Commit {
                units: vec![0],
                after: self.shard.frontier(barrier.index()),
                is_final: true,
            },
            false => TxnRequest::Abort,
        };
        let body = TxnBody::ToParticipant(decision);
        let message =
            TxnMessage { from: self.shard.group, from_term: self.state.term, to: group, term, id, body };
        self.outgoing.send(barrier, node, NodeMessage::Transaction(message));
        Ok(())
    }

    fn begin(&mut self) -> Result<bool, Fault> {
        let Self { state, outgoing, replica, context, .. } = self;
        let start = state.coordinator.next_start(context.now_ms, context.wall_us, |origin, batch| {
            let found = ReceiptSlot::of(origin, batch).look_up(&mut overlay_of(replica))?;
            let is_new = matches!(found, Found::Nothing);
            // A receipt does not say how far the other groups had come, but the home's frontier does.
            if let Found::Outcomes(outcomes) = found {
                outgoing.answer(full_barrier(replica), origin, batch.ticket, outcomes);
            }
            Ok::<_, Fault>(is_new)
        })?;
        let Some(start) = start else { return Ok(false) };
        let setting = self.setting(&start.batches);
        self.state.coordinator.begin(start, setting, self.context, self.context.now_ms);
        Ok(true)
    }

    fn setting(&mut self, batches: &[(NodeId, Batch)]) -> Setting {
        let Self { shard, outgoing, replica, context, .. } = self;
        let request_bytes = || batches.iter().map(|(_, batch)| batch.payload_bytes()).sum();
        // Only a group that owns arcs hears of the flushes that outdate its copies.
        let code =
            Some(shard.code.read(&mut overlay_of(replica))).filter(|_| !shard.ownership.arcs.is_empty());
        Setting {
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
        }
    }

    fn conclude(&mut self, conclusion: Conclusion) -> Result<(), Fault> {
        let Conclusion { batches, mut frontier, has_effects, is_certain } = conclusion;
        if has_effects {
            let mut overlay = overlay_of(self.replica);
            self.shard.save_after(&frontier, &mut overlay);
            for Concluded { name, outcomes, .. } in &batches {
                // A router that has the answer, or gave the batch up, may have used its slot again since.
                let slot = ReceiptSlot::named(*name);
                if matches!(slot.look_up(&mut overlay)?, Found::Nothing) {
                    slot.store(outcomes, &mut overlay, &mut self.shard.receipts);
                }
            }
        }
        let barrier = (!is_certain).then(|| full_barrier(self.replica));
        barrier.inspect(|barrier| frontier.merge(&self.shard.frontier(barrier.index())));
        let seen = Some(Arc::new(frontier));
        for Concluded { name, ticket, outcomes } in batches {
            let Some(ticket) = ticket else { continue };
            let answer = BatchAnswer { seen: seen.clone(), ..BatchAnswer::new(ticket, Some(outcomes)) };
            match barrier {
                Some(barrier) => self.outgoing.send(barrier, name.origin, NodeMessage::Answer(answer)),
                None => self.outgoing.send_committed(name.origin, answer, self.context.outbox),
            }
        }
        Ok(())
    }
}
