//! What operators ask of a cluster.

use std::collections::BTreeMap;

use ring::{GroupId, Point};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{ProtocolVersion, RebalancePlan, Role, Traffic, VolumeChange, VolumeList};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Answered with [`Answer::Status`], also before `init` and without a quorum.
    Status,
    /// Like [`Request::Status`], but answered at once, because it counts no keys.
    Glance,
    /// Answered with [`Answer::Accepted`]. Make it only when every `--join` address is linked.
    Init { groups: usize, replicas: usize },
    /// Answered with [`Answer::Verified`].
    Verify,
    /// Answered with [`Answer::Accepted`].
    Change(Change),
    /// Answered with [`Answer::Volumes`], by the control group's leader.
    Volumes,
    /// Answered with [`Answer::Accepted`].
    ChangeVolumes(VolumeChange),
    /// Answered with [`Answer::Planned`], from what this node knows. It changes nothing.
    PlanRebalance,
}

/// Nodes are given by name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// `points` is the number of virtual nodes. With 0 the group starts without a share of the ring.
    AddGroup {
        nodes: Option<Vec<String>>,
        points: Option<usize>,
    },
    RemoveGroup {
        group: GroupId,
    },
    SetVoters {
        group: GroupId,
        nodes: Vec<String>,
    },
    SetLeader {
        group: GroupId,
        node: String,
    },
    AddPoint {
        point: Point,
        group: GroupId,
    },
    /// Adds a group and its one virtual node, or neither.
    AddGroupAt {
        point: Point,
    },
    RemovePoint {
        point: Point,
    },
    RemoveNode {
        node: String,
    },
    /// While one is under way, the answer is that of the request that began it.
    Rebalance,
    /// Raises the cluster version. While that is under way, the answer is that of the request that began it.
    Upgrade {
        target: ProtocolVersion,
    },
}

#[derive(Clone, Debug)]
pub enum Answer {
    Status(Box<Status>),
    Accepted(Accepted),
    Verified(Verification),
    Volumes(VolumeList),
    Planned(RebalancePlan),
}

/// A change that the cluster has recorded and will finish by itself. See [`Status::has_finished`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    pub version: u64,
    /// The group that was added.
    #[schema(value_type = Option<u32>)]
    pub group: Option<GroupId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// Nothing changed, and asking again won't help.
    #[error("{0}")]
    Invalid(String),
    /// Nothing changed. Ask again shortly: the text says what the cluster waits for.
    #[error("{0}")]
    NotYet(String),
    /// A quorum is missing. The text says whether anything may have changed.
    #[error("{0}")]
    Unavailable(String),
}

// The CLI reads this from nodes of earlier releases too, so each new field needs a default.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Status {
    /// The node whose view this is.
    pub node: String,
    /// `None` until the node belongs to a cluster.
    pub cluster: Option<String>,
    /// What a node that is in no cluster waits for, unless that is `init`.
    pub waits_for: Option<String>,
    /// Rises with every change to nodes, groups or the ring.
    pub version: u64,
    /// The protocol version that the cluster is at. `None` until the node belongs to one.
    #[schema(value_type = Option<u16>)]
    pub cluster_version: Option<ProtocolVersion>,
    /// The higher cluster version that an upgrade can go to, if every node is up and its build supports one.
    #[schema(value_type = Option<u16>)]
    pub available_version: Option<ProtocolVersion>,
    /// How many voters a new group gets.
    #[serde(default)]
    pub replicas: usize,
    pub nodes: Vec<NodeStatus>,
    /// The data groups, by rising id.
    pub groups: Vec<GroupStatus>,
    /// The group that keeps the nodes, the groups and the ring.
    pub control: Option<GroupStatus>,
    pub ring: Vec<VirtualNode>,
    /// What the cluster is still carrying out.
    pub work: Vec<Work>,
    /// What an operator should mend, in whole sentences.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// Takes [`Status::waits_for`].
pub fn why_no_cluster(waits_for: Option<&str>) -> String {
    let advice =
        waits_for.map_or("run `ringleader init`".into(), |awaited| format!("it waits for {awaited}"));
    format!("this node is in no cluster yet: {advice}")
}

impl Status {
    pub fn has_finished(&self, accepted: &Accepted) -> bool {
        self.version >= accepted.version && self.work.iter().all(|work| work.version != accepted.version)
    }

    /// Whether every data group has a known leader.
    pub fn is_led(&self) -> bool {
        !self.groups.is_empty() && self.groups.iter().all(|group| group.leader.is_some())
    }

    /// Whether every data group has a leader that answered in time.
    pub fn is_serving(&self) -> bool {
        self.is_led() && self.groups.iter().all(|group| group.keys.is_some())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeStatus {
    pub name: String,
    pub id: String,
    /// Where clients connect.
    pub addr: String,
    pub http_addr: String,
    pub peer_addr: String,
    pub site: String,
    pub role: Role,
    pub up: bool,
    /// The newest protocol version that its build supports. `None` while it is down.
    #[schema(value_type = Option<u16>)]
    pub newest_version: Option<ProtocolVersion>,
    /// What the answering node's link to it uses: `tcp`, `rdma` or `none`. For that node itself, its setting.
    pub transport: String,
    pub disk_full: bool,
    /// The groups whose replicas on it are damaged, and serve nothing until they are rebuilt.
    #[schema(value_type = Vec<u32>)]
    pub damaged_groups: Vec<GroupId>,
    /// Whether it has set a damaged directory aside, whose replicas are not all rebuilt yet.
    pub replaces_damaged: bool,
    /// How often it has found damage since it started.
    pub damage_count: u64,
    /// How far its stalest replica is behind, in steps of 250 ms. `None` if that is not known.
    pub stale_ms: Option<u64>,
    /// Whether most voters disagree with its clock. It then goes by their time.
    #[serde(default)]
    pub wrong_clock: bool,
    /// Whether its clock differs from another node's, and no majority says which is right.
    #[serde(default)]
    pub disputed_clock: bool,
    /// How far its clock is ahead of the time that it goes by. `None` if there is nothing to judge it by.
    pub clock_offset_ms: Option<i64>,
    /// `None` while it is down.
    #[serde(skip)]
    pub traffic: Option<Traffic>,
    /// Its event loops. Empty while it is down.
    #[serde(default)]
    pub workers: Vec<crate::WorkerLoad>,
}

impl NodeStatus {
    pub fn is_rebuilding(&self) -> bool {
        self.replaces_damaged || !self.damaged_groups.is_empty()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupStatus {
    #[schema(value_type = u32)]
    pub id: GroupId,
    pub leader: Option<String>,
    pub term: u64,
    pub voters: Vec<String>,
    pub observers: Vec<String>,
    /// How many committed entries each replica that is up has yet to apply, by node.
    pub lag: BTreeMap<String, u64>,
    /// `None` if the group did not answer.
    pub keys: Option<u64>,
    /// How many of the ring's 65,536 points it owns.
    pub points: usize,
    /// Whether one site or host can stop it, and a rebalance would spread it better.
    #[serde(default)]
    pub poorly_spread: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct VirtualNode {
    #[schema(value_type = u16)]
    pub point: Point,
    #[schema(value_type = u32)]
    pub group: GroupId,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Work {
    /// The version of the change that this serves, or 0 if it serves none.
    pub version: u64,
    pub description: String,
    /// From 0 to 100, where it can be told.
    pub percent: Option<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Verification {
    /// Whether every replica of every group answered with its group's one checksum.
    pub equal: bool,
    /// Group 0 is the control group.
    pub groups: Vec<GroupChecksums>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupChecksums {
    #[schema(value_type = u32)]
    pub id: GroupId,
    pub equal: bool,
    pub replicas: Vec<ReplicaChecksum>,
}

/// All replicas of a group are summed as of the same log entry.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReplicaChecksum {
    pub node: String,
    /// `None` if the replica did not answer.
    pub checksum: Option<String>,
    pub rows: Option<u64>,
}
