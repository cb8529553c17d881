//! What a router asks of a group's leader, and what it gets back.

use std::sync::Arc;

use bytes::Bytes;

use commands::acl::UserChange;
use commands::{Block, Classes, Command, Connection, Counts, DATABASES, Listing, Message, Rivalry, rows};
use replication::{NodeId, ReplicaId};
use resp::Protocol;
use ring::{Arcs, GroupId};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::audience::node_tag;
use crate::frontier::Frontier;
use crate::leading::TransactionId;
use crate::{Accepted, Change, ClientId, Refusal};

/// A client needs no room in its node's budget for a request or a reply of up to this size.
pub(crate) const SMALL_BYTES: usize = 4 << 10;

/// The part of a connection's state that a command depends on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Dialect {
    pub db: u8,
    pub protocol: Protocol,
    pub client: ClientId,
    pub serial: u64,
    /// The id of its user, whose rights hold for what a script calls.
    pub user: u64,
    /// The room that its node keeps for the replies, besides the batch's window.
    pub reserved_bytes: usize,
}

/// A connection, and which of its sets of watches is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Caller {
    pub node: NodeId,
    pub client: ClientId,
    serial: u64,
}

impl Dialect {
    pub fn caller(self, node: NodeId) -> Caller {
        Caller { node, client: self.client, serial: self.serial }
    }
}

impl Caller {
    pub const FIRST: Self = Self { node: NodeId::MIN, client: 0, serial: 0 };
    pub const LAST: Self = Self { node: NodeId::MAX, client: 0, serial: 0 };

    pub fn public_id(self) -> u64 {
        Connection::public_id_of(node_tag(self.node), self.client)
    }
}

/// A client's place among those who wait for a key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Wait {
    pub key: rows::KeyId,
    pub rivalry: Rivalry,
    pub caller: Caller,
}

impl Wait {
    /// One for each key of a request, if it waits or takes what others wait for.
    pub fn of_request(command: &Command, args: &[&[u8]], db: u8, caller: Caller) -> SmallVec<[Self; 4]> {
        let at = |rivalry| {
            command.contested_keys(args).map(move |key| Self { key: rows::key_id(db, key), rivalry, caller })
        };
        command.rivalry(args).map_or_else(SmallVec::new, |rivalry| at(rivalry).collect())
    }
}

/// A waiter's right to a key's next element.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Claim {
    /// It has been woken, and has a head start.
    Favourite(Wait),
    /// It is the next to be woken. Without this, a pipeline that pushes and pops would never wake it.
    FirstAsleep(Wait),
}

impl Claim {
    /// `is_changed` says whether the key has changed since waiters were last woken.
    pub fn precedes(self, other: Wait, is_changed: bool) -> bool {
        let (Self::Favourite(wait) | Self::FirstAsleep(wait)) = self;
        (wait.key, wait.rivalry) == (other.key, other.rivalry)
            && wait.caller != other.caller
            && (is_changed || matches!(self, Self::Favourite(_)))
    }
}

/// A change that a client makes to what all nodes know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Amendment {
    Users(UserChange),
    Notifications(Classes),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Exec {
    /// Each with its database.
    pub watched: Vec<(u8, Bytes)>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Step {
    Command(u8, Bytes),
    /// Of a command that needed no leader.
    Reply(Bytes),
}

impl Exec {
    pub fn requests(&self) -> impl Iterator<Item = (u8, resp::Arguments<'_>)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Command(db, frame) => Some((*db, resp::arguments(frame)?)),
            Step::Reply(_) => None,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Operation {
    /// One connection's requests, to be run in order.
    Commands(Dialect, Vec<Bytes>),
    Exec(Dialect, Exec),
    Watch(Dialect, Vec<Bytes>),
    /// Has all groups keep a snapshot of one instant for the caller.
    Pin(Dialect),
    /// Lists the keys that match a pattern in the caller's snapshot, and drops that. Alone in its batch.
    Walk(Dialect, Bytes),
    /// Reads the caller's snapshot from a row on, or only keeps it.
    ReadPin(Dialect, Option<Bytes>),
    CountKeys,
    /// Has every replica send a checksum, as the bytes say.
    Checksum(Bytes),
    Import(Attempt, Import),
    /// For the control group.
    Change(Change),
    /// For the control group: the move with this id has ended.
    Moved(u64),
    /// For the control group.
    Amend(Amendment),
    Blocks(commands::blocks::Task),
    /// For the control group.
    Volumes(crate::volumes::Errand),
    /// Keeps the place of one that must not run any more. It is rejected.
    Withdrawn,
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
    Commit(Box<DatabaseCounts>, Frontier),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Outcome {
    /// The first `count` requests ran. The others did not, and must be sent again.
    Replies {
        count: usize,
        bytes: Bytes,
        halt: Option<Halt>,
        /// What they published. The client's node sends it on, so it keeps its order and outlives a failover.
        messages: Vec<Message>,
    },
    /// Nothing ran, and this is the reply to every request.
    Refused(String),
    /// Some requests ran, but their replies were too large for the receipt.
    RepliesLost,
    Pinned(Vec<GroupId>),
    Keys(Listing),
    /// Packed rows of a snapshot, and where the next piece starts.
    Piece {
        taken_by: TransactionId,
        rows: Bytes,
        next: Option<Bytes>,
    },
    Counts(Box<DatabaseCounts>),
    Voters(Vec<ReplicaId>),
    Changed(Result<Accepted, Refusal>),
    Done,
    Rejected,
    Amended(Amended),
    Blocks(volume::IoResult),
    /// The task did not run. Its point has gone to that group, or it must wait a moment.
    NotHere(Option<GroupId>),
    Volumes(crate::VolumeList),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Amended {
    /// The first version of the topology that has the change.
    pub version: u64,
    /// How many users went, if it was a deletion.
    pub deleted: Option<usize>,
}

/// Why a request did not run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Halt {
    /// Its keys have gone to that group, are about to go or come, or have no leader.
    Elsewhere(Option<GroupId>),
    /// It needs a transaction, and maybe one to itself.
    Widen { is_long: bool },
    /// It found nothing, and is woken when that may have changed.
    Blocked(Block),
    /// A client that has waited longer goes first, or long work has a group that it needs.
    Yield,
    /// It was undone, because the client's node may have no room for its reply.
    NoRoom { reply_bytes: usize },
}

/// How a leader runs a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Lane {
    /// At once, on its own draft.
    #[default]
    Narrow,
    /// In a transaction with other batches.
    Wide,
    /// As one operation, in a transaction of its own.
    Long,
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
pub(crate) struct BatchAnswer {
    pub ticket: Ticket,
    /// One per operation. `None` if the term is over, and this sending did not and will not run.
    pub outcomes: Option<Vec<Outcome>>,
    /// How far the groups had come.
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

impl Outcome {
    pub fn reply_bytes(&self) -> usize {
        if let Self::Replies { bytes, .. } = self { bytes.len() } else { 0 }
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

impl Operation {
    pub fn is_for_client(&self) -> bool {
        matches!(self, Self::Commands(..) | Self::Exec(..) | Self::Watch(..))
    }

    /// How many replies it makes.
    pub fn request_count(&self) -> usize {
        if let Self::Commands(_, frames) = self { frames.len() } else { 1 }
    }

    pub fn payload_bytes(&self) -> usize {
        match self {
            Self::Commands(_, frames) | Self::Watch(_, frames) => frames.iter().map(Bytes::len).sum(),
            Self::Exec(_, exec) => {
                exec.steps.iter().map(|(Step::Command(_, bytes) | Step::Reply(bytes))| bytes.len()).sum()
            }
            Self::Blocks(task) => task.payload_bytes(),
            Self::Walk(_, bytes) | Self::Import(_, Import::Effects(bytes)) => bytes.len(),
            _ => 0,
        }
    }

    /// Visits the row key of each key that it names, and of each row that it carries.
    pub fn for_each_row_key(&self, visit: &mut dyn FnMut(&[u8])) {
        self.for_each_request(&mut |db, command, args| {
            command.keys(args).for_each(|key| visit(&rows::key_row(db, key)));
            command.packed_rows(args).for_each(|row| visit(row.key));
        });
        match self {
            Self::Exec(_, exec) => exec.watched.iter().for_each(|(db, key)| visit(&rows::key_row(*db, key))),
            Self::Watch(dialect, keys) => keys.iter().for_each(|key| visit(&rows::key_row(dialect.db, key))),
            _ => {}
        }
    }

    /// Gives the database, command and arguments of each request that is well formed.
    pub fn for_each_request(&self, visit: &mut impl FnMut(u8, &commands::Command, &[&[u8]])) {
        let mut visit_request = |db, args: resp::Arguments| {
            if let Ok(command) = commands::resolve(&args) {
                visit(db, command, &args);
            }
        };
        match self {
            Self::Commands(dialect, frames) => frames
                .iter()
                .filter_map(|frame| resp::arguments(frame))
                .for_each(|args| visit_request(dialect.db, args)),
            Self::Exec(_, exec) => exec.requests().for_each(|(db, args)| visit_request(db, args)),
            _ => {}
        }
    }
}
