//! What a coordinator has its group do.

use bytes::Bytes;
use control::Leader;
use protocol::{
    Batch, Frontier, NodeId, Outcome, Term, Ticket, TransactionId, TxnBody, TxnMessage, TxnRequest, WriteSet,
};
use ring::GroupId;

use super::queues::Batches;
use crate::records::{BatchName, RowChanges};

/// The group carries these out in order. What they write must go into the log in that order too.
pub enum CoordinatorAction {
    Send(NodeId, TxnMessage),
    Store(RowChanges),
    /// Copies of scripts and functions, for [`crate::CodeCache`].
    CacheCode(Vec<(Bytes, Bytes)>),
    /// Apply the writes of a transaction that has no others, and call [`crate::Participant::release`].
    CommitAtHome(TransactionId, Box<WriteSet>),
    Conclude(Conclusion),
    /// Call [`crate::Coordinator::logged`] once all that is pending has been committed in this term.
    AwaitLog {
        id: TransactionId,
        record: Logged,
        is_urgent: bool,
    },
}

/// Which of a transaction's records is awaited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Logged {
    Staging,
    Decision,
}

/// The end of a transaction's batches.
pub struct Conclusion {
    pub batches: Vec<Concluded>,
    /// How far the participants had come.
    pub frontier: Frontier,
    /// If so, the home must keep the frontier, and a receipt for each batch.
    pub has_effects: bool,
    /// Whether the answers hold whatever becomes of the home's log. Otherwise they wait for all that is pending.
    pub is_certain: bool,
}

pub struct Concluded {
    pub name: BatchName,
    /// `None` if it was sent to an earlier leader. Its router sends it again, and finds the receipt.
    pub ticket: Option<Ticket>,
    pub outcomes: Vec<Outcome>,
}

pub(super) struct Output {
    pub home: GroupId,
    pub term: Term,
    pub actions: Vec<CoordinatorAction>,
}

impl Output {
    pub fn push(&mut self, action: CoordinatorAction) {
        self.actions.push(action);
    }

    pub fn request(&mut self, id: TransactionId, to: GroupId, leader: Leader, request: TxnRequest) {
        let body = TxnBody::ToParticipant(request);
        let message = TxnMessage { from: self.home, from_term: self.term, to, term: leader.term, id, body };
        self.push(CoordinatorAction::Send(leader.node, message));
    }

    /// Answers batches of which nothing ran.
    pub fn decline(&mut self, batches: &Batches, outcome: impl Fn(&protocol::Operation) -> Outcome) {
        let conclude = |(origin, batch): &(NodeId, Batch)| Concluded {
            name: BatchName::of(*origin, batch),
            ticket: Some(batch.ticket),
            outcomes: batch.operations.iter().map(&outcome).collect(),
        };
        let (batches, frontier) = (batches.iter().map(conclude).collect(), Frontier::default());
        self.push(CoordinatorAction::Conclude(Conclusion {
            batches,
            frontier,
            has_effects: false,
            is_certain: false,
        }));
    }
}
