//! What all replicas of a node share, and what they ask their driver to do.

use std::collections::BTreeSet;

use bytes::Bytes;
use ids::{NodeId, ReplicaId};
use ring::GroupId;
use storage::{Builder, Snapshot, StorageError, Stores};

use crate::flow::Flow;
use crate::log::SharedLog;
use crate::pool::Pool;
use crate::{Checksum, Message};

/// Why a node must stop, unless [`crate::Replicas::contain`] can confine it to one replica.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the data directory is damaged: {0}")]
    Inconsistent(String),
    #[error("the store of group {group} is damaged: its rows end at entry {held}, before its log begins")]
    LostRows { group: GroupId, held: u64 },
    #[error(
        "the log is damaged, or an older copy: it lacks entries of group {group} that this node had acknowledged"
    )]
    LostEntries { group: GroupId },
    #[error("{cause}. No other node has a replica of group {group}, so there is nobody to rebuild it from")]
    OnlyCopy { group: GroupId, cause: String },
    #[error("{0}")]
    Misconfigured(String),
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long a follower bears its leader's silence.
    pub election_timeout_ms: u64,
    /// Entries beyond this are read back from the log when they are needed.
    pub entry_cache_bytes: usize,
    /// Entries on their way to all peers take this much, and so do those from all peers. The other buffers are sized
    /// from it: unapplied writes, batches of the log, pieces of snapshots, and the backlog of a move.
    pub buffer_bytes: usize,
    /// A store is flushed once this many log segments, or up to twice as many, would have to be replayed for it.
    pub replay_segments: u32,
    /// How many log segments are kept for a follower that is down.
    pub absent_follower_segments: u32,
    /// How many log segments are kept for a follower that is catching up.
    pub recovering_follower_segments: u32,
    /// The size of one piece of a snapshot, if the buffers allow.
    pub chunk_bytes: usize,
}

pub struct Envelope {
    pub to: NodeId,
    pub message: Message,
    /// False if no reply waits for this message, so that it may be delayed to share a packet and a sync.
    pub urgent: bool,
}

/// Work for a background thread. Its result goes to [`crate::Replicas::job_done`].
pub type Job = Box<dyn FnOnce() -> Done + Send>;

pub struct Done {
    pub(crate) group: GroupId,
    pub(crate) outcome: storage::Result<Outcome>,
}

pub(crate) enum Outcome {
    /// `rest` is what remains to be read after `rows`, and from which key.
    ChunkRead {
        transfer: u64,
        rows: Bytes,
        rest: Option<(Snapshot, Vec<u8>)>,
    },
    /// No builder comes back if the chunk could not be written.
    ChunkWritten {
        transfer: u64,
        builder: Option<Box<dyn Builder>>,
        is_disk_full: bool,
        last: bool,
    },
    Summed(Checksum),
    /// A step of the scrub, with the bytes that it read.
    Inspected(storage::Result<u64>),
}

pub struct Host {
    /// Steady time, from any origin.
    pub now_ms: u64,
    /// While a write to the log hangs, no replica leads or stands for election.
    pub is_log_stuck: bool,
    pub rng: fastrand::Rng,
    pub outbox: Vec<Envelope>,
    pub jobs: Vec<Job>,
    pub checksums: Vec<Checksum>,
    /// The nodes that are linked and were heard from lately, this one included.
    pub alive: BTreeSet<NodeId>,
    /// The replicas on those nodes that are being rebuilt.
    pub damaged: BTreeSet<(GroupId, NodeId)>,
    /// The replicas on those nodes that have no room for a snapshot.
    pub without_room: BTreeSet<(GroupId, NodeId)>,
    /// The room on this node's disk, as of about a second ago.
    pub free_bytes: u64,
    /// While the disk is full, how much more may be applied although the stores are backlogged.
    pub(crate) overdraft_bytes: usize,
    pub stores: Box<dyn Stores>,
    pub(crate) settings: Settings,
    pub(crate) log: SharedLog,
    /// How many more snapshots this node may start to send to followers, and to observers.
    /// They are counted apart, so that no voter waits for an observer.
    pub(crate) transfer_permits: [usize; 2],
    /// How many bytes a follower may have unacknowledged, per group.
    pub(crate) window_bytes: u64,
    pub(crate) flow: Flow,
    /// For the effects that leaders have drafted and not yet applied.
    pub(crate) unapplied: Pool,
    /// How many log segments can be kept for a replica that is catching up.
    pub(crate) kept_segments: u32,
}

impl Host {
    pub fn election_timeout_ms(&self) -> u64 {
        self.settings.election_timeout_ms
    }

    /// Whether the replica can take part in its group.
    pub(crate) fn is_up(&self, group: GroupId, id: ReplicaId) -> bool {
        self.alive.contains(&id.node()) && !self.damaged.contains(&(group, id.node()))
    }

    pub(crate) fn send(&mut self, message: Message, urgent: bool) {
        self.outbox.push(Envelope { to: message.to.node(), message, urgent });
    }

    pub(crate) fn spawn(
        &mut self,
        group: GroupId,
        work: impl FnOnce() -> storage::Result<Outcome> + Send + 'static,
    ) {
        self.jobs.push(Box::new(move || Done { group, outcome: work() }));
    }
}
