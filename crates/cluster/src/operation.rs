//! What a router asks of a group's leader, and what it gets back.

use std::sync::Arc;

use bytes::Bytes;
use commands::{Counts, DATABASES};
use replication::ReplicaId;
use resp::Protocol;
use ring::{Arcs, GroupId};
use serde::{Deserialize, Serialize};

use crate::{Accepted, Change, Refusal};

/// The part of a connection's state that a command depends on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Dialect {
    pub db: u8,
    pub protocol: Protocol,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Operation {
    /// One connection's requests, to be run in order.
    Commands(Dialect, Vec<Bytes>),
    /// This group's part of a request that concerns all keys.
    Keyspace(Dialect, Bytes),
    /// Like `Keyspace`, but too long for the event loop. Alone in its batch.
    Walk(Dialect, Bytes),
    CountKeys,
    /// Has every replica send a checksum, as the bytes say.
    Checksum(Bytes),
    Import(Attempt, Import),
    /// For the control group.
    Change(Change),
    /// For the control group: the move with this id has ended.
    Moved(u64),
}

/// One try at one move. Later tries compare as greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub move_id: u64,
    /// The source leader's term, and its count of tries in that term.
    pub term: u64,
    pub number: u64,
}

pub(crate) type DatabaseCounts = [Counts; DATABASES];

/// What the source of a move sends to its target, in this order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Import {
    Begin(Arcs),
    Effects(Bytes),
    /// The source has durably given the arcs up.
    Commit(Box<DatabaseCounts>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Outcome {
    /// The first `count` commands ran. The others did not, and must be sent again.
    Replies {
        count: usize,
        bytes: Bytes,
    },
    /// A reply that covers the keys in `arcs`.
    Partial {
        arcs: Arcs,
        bytes: Bytes,
    },
    /// Nothing ran, because the keys have gone to that group, or are about to go or come.
    Elsewhere(Option<GroupId>),
    Keys(u64),
    Voters(Vec<ReplicaId>),
    Changed(Result<Accepted, Refusal>),
    Done,
    Rejected,
}

/// Names one sending of one batch.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ticket {
    pub group: GroupId,
    /// The leader's term. In any other the batch is refused.
    pub term: u64,
    pub incarnation: u64,
    /// The same each time that the batch is sent.
    pub number: u64,
    /// Rises with everything that the router sends, so that a leader can drop what was overtaken.
    pub sequence: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub ticket: Ticket,
    /// Where its receipt goes. A batch that only reads needs none, and may run more than once.
    pub receipt_slot: Option<u8>,
    /// The sender's replica, if that knew no later term when the batch left.
    pub witness: Option<ReplicaId>,
    pub operations: Arc<Vec<Operation>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BatchAnswer {
    pub ticket: Ticket,
    /// One per operation. `None` if the term is over, and this sending did not and will not run.
    pub outcomes: Option<Vec<Outcome>>,
    pub seen: Seen,
}

/// How far a group had come when it answered.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Seen {
    pub index: u64,
    /// The latest move into or out of the group.
    pub move_id: u64,
}

impl Operation {
    pub fn payload_bytes(&self) -> usize {
        match self {
            Self::Commands(_, frames) => frames.iter().map(Bytes::len).sum(),
            Self::Keyspace(_, bytes) | Self::Walk(_, bytes) | Self::Import(_, Import::Effects(bytes)) => {
                bytes.len()
            }
            _ => 0,
        }
    }
}
