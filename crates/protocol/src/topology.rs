//! The nodes, the groups, the ring, the users and the volumes, as the control group last decided them.
//!
//! Every node keeps the newest topology that it has seen. A stale one is safe to route by, because each
//! group refuses keys that it does not own.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use commands::Classes;
use commands::acl::Users;
use ids::{Forced, Goal, NodeId, ProtocolVersion, ReplicaId};
use ring::{Arcs, GroupId, Ring};
use serde::{Deserialize, Serialize};

use crate::{ClusterId, Member, Refusal, Role, VolumeRegistry};

pub const CONTROL_GROUP: GroupId = 0;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    pub cluster: ClusterId,
    pub version: u64,
    /// How many voters a new group gets.
    pub replicas: usize,
    pub nodes: BTreeMap<NodeId, NodeRecord>,
    /// Nodes that must not be admitted again.
    pub removed: BTreeSet<NodeId>,
    /// Nodes that an operator has declared lost for good.
    pub abandoned: BTreeSet<NodeId>,
    pub groups: BTreeMap<GroupId, GroupPlan>,
    pub ring: Ring,
    pub reshape: Option<Reshape>,
    /// The id of the last move that ended.
    pub last_move: u64,
    pub next_group: GroupId,
    /// Numbers replicas and moves.
    pub next_serial: u32,
    pub users: Users,
    pub volumes: VolumeRegistry,
    pub notified: Classes,
    /// The version of the topology that began the rebalance that is under way.
    pub rebalancing: Option<u64>,
    /// Every member's build supports it. Nothing of a later protocol version may be sent or stored.
    pub cluster_version: ProtocolVersion,
    pub upgrade: Option<Upgrade>,
}

/// A rise of the cluster version that an operator has confirmed. It stays until the live members know of the rise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upgrade {
    /// The version of the topology that began it.
    pub version: u64,
    pub target: ProtocolVersion,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub member: Member,
    /// The version since which the node is on its way out.
    pub leaving: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupPlan {
    /// The replicas that start from the state at index 1, in which the group owns `first_arcs`.
    pub founders: Vec<ReplicaId>,
    pub first_arcs: Arcs,
    pub founded_version: u64,
    /// Makes the ids of the observers' replicas. With a new one, they start over.
    pub observer_serial: u32,
    /// The id of the last move into this group that ended.
    pub last_arrival: u64,
    pub goal: Goal,
    /// Whether the group is known to have a leader and to have reached its goal.
    pub settled: bool,
    /// Replicas outside the goal, which must stay until the group has settled.
    pub former: Vec<ReplicaId>,
    pub wish: Option<LeaderWish>,
    pub forced: Option<Forced>,
    /// The group owns nothing and lingers only to answer for its receipts.
    pub retired: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderWish {
    pub node: NodeId,
    /// An operator's wish stays. One made to spread leaders is dropped once it is met.
    pub pinned: bool,
    /// The version that made the wish, until it is first met.
    pub pending: Option<u64>,
}

/// A change of the ring that is under way. Its moves run one after another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reshape {
    pub version: u64,
    pub target: Ring,
    pub moves: VecDeque<Move>,
    pub total_points: usize,
    /// The group to retire at the end.
    pub retiring: Option<GroupId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub id: u64,
    pub from: GroupId,
    pub to: GroupId,
    pub arcs: Arcs,
}

/// A node that is in no cluster knows only the default user.
pub fn users_of(topology: Option<&Topology>) -> &Users {
    match topology {
        Some(topology) => &topology.users,
        None => Users::initial(),
    }
}

impl GroupPlan {
    pub fn voter_nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.goal.voters.iter().map(|id| id.node())
    }

    pub fn has_nodes_of(&self, other: &Self) -> bool {
        self.goal.voters.len() == other.goal.voters.len()
            && other.voter_nodes().all(|node| self.voter_nodes().any(|own| own == node))
    }

    pub fn observer_replica(&self, node: NodeId) -> ReplicaId {
        ReplicaId::new(node, self.observer_serial)
    }

    pub fn replica_on(&self, node: NodeId) -> Option<ReplicaId> {
        self.goal.voters.iter().chain(&self.former).copied().find(|id| id.node() == node)
    }
}

impl Topology {
    pub fn data_groups(&self) -> impl Iterator<Item = (GroupId, &GroupPlan)> {
        self.live_groups().filter(|(group, _)| *group != CONTROL_GROUP)
    }

    /// Whether all data groups have their voters on the same nodes.
    pub fn is_replicated_alike(&self) -> bool {
        let mut plans = self.data_groups().map(|(_, plan)| plan);
        plans.next().is_some_and(|first| plans.all(|plan| plan.has_nodes_of(first)))
    }

    pub fn live_groups(&self) -> impl Iterator<Item = (GroupId, &GroupPlan)> {
        self.groups.iter().filter(|(_, plan)| !plan.retired).map(|(&group, plan)| (group, plan))
    }

    pub fn observes(&self, node: NodeId) -> bool {
        self.nodes
            .get(&node)
            .is_some_and(|record| record.member.role == Role::Observer && record.leaving.is_none())
    }

    pub fn observers(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.nodes.keys().copied().filter(|&node| self.observes(node))
    }

    /// The replica of a group that a node should have, as a member or as an observer.
    pub fn replica_for(&self, group: GroupId, node: NodeId) -> Option<ReplicaId> {
        let plan = self.groups.get(&group)?;
        let observes = group != CONTROL_GROUP && !plan.retired && self.observes(node);
        plan.replica_on(node).or_else(|| observes.then(|| plan.observer_replica(node)))
    }

    /// Whether the node is a member, or was one.
    pub fn has_admitted(&self, node: NodeId) -> bool {
        self.nodes.contains_key(&node) || self.removed.contains(&node)
    }

    pub fn has_erased(&self, group: GroupId) -> bool {
        group < self.next_group && !self.groups.contains_key(&group)
    }

    pub fn current_move(&self) -> Option<&Move> {
        self.reshape.as_ref()?.moves.front()
    }

    pub fn ensure_ring_at_rest(&self) -> Result<(), Refusal> {
        match self.reshape {
            Some(_) => Err(Refusal::NotYet("another change of the ring is still moving keys".into())),
            None => Ok(()),
        }
    }

    /// The cluster version as it will be after the upgrade that is under way, if there is one.
    pub fn next_cluster_version(&self) -> ProtocolVersion {
        self.upgrade.map_or(self.cluster_version, |upgrade| upgrade.target)
    }

    pub fn sorted_names(&self, nodes: impl IntoIterator<Item = NodeId>) -> Vec<String> {
        let mut names: Vec<_> = nodes.into_iter().map(|node| self.name_of(node)).collect();
        names.sort_unstable();
        names
    }

    pub fn name_of(&self, node: NodeId) -> String {
        self.nodes.get(&node).map_or_else(|| node.to_string(), |record| record.member.name.clone())
    }

    /// The node that holds a name, rather than a former holder on its way out.
    pub fn node_named(&self, name: &str) -> Option<&NodeRecord> {
        self.nodes
            .values()
            .filter(|record| record.member.name == name)
            .min_by_key(|record| record.leaving.is_some())
    }

    /// The nodes that may take replicas.
    pub fn staying_voters(&self) -> impl Iterator<Item = NodeId> + '_ {
        let staying = self
            .nodes
            .values()
            .filter(|record| record.member.role == Role::Voter && record.leaving.is_none());
        staying.map(|record| record.member.id)
    }

    /// How many voters the control group should have: an odd number, and three if there are three.
    pub fn control_size(&self) -> usize {
        let possible = self.staying_voters().count().clamp(1, self.replicas.max(3));
        possible - (possible + 1) % 2
    }

    pub fn add_group(&mut self, nodes: &[NodeId], first_arcs: Arcs) -> GroupId {
        let group = self.next_group;
        self.next_group += 1;
        self.found_group(group, nodes, first_arcs);
        group
    }

    pub fn found_group(&mut self, group: GroupId, nodes: &[NodeId], first_arcs: Arcs) {
        let founders: Vec<_> = nodes.iter().map(|&node| ReplicaId::new(node, self.take_serial())).collect();
        let goal = Goal { version: self.version, voters: founders.clone() };
        let plan = GroupPlan {
            founders,
            first_arcs,
            founded_version: self.version,
            observer_serial: self.take_serial(),
            last_arrival: 0,
            goal,
            settled: false,
            former: Vec::new(),
            wish: None,
            forced: None,
            retired: false,
        };
        self.groups.insert(group, plan);
    }

    pub fn set_voters(&mut self, group: GroupId, nodes: &[NodeId]) {
        let mut plan = self.groups[&group].clone();
        let mut replica =
            |node| plan.replica_on(node).unwrap_or_else(|| ReplicaId::new(node, self.take_serial()));
        let voters: Vec<_> = nodes.iter().map(|&node| replica(node)).collect();
        plan.former.append(&mut plan.goal.voters);
        plan.former.retain(|id| !voters.contains(id));
        plan.goal = Goal { version: self.version, voters };
        plan.settled = false;
        plan.wish.take_if(|wish| !nodes.contains(&wish.node));
        self.groups.insert(group, plan);
    }

    pub fn begin_reshape(&mut self, target: Ring, retiring: Option<GroupId>) {
        let changes = self.ring.changes_to(&target);
        let total_points = changes.iter().map(|(_, _, arcs)| arcs.point_count()).sum();
        let moves = changes.into_iter().map(|(from, to, arcs)| Move {
            id: self.take_serial().into(),
            from,
            to,
            arcs,
        });
        let moves = moves.collect();
        self.reshape = Some(Reshape { version: self.version, target, moves, total_points, retiring });
        self.end_reshape_if_done();
    }

    /// Does nothing unless `id` is the move under way.
    pub fn end_move(&mut self, id: u64) {
        let ended =
            self.reshape.as_mut().and_then(|reshape| reshape.moves.pop_front_if(|front| front.id == id));
        if let Some(ended) = ended {
            self.ring.assign(&ended.arcs, ended.to);
            self.last_move = id;
            self.groups.entry(ended.to).and_modify(|plan| plan.last_arrival = id);
            self.end_reshape_if_done();
        }
    }

    fn end_reshape_if_done(&mut self) {
        let Some(reshape) = self.reshape.take_if(|reshape| reshape.moves.is_empty()) else { return };
        self.ring = reshape.target;
        if let Some(plan) = reshape.retiring.and_then(|group| self.groups.get_mut(&group)) {
            plan.retired = true;
        }
    }

    pub fn take_serial(&mut self) -> u32 {
        self.next_serial += 1;
        self.next_serial - 1
    }
}

pub fn group_name(group: GroupId) -> String {
    if group == CONTROL_GROUP { "the control group".into() } else { format!("group {group}") }
}
