//! The records in a batch of the write-ahead log.

use ids::ReplicaId;
use serde::{Deserialize, Serialize};

use crate::message::EntryKind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vote {
    pub term: u64,
    pub candidate: u64,
}

/// A record is this header in postcard form, then `length` bytes where it has a length.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    /// Replaces any entries of the replica at or after `index`.
    Entry { replica: ReplicaId, index: u64, term: u64, kind: EntryKind, length: u32 },
    /// The commit index is stored with the entries, or a restart could fall two memberships back.
    State { replica: ReplicaId, vote: Vote, commit: u64 },
    /// The replica's rows were replaced by a snapshot at `index`, and its earlier entries are void.
    Restart { replica: ReplicaId, index: u64 },
    /// What the node as a whole must remember. The last one counts.
    Note { length: u32 },
    /// The replica's last index. Once its entries are cut, only this and its rows tell how far it had got.
    End { replica: ReplicaId, index: u64 },
}

/// Where an entry's data is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Location {
    pub batch: u64,
    pub offset: u32,
    pub length: u32,
}
