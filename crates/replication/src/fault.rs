//! The errors of one machine, which are never a command's reply.

use ids::LogIndex;
use ring::GroupId;
use storage::{StorageError, StoreId};

/// Why a node must stop, unless [`crate::Replicas::contain`] can confine it to one replica.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the data directory is damaged: {0}")]
    Inconsistent(Inconsistency),
    #[error("the store of group {group} is damaged: its rows end at entry {held}, before its log begins")]
    LostRows { group: GroupId, held: LogIndex },
    #[error(
        "the log is damaged, or an older copy: it lacks entries of group {group} that this node had acknowledged"
    )]
    LostEntries { group: GroupId },
    #[error("{cause}. No other node has a replica of group {group}, so there is nobody to rebuild it from")]
    OnlyCopy { group: GroupId, cause: String },
    #[error("{0}")]
    Misconfigured(String),
}

/// Bytes that passed their checksums, and yet make no sense.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Inconsistency {
    #[error("log segment {segment} holds an unreadable record")]
    LogRecord { segment: u32 },
    #[error("an entry holds a malformed header")]
    EntryHeader,
    #[error("an entry holds a malformed effect")]
    Effect,
    #[error("row {} is malformed", .key.escape_ascii())]
    Row { key: Vec<u8> },
    #[error("row {} is not as an entry's patch expects it", .key.escape_ascii())]
    PatchedRow { key: Vec<u8> },
    #[error("{name} is malformed: {cause}")]
    Record { name: &'static str, cause: postcard::Error },
    #[error("the members of group {group} as of entry {index} are invalid: {cause}")]
    Members { group: GroupId, index: LogIndex, cause: String },
}

impl From<Inconsistency> for Fault {
    fn from(inconsistency: Inconsistency) -> Self {
        Self::Inconsistent(inconsistency)
    }
}

impl Fault {
    /// The store whose files are damaged, if that is the cause.
    pub fn damaged_store(&self) -> Option<StoreId> {
        if let Self::Storage(error) = self { error.damaged_store() } else { None }
    }
}
