//! What all replicas of a worker share, and what they ask their driver to do.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

use bytes::Bytes;
use ids::{LogIndex, NodeId, ReplicaId};
use ring::GroupId;
use serde::{Deserialize, Serialize};
use storage::{Builder, Snapshot, Stores};

use crate::chunks::ChunkCursor;
use crate::flow::Flow;
use crate::log::SharedLog;
use crate::message::{Envelope, TransferId};
use crate::pool::Pool;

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

/// One replica's digest of its rows as of one entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checksum {
    /// What was given to [`crate::Replica::propose_checksum`].
    pub request: Bytes,
    pub index: LogIndex,
    pub rows: u64,
    pub sum: u64,
}

/// Work for a background thread. Its result goes to [`crate::Replicas::job_done`].
pub type Job = Box<dyn FnOnce() -> Done + Send>;

pub struct Done {
    pub(crate) group: GroupId,
    pub(crate) outcome: storage::Result<Outcome>,
}

pub(crate) enum Outcome {
    /// Nothing is `unread` after the last chunk.
    ChunkRead {
        transfer: TransferId,
        rows: Bytes,
        unread: Option<Unread>,
    },
    ChunkWritten {
        transfer: TransferId,
        written: Written,
    },
    Summed(Checksum),
    /// A step of the scrub, with the bytes that it read.
    Inspected(storage::Result<u64>),
    Freed,
}

/// The rest of a snapshot that is being sent.
pub(crate) struct Unread {
    pub rows: Snapshot,
    pub cursor: ChunkCursor,
}

/// How writing a chunk of a snapshot went.
pub(crate) enum Written {
    Partly(Box<dyn Builder>),
    Wholly(Box<dyn Builder>),
    DiskFull,
    /// The chunk was malformed, or a file that was built from earlier ones is damaged.
    Failed,
}

/// How many more snapshots this node may start to send. They are counted apart, so that no voter waits for an observer.
#[derive(Default)]
pub(crate) struct TransferPermits {
    pub to_followers: usize,
    pub to_others: usize,
}

impl TransferPermits {
    /// Returns whether one was left.
    pub fn take(&mut self, is_to_follower: bool) -> bool {
        let left = if is_to_follower { &mut self.to_followers } else { &mut self.to_others };
        std::mem::replace(left, left.saturating_sub(1)) > 0
    }
}

/// What the replicas of a worker have in common: its clocks, disk, peers and outbox.
pub struct Host {
    /// Steady time, from any origin.
    pub now_ms: u64,
    /// The time for the headers of entries. Each leader holds a copy of the handle.
    pub(crate) wall_us: Rc<Cell<u64>>,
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
    pub(crate) backlog_allowance_bytes: usize,
    /// How many workers of the node have replicas. They split what the settings allow.
    pub sharing_workers: usize,
    /// A running total.
    pub applied_entries: u64,
    pub stores: Box<dyn Stores>,
    pub(crate) settings: Settings,
    pub(crate) log: SharedLog,
    pub(crate) transfer_permits: TransferPermits,
    /// How many bytes a follower may have unacknowledged, per group.
    pub(crate) window_bytes: u64,
    pub(crate) flow: Flow,
    /// For the effects that leaders have evaluated and not yet applied.
    pub(crate) unapplied: Pool,
    /// How many log segments can be kept for a replica that is catching up.
    pub(crate) kept_segments: u32,
}

impl Host {
    /// Call before each turn with the time that the nodes agree on, in microseconds since 1970.
    pub fn set_wall_time(&mut self, wall_us: u64) {
        self.wall_us.set(wall_us);
    }

    pub fn election_timeout_ms(&self) -> u64 {
        self.settings.election_timeout_ms
    }

    /// This worker's part of what the node may use.
    pub(crate) fn share_of(&self, bytes: usize) -> usize {
        bytes / self.sharing_workers
    }

    /// Whether the replica can take part in its group.
    pub(crate) fn is_up(&self, group: GroupId, id: ReplicaId) -> bool {
        self.alive.contains(&id.node()) && !self.damaged.contains(&(group, id.node()))
    }

    pub(crate) fn spawn(
        &mut self,
        group: GroupId,
        work: impl FnOnce() -> storage::Result<Outcome> + Send + 'static,
    ) {
        self.jobs.push(Box::new(move || Done { group, outcome: work() }));
    }
}
