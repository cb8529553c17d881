//! Carrying out what a group's coordinator and participant decide. The crate `txn` has the protocol.

mod coordinating;
mod participating;

use std::collections::VecDeque;

use protocol::{Caller, NodeId, NodeMessage, Term, TxnBody, TxnMessage, WriteSet};
use replication::{Barrier, Fault, Replica};
use ring::GroupId;
use txn::{Coordinator, Progress, ReplyTo};

use crate::context::LeaderContext;
use crate::outgoing::Outgoing;
use crate::overlay::overlay_of;
use crate::shard::Shard;
use crate::view::OverlayView;

/// After this many steps, the event loop gets a turn.
const STEPS_PER_TURN: usize = 256;

/// What a leader keeps for transactions, besides the participant, which is loaded with its [`Shard`].
pub(crate) struct Transactions {
    term: Term,
    pub coordinator: Coordinator,
    inbox: VecDeque<(NodeId, TxnMessage)>,
    /// A snapshot is of applied rows, so it waits until all that was pending is applied.
    pending_pin: Option<(Barrier, ReplyTo, Caller)>,
}

impl Transactions {
    pub fn new(group: GroupId, term: Term) -> Self {
        Self { term, coordinator: Coordinator::new(group, term), inbox: VecDeque::new(), pending_pin: None }
    }

    pub fn enqueue(&mut self, from: NodeId, message: TxnMessage) {
        self.inbox.push_back((from, message));
    }

    pub fn due_ms(&self, shard: Option<&Shard>, replica: &Replica) -> Option<u64> {
        let has_work = !self.inbox.is_empty()
            || shard.is_some_and(|shard| shard.locks().can_grant())
            || self.pending_pin.as_ref().is_some_and(|(barrier, ..)| replica.has_passed(barrier));
        if has_work { Some(0) } else { self.coordinator.due_ms(!replica.is_saturated()) }
    }
}

/// One turn's work on transactions.
pub(crate) struct TransactionTurn<'a, 'b> {
    pub state: &'a mut Transactions,
    pub shard: &'a mut Shard,
    pub outgoing: &'a mut Outgoing,
    pub replica: &'a mut Replica,
    pub context: &'a mut LeaderContext<'b>,
}

impl TransactionTurn<'_, '_> {
    pub fn run(&mut self) -> Result<(), Fault> {
        let (peers, now_ms) = (self.context.peers, self.context.now_ms);
        for _ in 0..STEPS_PER_TURN {
            while let Some((from, message)) = self.state.inbox.pop_front() {
                self.receive(from, message)?;
            }
            self.participate(|participant, conditions| {
                participant.review_waiters(conditions, peers, now_ms)
            })?;
            self.take_pin();
            let due_ms = self.state.coordinator.due_ms(!self.replica.is_saturated());
            let goes_on = match due_ms.is_some_and(|due_ms| due_ms <= now_ms) {
                true => self.coordinate()? != Progress::Paused,
                false => !self.state.inbox.is_empty(),
            };
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    pub fn tick(&mut self) -> Result<(), Fault> {
        let (peers, now_ms) = (self.context.peers, self.context.now_ms);
        self.participate(|participant, _| participant.tick(peers, now_ms))
    }

    fn receive(&mut self, node: NodeId, message: TxnMessage) -> Result<(), Fault> {
        let (TxnMessage { from, id, body, .. }, now_ms) = (message, self.context.now_ms);
        match body {
            TxnBody::ToParticipant(request) => self.participate(|participant, conditions| {
                participant.receive(ReplyTo { node, id }, request, conditions, now_ms)
            })?,
            TxnBody::ToCoordinator(reply) => self.state.coordinator.receive(from, id, reply),
            TxnBody::Inquire => self.answer_inquiry(node, from, id)?,
        }
        Ok(())
    }

    /// A message to this very leader skips the outbox, so that its own rows cost a transaction no turn.
    fn send(&mut self, to: NodeId, message: TxnMessage) {
        if (message.to, message.term) == (self.shard.group, self.state.term) {
            self.state.enqueue(to, message);
        } else {
            self.context.outbox.send(to, NodeMessage::Transaction(message));
        }
    }

    fn apply(&mut self, writes: WriteSet) -> storage::Result<()> {
        let mut overlay = overlay_of(self.replica);
        let mut view = OverlayView::new(&mut overlay, self.shard, self.context.wall_ms);
        execution::apply_write_set(writes, &mut view);
        view.finish()
    }
}
