//! What the workers of a node tell each other.

use std::sync::Arc;

use control::ClusterView;
use frontend::BroadcastRun;
use protocol::{ClusterId, Completion, LeaderClaim, LogIndex, NodeId, NodeMessage, Requester, RouterRequest};
use replication::{Fault, Message};
use ring::GroupId;

use crate::PeerMessage;
use crate::assignment::Assignment;

/// All that one turn of a worker has for another. Posts between two workers keep their order, and none is lost.
///
/// An empty one only has the receiver take a turn.
pub struct Post(pub(crate) Vec<Item>);

pub(crate) enum Item {
    Directory(Arc<Directory>),
    /// From that node, which may be this one.
    Message(NodeId, NodeMessage),
    Replica(Message),
    /// For that node. It goes by way of its group's worker, so that it keeps its place among the batches.
    Relay(NodeId, NodeMessage),
    Router(RouterRequest),
    Completion(Requester, Completion),
    /// The sender's router is crowded.
    Crowd,
    Broadcast(BroadcastRun),
    /// What a local read has found in one of the receiver's replicas.
    Fault(Fault),
    Main(ForMain),
}

/// What only the [`crate::Node`] can take.
pub(crate) enum ForMain {
    Report {
        worker: usize,
        report: Box<Report>,
        is_periodic: bool,
    },
    /// It is dropped unless `link` is still the one to that node. Nothing may follow a message that was lost.
    Send {
        to: NodeId,
        link: u64,
        message: PeerMessage,
        urgent: bool,
    },
    Message(NodeId, NodeMessage),
    Completion(Requester, Completion),
}

/// What the driver and the control plane have said about this node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Condition {
    pub disk_full: bool,
    pub is_log_stuck: bool,
    pub free_bytes: u64,
    pub stopping: bool,
    /// After `recover`, requests wait for as long as other survivors may still show up.
    pub awaits_survivors: bool,
}

impl Default for Condition {
    fn default() -> Self {
        Self {
            disk_full: false,
            is_log_stuck: false,
            free_bytes: u64::MAX,
            stopping: false,
            awaits_survivors: false,
        }
    }
}

/// A heartbeat has come from this node, at this steady time. `None` if it may have waited through a stall.
pub(crate) type Heard = (NodeId, Option<u64>);

/// The cluster and the node, as the main worker knows them.
pub(crate) struct Directory {
    pub cluster: ClusterView,
    pub assignment: Arc<Assignment>,
    pub condition: Condition,
    /// Since the last directory.
    pub heard: Vec<Heard>,
    /// Whether the membership is now on disk, so that replicas must follow it.
    pub reconciles: bool,
    pub wants_report: bool,
    /// The highest of any worker.
    pub oldest_batch: u64,
    pub newest_segment: Option<u32>,
}

/// A worker's part of the node's heartbeat, and what it needs of the log.
#[derive(Clone, Default)]
pub(crate) struct Report {
    pub topology: Option<(ClusterId, u64)>,
    pub damaged_groups: Vec<GroupId>,
    pub groups_without_room: Vec<GroupId>,
    pub damage_count: u64,
    pub repair_warning: Option<String>,
    pub claims: Vec<LeaderClaim>,
    pub indexes: Vec<(GroupId, LogIndex, LogIndex)>,
    pub awaited_groups: Option<Vec<GroupId>>,
    pub oldest_batch: u64,
    /// The oldest that it needs, and the newest that it knows of.
    pub log_segments: Option<(u32, u32)>,
}
