//! What replicas say to each other.
//!
//! These types stand between `raft` and the wire, so that protobuf never parses outside bytes. None of them is
//! stored. A variant's place is its code, and golden files in `worker` pin the bytes.

use bytes::Bytes;
use ids::{LogIndex, NodeId, ReplicaId, Term};
use ring::GroupId;
use serde::{Deserialize, Serialize};

use crate::entry::{Entry, EntryId, EntryKind};

pub struct Envelope {
    pub to: NodeId,
    pub message: Message,
    /// False if no reply waits for this message, so that it may be delayed to share a packet and a sync.
    pub urgent: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub(crate) group: GroupId,
    pub(crate) from: ReplicaId,
    pub(crate) to: ReplicaId,
    pub(crate) body: Body,
}

impl Message {
    pub fn group(&self) -> GroupId {
        self.group
    }

    pub fn sender(&self) -> NodeId {
        self.from.node()
    }

    /// How many bytes of rows it carries.
    pub fn payload_bytes(&self) -> usize {
        match &self.body {
            Body::Chunk(chunk) => chunk.rows.len(),
            _ => self.entry_data().map(Bytes::len).sum(),
        }
    }

    /// Of the log entries that it carries.
    pub fn entry_data(&self) -> impl Iterator<Item = &Bytes> {
        let entries = match &self.body {
            Body::Raft(_, RaftMessage::Append { entries, .. }) | Body::Feed { entries, .. } => &entries[..],
            _ => &[],
        };
        entries.iter().map(|entry| &entry.data)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    /// The sender's term, or in a pre-vote the term that the candidate would start.
    Raft(Term, RaftMessage),
    /// Asks whether the receiver knows no term after this one, on behalf of reads.
    ReadIndex {
        term: Term,
        round: u64,
    },
    ReadIndexAck {
        term: Term,
        round: u64,
    },
    /// This entry is committed. It needs no answer.
    Commit(#[serde(with = "WireEntryId")] EntryId),
    /// A follower has many committed entries to apply after this one. It says so at each tick.
    Applying {
        index: LogIndex,
    },
    /// An observer wants the committed entries after an index.
    Follow {
        after: LogIndex,
    },
    Unfollow,
    Feed {
        after: LogIndex,
        entries: Vec<WireEntry>,
    },
    /// An observer has applied the entries through an index.
    Fed {
        index: LogIndex,
    },
    Chunk(Chunk),
    ChunkStored {
        transfer: TransferId,
    },
    /// The receiver now has everything through the snapshot's index, or has given up.
    TransferEnded {
        transfer: TransferId,
        complete: bool,
    },
    /// A damaged replica wants a snapshot at this index or a later one.
    Rebuild {
        least_index: LogIndex,
    },
    /// The sender is damaged: its feed and its snapshot, if it gave any, end here.
    Damaged,
    /// The sender has put this many bytes of entries on the link, for any group.
    Mark {
        bytes: u64,
    },
    /// Those bytes take no memory here any more, and there is room for a window beyond them.
    MarkReturned {
        bytes: u64,
        window_bytes: u64,
    },
}

/// The messages of Raft itself. Each `commit` is how far the sender knows the log to be committed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum RaftMessage {
    Append {
        #[serde(with = "WireEntryId")]
        after: EntryId,
        commit: LogIndex,
        entries: Vec<WireEntry>,
    },
    /// The sender's log is synced, and equal to the leader's, through `index`. With index 0 it only tells a deposed
    /// leader of the new term.
    AppendAccepted {
        index: LogIndex,
        commit: LogIndex,
    },
    /// The sender lacks the leader's entry at `after`. `hint` is the last one of its own that may match.
    AppendRejected {
        after: LogIndex,
        #[serde(with = "WireEntryId")]
        hint: EntryId,
        commit: LogIndex,
    },
    /// Goes only to a follower that has stalled or may not know its leader. The answer restarts replication.
    Heartbeat {
        commit: LogIndex,
    },
    HeartbeatAck {
        commit: LogIndex,
    },
    RequestVote {
        campaign: Campaign,
        #[serde(with = "WireEntryId")]
        last: EntryId,
        #[serde(with = "WireEntryId")]
        commit: EntryId,
    },
    /// Only a refusal has a `commit`.
    Vote {
        is_pre_vote: bool,
        is_granted: bool,
        #[serde(with = "WireEntryId")]
        commit: EntryId,
    },
    /// The leader asks the receiver to stand for election at once.
    TimeoutNow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Campaign {
    /// Asks who would vote, without starting a term.
    PreVote,
    Election,
    /// An election that the leader asked for, so that voters answer although they know a leader.
    Transfer,
}

/// Tells one sending of a snapshot from any other. Drawn at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TransferId(pub u64);

/// A piece of a snapshot: rows in rising order, encoded as effects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub transfer: TransferId,
    /// The last entry that the rows include.
    #[serde(with = "WireEntryId")]
    pub at: EntryId,
    pub number: u64,
    pub last: bool,
    pub rows: Bytes,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "EntryId")]
struct WireEntryId {
    index: LogIndex,
    term: Term,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "EntryKind")]
enum WireEntryKind {
    BareEffects,
    Members,
    Checksum,
    Effects,
}

/// An entry in a message, whose index follows from its place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WireEntry {
    pub term: Term,
    #[serde(with = "WireEntryKind")]
    pub kind: EntryKind,
    pub data: Bytes,
}

impl WireEntry {
    pub fn at(self, index: LogIndex) -> Entry {
        Entry { id: EntryId { index, term: self.term }, kind: self.kind, data: self.data }
    }
}

impl From<Entry> for WireEntry {
    fn from(entry: Entry) -> Self {
        Self { term: entry.id.term, kind: entry.kind, data: entry.data }
    }
}
