//! Carrying out what a group's coordinator and participant decide. The crate `txn` has the protocol.

mod coordinating;
mod participating;
mod parts;
mod reading;

use std::collections::VecDeque;

use protocol::{Caller, NodeId, NodeMessage, Term, TransactionId, TxnBody, TxnMessage, WriteSet};
use replication::{Barrier, Fault, Replica};
use ring::GroupId;
use txn::{Coordinator, Logged, ReplyTo};

use self::reading::LockedRead;
use crate::context::LeaderContext;
use crate::outgoing::Outgoing;
use crate::overlay::overlay_of;
use crate::shard::Shard;
use crate::view::OverlayView;

/// After this many steps, the event loop gets a turn.
const STEPS_PER_TURN: usize = 256;
/// How long writes that no client waits for stay in the open entry, to share a sync with the next that one does.
const LINGER_MS: u64 = 3;

/// What a leader keeps for transactions, besides the participant, which is loaded with its [`Shard`].
pub(crate) struct Transactions {
    term: Term,
    pub coordinator: Coordinator,
    inbox: VecDeque<(NodeId, TxnMessage)>,
    awaited_records: Vec<(Barrier, TransactionId, Logged)>,
    /// A snapshot is of applied rows, so it waits until all that was pending is applied.
    pending_pins: Vec<(Barrier, ReplyTo, Caller)>,
    /// Those that have stopped halfway.
    reads: Vec<LockedRead>,
    lingers_until_ms: Option<u64>,
}

impl Transactions {
    pub fn new(group: GroupId, term: Term) -> Self {
        let (inbox, awaited_records, pending_pins, reads, lingers_until_ms) = Default::default();
        Self {
            term,
            coordinator: Coordinator::new(group, term),
            inbox,
            awaited_records,
            pending_pins,
            reads,
            lingers_until_ms,
        }
    }

    pub fn enqueue(&mut self, from: NodeId, message: TxnMessage) {
        self.inbox.push_back((from, message));
    }

    pub fn due_ms(&self, shard: Option<&Shard>, replica: &Replica) -> Option<u64> {
        let has_work = !self.inbox.is_empty()
            || self.reads.iter().any(|read| read.is_due(replica))
            || self.awaited_records.iter().any(|(barrier, ..)| replica.has_passed(barrier))
            || self.pending_pins.iter().any(|(barrier, ..)| replica.has_passed(barrier));
        let waiters_ms = shard.and_then(|shard| shard.participant.due_ms());
        let due = [
            has_work.then_some(0),
            waiters_ms,
            self.coordinator.due_ms(!replica.is_saturated()),
            self.lingers_until_ms,
        ];
        due.into_iter().flatten().min()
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
        let now_ms = self.context.now_ms;
        if self.state.due_ms(Some(self.shard), self.replica).is_some_and(|due_ms| due_ms <= now_ms) {
            self.state.coordinator.begin_turn();
            self.report_logged_records()?;
            self.take_pins();
            self.resume_reads()?;
            for _ in 0..STEPS_PER_TURN {
                while let Some((from, message)) = self.state.inbox.pop_front() {
                    self.receive(from, message)?;
                }
                let has_granted = self
                    .participate(|participant, conditions| participant.review_waiters(conditions, now_ms))?;
                if !(has_granted | self.coordinate()?) && self.state.inbox.is_empty() {
                    break;
                }
            }
            self.state.lingers_until_ms.take_if(|until_ms| *until_ms <= now_ms);
        }
        self.replica.linger(self.state.lingers_until_ms.is_some());
        Ok(())
    }

    pub fn tick(&mut self) -> Result<(), Fault> {
        let now_ms = self.context.now_ms;
        self.state.coordinator.tick(self.context, now_ms);
        self.act_for_coordinator()?;
        self.participate(|participant, conditions| participant.tick(conditions, now_ms))
    }

    fn receive(&mut self, node: NodeId, message: TxnMessage) -> Result<(), Fault> {
        let (TxnMessage { from, from_term, id, body, .. }, now_ms) = (message, self.context.now_ms);
        match body {
            TxnBody::ToParticipant(request) => self.participate(|participant, conditions| {
                participant.receive(ReplyTo { node, term: from_term, id }, request, conditions, now_ms)
            }),
            TxnBody::ToCoordinator(reply) => {
                self.state.coordinator.receive(from, id, reply, self.context, now_ms);
                self.act_for_coordinator()
            }
            TxnBody::Inquire => self.answer_inquiry(node, from, from_term, id),
        }
    }

    /// A message to this very leader skips the outbox, so that its own rows cost a transaction no turn.
    fn send(&mut self, to: NodeId, message: TxnMessage) {
        if (message.to, message.term) == (self.shard.group, self.state.term) {
            self.state.enqueue(to, message);
        } else {
            self.context.outbox.send(to, NodeMessage::Transaction(message));
        }
    }

    fn store(&mut self, changes: txn::RowChanges) {
        self.state.lingers_until_ms.get_or_insert(self.context.now_ms + LINGER_MS);
        crate::overlay::store(changes, &mut overlay_of(self.replica));
    }

    fn apply(&mut self, writes: WriteSet) -> storage::Result<()> {
        let mut overlay = overlay_of(self.replica);
        let mut view = OverlayView::new(&mut overlay, self.shard, self.context.wall_ms);
        execution::apply_write_set(writes, &mut view);
        view.finish()
    }
}
