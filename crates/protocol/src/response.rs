//! The responses of a group's leader that need a type of their own.

use bytes::Bytes;
use commands::{Block, Counts, DATABASES, Message};
use ring::GroupId;
use serde::{Deserialize, Serialize};

use crate::TransactionId;

pub type DatabaseCounts = [Counts; DATABASES];

/// The first `count` commands ran. The others did not, and must be sent again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Replies {
    pub count: usize,
    pub bytes: Bytes,
    pub halt: Option<Halt>,
    /// What they published. The client's node sends it on, so it keeps its order and outlives a failover.
    pub messages: Vec<Message>,
}

/// Why a command did not run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Halt {
    /// Its keys have gone to that group, are about to go or come, or have no leader.
    Elsewhere(Option<GroupId>),
    /// It needs a transaction, and maybe one to itself.
    NeedsTransaction { is_long: bool },
    /// It found nothing, and is woken when that may have changed.
    Blocked(Block),
    /// A client that has waited longer goes first.
    Yield,
    /// It was undone, because the client's node may have no room for its reply.
    NoRoom { reply_bytes: usize },
    /// It was split over groups, and another request used one of its keys meanwhile.
    Conflict,
    /// Long work has locked one of its keys.
    Busy,
    /// Its rows are on their way from the disk.
    Cold,
}

impl From<Halt> for Replies {
    fn from(halt: Halt) -> Self {
        Self { halt: Some(halt), ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExecReplies {
    pub replies: Replies,
    /// Whether the transaction took effect. If not, its reply is a nil or an error.
    pub is_committed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PinRead {
    /// Packed rows of the snapshot, and where the next chunk starts.
    Chunk { taken_by: TransactionId, rows: Bytes, next: Option<Bytes> },
    /// No rows were asked for.
    Kept,
    /// It has expired, or was taken by an earlier leader.
    Gone,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SettingsChanged {
    /// The first version of the topology that has the change.
    pub version: u64,
    /// How many users went, if it was a deletion.
    pub deleted: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BlockResult {
    Done(volume::IoResult),
    /// The task did not run. Its point has gone to that group, or it must wait a moment.
    NotHere(Option<GroupId>),
    /// The task did not run. Its rows are on their way from the disk.
    Cold,
}
