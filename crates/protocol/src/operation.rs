//! What a router asks of a group's leader, and what it gets back.

use bytes::Bytes;
use commands::acl::UserChange;
use commands::{Block, Classes, Counts, DATABASES, Listing, Message, rows};
use ids::ReplicaId;
use ring::{Arcs, GroupId};
use serde::{Deserialize, Serialize};

use crate::{Accepted, Change, ClientContext, Frontier, Refusal, Term, TransactionId};

/// A change that a client makes to what all nodes know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Amendment {
    Users(UserChange),
    Notifications(Classes),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exec {
    /// Each with its database.
    pub watched: Vec<(u8, Bytes)>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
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
pub enum Operation {
    /// One connection's requests, to be run in order.
    Commands(ClientContext, Vec<Bytes>),
    Exec(ClientContext, Exec),
    Watch(ClientContext, Vec<Bytes>),
    /// Has all groups keep a snapshot of one instant for the caller.
    Pin(ClientContext),
    /// Lists the keys that match a pattern in the caller's snapshot, and drops that. Alone in its batch.
    Walk(ClientContext, Bytes),
    /// Reads the caller's snapshot from a row on, or only keeps it.
    ReadPin(ClientContext, Option<Bytes>),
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
    Volumes(crate::VolumeRequest),
    /// Keeps the place of one that must not run any more. It is rejected.
    Withdrawn,
}

/// One try at one move. Later tries compare as greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Attempt {
    pub move_id: u64,
    /// The source leader's term, and its count of tries in that term.
    pub term: Term,
    pub number: u64,
}

pub type DatabaseCounts = [Counts; DATABASES];

/// What the source of a move sends to its target, in this order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Import {
    Begin(Arcs),
    Effects(Bytes),
    /// The source has durably given the arcs up.
    Commit(Box<DatabaseCounts>, Frontier),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outcome {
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
pub struct Amended {
    /// The first version of the topology that has the change.
    pub version: u64,
    /// How many users went, if it was a deletion.
    pub deleted: Option<usize>,
}

/// Why a request did not run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Halt {
    /// Its keys have gone to that group, are about to go or come, or have no leader.
    Elsewhere(Option<GroupId>),
    /// It needs a transaction, and maybe one to itself.
    NeedsTransaction { is_long: bool },
    /// It found nothing, and is woken when that may have changed.
    Blocked(Block),
    /// A client that has waited longer goes first, or long work has a group that it needs.
    Yield,
    /// It was undone, because the client's node may have no room for its reply.
    NoRoom { reply_bytes: usize },
}

impl Outcome {
    pub fn reply_bytes(&self) -> usize {
        if let Self::Replies { bytes, .. } = self { bytes.len() } else { 0 }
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
            Self::Watch(client_context, keys) => {
                keys.iter().for_each(|key| visit(&rows::key_row(client_context.db, key)))
            }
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
            Self::Commands(client_context, frames) => frames
                .iter()
                .filter_map(|frame| resp::arguments(frame))
                .for_each(|args| visit_request(client_context.db, args)),
            Self::Exec(_, exec) => exec.requests().for_each(|(db, args)| visit_request(db, args)),
            _ => {}
        }
    }
}
