//! Operations on their way from a router to a group's leader, and their outcomes on the way back.

use std::sync::Arc;

use ids::ReplicaId;
use ring::GroupId;
use serde::{Deserialize, Serialize};

use crate::{Frontier, Operation, Outcome, Term};

/// How a leader runs a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Lane {
    /// At once, on its own overlay.
    #[default]
    SingleGroup,
    /// The same, once the reads from the disk have ended that were under way when it came.
    Cold,
    /// Each [`crate::op::Split`] by itself, unless it meets a lock.
    Optimistic,
    /// All [`crate::op::Split`]s that wait there in order, as one transaction that waits for its locks.
    Ordered,
    /// In a transaction with other batches, on rows that it fetches.
    MultiGroup,
    /// The same, and it waits for the locks of long work.
    Patient,
    /// As one operation, in a transaction of its own.
    Exclusive,
}

/// Names one sending of one batch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub group: GroupId,
    /// The leader's term. In any other the batch is refused.
    pub term: Term,
    pub incarnation: u64,
    /// The same each time that the batch is sent.
    pub number: u64,
    /// Rises with everything that the router sends, so that a leader can drop what was overtaken.
    pub sequence: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Batch {
    pub ticket: Ticket,
    pub lane: Lane,
    /// Where its receipt goes. A batch that only reads needs none, and may run more than once.
    pub receipt_slot: Option<u8>,
    /// The sender's replica, if that knew no later term when the batch left.
    pub witness: Option<ReplicaId>,
    /// The sender has room for replies until the leader has made this many bytes of them for it in this term.
    pub window_end: u64,
    pub operations: Arc<Vec<Operation>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchAnswer {
    pub ticket: Ticket,
    /// One per operation. `None` if the term is over, and this sending did not and will not run.
    pub outcomes: Option<Vec<Outcome>>,
    /// The log indexes that the outcomes depend on.
    pub seen: Option<Arc<Frontier>>,
    /// The bytes of replies that the leader has sent to this node in this term, these included.
    pub window_start: u64,
}

impl BatchAnswer {
    pub fn new(ticket: Ticket, outcomes: Option<Vec<Outcome>>) -> Self {
        Self { ticket, outcomes, seen: None, window_start: 0 }
    }

    pub fn reply_bytes(&self) -> u64 {
        self.outcomes.iter().flatten().map(Outcome::reply_bytes).sum::<usize>() as u64
    }
}

impl Batch {
    pub fn payload_bytes(&self) -> usize {
        self.operations.iter().map(Operation::payload_bytes).sum()
    }

    /// Whether a later batch from the same router shows that nobody waits for this one.
    pub fn is_superseded_by(&self, later: &Self) -> bool {
        self.ticket.incarnation < later.ticket.incarnation
            || self.ticket.number == later.ticket.number
            || (self.receipt_slot.is_some() && self.receipt_slot == later.receipt_slot)
    }
}
