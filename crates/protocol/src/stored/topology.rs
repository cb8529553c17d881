//! The topology on disk: in the control group's row, and in each node's state.
//!
//! These types are frozen. A change is a further format, which is written once the cluster version allows it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use commands::Classes;
use commands::acl::Users;
use ids::{Forced, Goal, NodeId, ProtocolVersion, ReplicaId};
use ring::{Arcs, GroupId, Ring};
use serde::{Deserialize, Serialize};
use volume::{Path, PathNumber, Volume, VolumeId};

use super::MARKER;
use crate::{
    Addresses, CONTROL_GROUP, ClusterId, GroupPlan, LeaderWish, Member, Move, NodeRecord, Reshape, Role,
    Topology, Upgrade, VolumeRecord, VolumeRegistry, VolumeState,
};

/// What follows the marker.
#[derive(Serialize, Deserialize)]
pub(super) enum Record {
    Format2 {
        base: Format1,
        rebalancing: Option<u64>,
        cluster_version: ProtocolVersion,
        upgrade: Option<(u64, ProtocolVersion)>,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Format1 {
    cluster: ClusterId,
    version: u64,
    replicas: usize,
    nodes: BTreeMap<NodeId, StoredNode>,
    removed: BTreeSet<NodeId>,
    abandoned: BTreeSet<NodeId>,
    groups: BTreeMap<GroupId, StoredGroup>,
    ring: Ring,
    reshape: Option<StoredReshape>,
    last_move: u64,
    next_group: GroupId,
    next_serial: u32,
    users: Users,
    volumes: BTreeMap<VolumeId, StoredVolume>,
    path_numbers: BTreeMap<NodeId, PathNumber>,
    notified: Classes,
}

#[derive(Serialize, Deserialize)]
struct StoredNode {
    id: NodeId,
    name: String,
    site: String,
    role: Role,
    client: String,
    http: String,
    peer: String,
    nvme: Option<Path>,
    leaving: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct StoredGroup {
    founders: Vec<ReplicaId>,
    first_arcs: Arcs,
    founded_version: u64,
    observer_serial: u32,
    /// In a record of format 1, the control group's has the version that began a rebalance.
    last_arrival: u64,
    goal: Goal,
    settled: bool,
    former: Vec<ReplicaId>,
    wish: Option<(NodeId, bool, Option<u64>)>,
    forced: Option<Forced>,
    retired: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredReshape {
    version: u64,
    target: Ring,
    moves: Vec<(u64, GroupId, GroupId, Arcs)>,
    total_points: usize,
    retiring: Option<GroupId>,
}

#[derive(Serialize, Deserialize)]
struct StoredVolume {
    volume: Volume,
    state: VolumeState,
    created: u64,
    changed: u64,
}

impl Topology {
    pub fn to_record(&self) -> Bytes {
        let record = Record::Format2 {
            base: self.clone().into(),
            rebalancing: self.rebalancing,
            cluster_version: self.cluster_version,
            upgrade: self.upgrade.map(|Upgrade { version, target }| (version, target)),
        };
        storage::record_bytes(&(MARKER, record))
    }

    pub fn from_record(bytes: &[u8]) -> postcard::Result<Self> {
        let Some(record) = bytes.strip_prefix(&MARKER) else {
            return postcard::from_bytes::<Format1>(bytes).map(Self::from);
        };
        let Record::Format2 { base, rebalancing, cluster_version, upgrade } = postcard::from_bytes(record)?;
        let upgrade = upgrade.map(|(version, target)| Upgrade { version, target });
        Ok(Self { rebalancing, cluster_version, upgrade, ..base.into() })
    }
}

fn convert_values<K: Ord, A, B: From<A>>(map: BTreeMap<K, A>) -> BTreeMap<K, B> {
    map.into_iter().map(|(key, value)| (key, value.into())).collect()
}

impl From<Format1> for Topology {
    fn from(mut stored: Format1) -> Self {
        let control = stored.groups.get_mut(&CONTROL_GROUP);
        let rebalancing = control.map(|plan| std::mem::take(&mut plan.last_arrival));
        Self {
            cluster: stored.cluster,
            version: stored.version,
            replicas: stored.replicas,
            nodes: convert_values(stored.nodes),
            removed: stored.removed,
            abandoned: stored.abandoned,
            groups: convert_values(stored.groups),
            ring: stored.ring,
            reshape: stored.reshape.map(Into::into),
            last_move: stored.last_move,
            next_group: stored.next_group,
            next_serial: stored.next_serial,
            users: stored.users,
            volumes: VolumeRegistry {
                entries: convert_values(stored.volumes),
                path_numbers: stored.path_numbers,
            },
            notified: stored.notified,
            rebalancing: rebalancing.filter(|&version| version > 0),
            cluster_version: ProtocolVersion::BASE,
            upgrade: None,
        }
    }
}

/// Leaves out what later formats add.
impl From<Topology> for Format1 {
    fn from(topology: Topology) -> Self {
        Self {
            cluster: topology.cluster,
            version: topology.version,
            replicas: topology.replicas,
            nodes: convert_values(topology.nodes),
            removed: topology.removed,
            abandoned: topology.abandoned,
            groups: convert_values(topology.groups),
            ring: topology.ring,
            reshape: topology.reshape.map(Into::into),
            last_move: topology.last_move,
            next_group: topology.next_group,
            next_serial: topology.next_serial,
            users: topology.users,
            volumes: convert_values(topology.volumes.entries),
            path_numbers: topology.volumes.path_numbers,
            notified: topology.notified,
        }
    }
}

impl From<StoredNode> for NodeRecord {
    fn from(StoredNode { id, name, site, role, client, http, peer, nvme, leaving }: StoredNode) -> Self {
        let addresses = Addresses { client, http, peer, nvme };
        Self { member: Member { id, name, site, role, addresses }, leaving }
    }
}

impl From<NodeRecord> for StoredNode {
    fn from(NodeRecord { member, leaving }: NodeRecord) -> Self {
        let Member { id, name, site, role, addresses: Addresses { client, http, peer, nvme } } = member;
        Self { id, name, site, role, client, http, peer, nvme, leaving }
    }
}

impl From<StoredGroup> for GroupPlan {
    fn from(stored: StoredGroup) -> Self {
        Self {
            founders: stored.founders,
            first_arcs: stored.first_arcs,
            founded_version: stored.founded_version,
            observer_serial: stored.observer_serial,
            last_arrival: stored.last_arrival,
            goal: stored.goal,
            settled: stored.settled,
            former: stored.former,
            wish: stored.wish.map(|(node, pinned, pending)| LeaderWish { node, pinned, pending }),
            forced: stored.forced,
            retired: stored.retired,
        }
    }
}

impl From<GroupPlan> for StoredGroup {
    fn from(plan: GroupPlan) -> Self {
        Self {
            founders: plan.founders,
            first_arcs: plan.first_arcs,
            founded_version: plan.founded_version,
            observer_serial: plan.observer_serial,
            last_arrival: plan.last_arrival,
            goal: plan.goal,
            settled: plan.settled,
            former: plan.former,
            wish: plan.wish.map(|LeaderWish { node, pinned, pending }| (node, pinned, pending)),
            forced: plan.forced,
            retired: plan.retired,
        }
    }
}

impl From<StoredReshape> for Reshape {
    fn from(StoredReshape { version, target, moves, total_points, retiring }: StoredReshape) -> Self {
        let moves = moves.into_iter().map(|(id, from, to, arcs)| Move { id, from, to, arcs }).collect();
        Self { version, target, moves, total_points, retiring }
    }
}

impl From<Reshape> for StoredReshape {
    fn from(Reshape { version, target, moves, total_points, retiring }: Reshape) -> Self {
        let moves = moves.into_iter().map(|Move { id, from, to, arcs }| (id, from, to, arcs)).collect();
        Self { version, target, moves, total_points, retiring }
    }
}

impl From<StoredVolume> for VolumeRecord {
    fn from(StoredVolume { volume, state, created, changed }: StoredVolume) -> Self {
        Self { volume, state, created, changed }
    }
}

impl From<VolumeRecord> for StoredVolume {
    fn from(VolumeRecord { volume, state, created, changed }: VolumeRecord) -> Self {
        Self { volume, state, created, changed }
    }
}
