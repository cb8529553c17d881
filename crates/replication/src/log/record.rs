//! The records in a batch of the write-ahead log. None of these types is sent.
//!
//! A variant's place is its code. Golden files pin the bytes, and a change needs a new format in `wal`.

use ids::{LogIndex, ReplicaId, Term};
use serde::{Deserialize, Serialize};

use crate::entry::EntryKind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub term: Term,
    /// A replica's id, or 0 if no vote was cast in the term.
    pub candidate: u64,
}

/// A record is this in postcard form, then `length` bytes where it has a length.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    /// Replaces any entries of the replica at or after `index`.
    Entry { replica: ReplicaId, index: LogIndex, term: Term, kind: EntryKind, length: u32 },
    /// The commit index is stored with the entries, or a restart could fall two memberships back.
    State { replica: ReplicaId, vote: Vote, commit: LogIndex },
    /// The replica's rows were replaced by a snapshot at `index`, and its earlier entries are void.
    Restart { replica: ReplicaId, index: LogIndex },
    /// What the node as a whole must remember. The last one counts.
    NodeState { length: u32 },
    /// The replica's last index. Once its entries are cut, only this and its rows tell how far it had got.
    End { replica: ReplicaId, index: LogIndex },
}

/// Where an entry's data is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Location {
    pub batch: u64,
    pub offset: u32,
    pub length: u32,
}
