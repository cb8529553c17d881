//! What replicas say to each other.
//!
//! These types stand between `raft` and the wire, so that protobuf never parses outside bytes.

use bytes::Bytes;
use ids::{NodeId, ReplicaId};
use raft::eraftpb::{self, EntryType, MessageType};
use ring::GroupId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub(crate) group: GroupId,
    pub(crate) from: ReplicaId,
    pub(crate) to: ReplicaId,
    pub(crate) body: Body,
}

impl Message {
    pub fn sender(&self) -> NodeId {
        self.from.node()
    }

    /// How many bytes of rows it carries.
    pub fn payload_bytes(&self) -> usize {
        match &self.body {
            Body::Raft(RaftMessage { entries, .. }) | Body::Feed { entries, .. } => {
                entries.iter().map(|(_, _, data)| data.len()).sum()
            }
            Body::Chunk(chunk) => chunk.rows.len(),
            _ => 0,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    Raft(RaftMessage),
    /// Asks whether the receiver is still in `term`, on behalf of reads.
    Confirm {
        term: u64,
        round: u64,
    },
    Confirmed {
        term: u64,
        round: u64,
    },
    /// The entry at this index, if it has this term, is committed. It needs no answer.
    Commit {
        index: u64,
        term: u64,
    },
    /// A follower has many committed entries to apply after this one. It says so at each tick.
    Applying {
        index: u64,
    },
    /// An observer wants the committed entries after an index.
    Follow {
        after: u64,
    },
    Unfollow,
    Feed {
        after: u64,
        entries: Vec<(u64, EntryKind, Bytes)>,
    },
    /// An observer has applied the entries through an index.
    Fed {
        index: u64,
    },
    Chunk(Chunk),
    ChunkStored {
        transfer: u64,
    },
    /// The receiver now has everything through the snapshot's index, or has given up.
    TransferEnded {
        transfer: u64,
        complete: bool,
    },
    /// A damaged replica wants a snapshot at this index or a later one.
    Rebuild {
        least_index: u64,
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

/// A piece of a snapshot: rows in rising order, encoded as effects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub transfer: u64,
    pub index: u64,
    pub term: u64,
    pub number: u64,
    pub last: bool,
    pub rows: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum EntryKind {
    Effects,
    /// A goal's version and a [`crate::members::Step`].
    Members,
    /// Asks every replica for a checksum of its rows as of this entry.
    Checksum,
}

impl EntryKind {
    pub fn of(entry: &eraftpb::Entry) -> Self {
        match entry.entry_type {
            EntryType::EntryNormal if entry.context.is_empty() => Self::Effects,
            EntryType::EntryNormal => Self::Checksum,
            _ => Self::Members,
        }
    }

    pub fn entry(self, index: u64, term: u64, data: Bytes) -> eraftpb::Entry {
        let (entry_type, context) = match self {
            Self::Effects => (EntryType::EntryNormal, Bytes::new()),
            Self::Checksum => (EntryType::EntryNormal, Bytes::from_static(b"checksum")),
            Self::Members => (EntryType::EntryConfChangeV2, Bytes::new()),
        };
        eraftpb::Entry { entry_type, index, term, data, context, ..eraftpb::Entry::default() }
    }
}

/// The kinds of `raft` message that may cross the wire. A kind's place here is its code.
const WIRE_KINDS: [MessageType; 9] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgTimeoutNow,
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RaftMessage {
    kind: u8,
    term: u64,
    log_term: u64,
    index: u64,
    commit: u64,
    commit_term: u64,
    reject: bool,
    reject_hint: u64,
    context: Bytes,
    /// The entries that follow `index`, each with its term.
    entries: Vec<(u64, EntryKind, Bytes)>,
}

impl RaftMessage {
    pub fn from_raft(message: eraftpb::Message) -> Option<Self> {
        let entry = |entry: eraftpb::Entry| (entry.term, EntryKind::of(&entry), entry.data);
        Some(Self {
            kind: WIRE_KINDS.iter().position(|&kind| kind == message.msg_type)? as u8,
            term: message.term,
            log_term: message.log_term,
            index: message.index,
            commit: message.commit,
            commit_term: message.commit_term,
            reject: message.reject,
            reject_hint: message.reject_hint,
            context: message.context,
            entries: message.entries.into_iter().map(entry).collect(),
        })
    }

    pub fn into_raft(self, from: ReplicaId, to: ReplicaId) -> Option<eraftpb::Message> {
        let last_index = self.index.checked_add(self.entries.len() as u64 + 1)?;
        let entries = self.entries.into_iter().zip(self.index + 1..last_index);
        Some(eraftpb::Message {
            msg_type: *WIRE_KINDS.get(usize::from(self.kind))?,
            from: from.0,
            to: to.0,
            // `raft` takes term 0 for a message from this node itself.
            term: (self.term > 0).then_some(self.term)?,
            log_term: self.log_term,
            index: self.index,
            commit: self.commit,
            commit_term: self.commit_term,
            reject: self.reject,
            reject_hint: self.reject_hint,
            context: self.context,
            entries: entries.map(|((term, kind, data), index)| kind.entry(index, term, data)).collect(),
            ..eraftpb::Message::default()
        })
    }
}
