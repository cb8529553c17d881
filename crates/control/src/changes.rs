//! Checking what an operator asks for, and putting it into the topology.

use placement::Candidate;
use protocol::{CONTROL_GROUP, Change, GroupPlan, LeaderWish, NodeId, Refusal, Role, Topology};
use ring::{Arcs, GroupId, MAX_GROUPS, Point, Ring};

use super::{rebalancing, upgrading};
use crate::layout::choose_voters;
use crate::peers::Peers;

const MAX_VIRTUAL_NODES_AT_ONCE: usize = 256;

type Checked<T = ()> = Result<T, Refusal>;

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(Refusal::Invalid(otherwise())) }
}

/// Returns the group that was added, if any. After a refusal, `topology` must be thrown away.
pub(super) fn apply(change: &Change, topology: &mut Topology, peers: &Peers) -> Checked<Option<GroupId>> {
    match change {
        Change::AddGroup { nodes, points } => {
            return add_group(nodes.as_deref(), *points, topology, peers).map(Some);
        }
        Change::AddGroupAt { point } => {
            let group = add_group(None, Some(0), topology, peers)?;
            return add_point(*point, group, topology, peers).map(|()| Some(group));
        }
        Change::RemoveGroup { group } => remove_group(*group, topology, peers),
        Change::SetVoters { group, nodes } => set_voters(*group, nodes, topology, peers),
        Change::SetLeader { group, node } => set_leader(*group, node, topology, peers),
        Change::AddPoint { point, group } => add_point(*point, *group, topology, peers),
        Change::RemovePoint { point } => remove_point(*point, topology, peers),
        Change::RemoveNode { node } => remove_node(node, topology, peers),
        Change::Rebalance => rebalancing::begin(topology, peers),
        Change::Upgrade { target } => upgrading::begin(*target, topology, peers),
    }?;
    Ok(None)
}

fn add_group(
    names: Option<&[String]>,
    points: Option<usize>,
    topology: &mut Topology,
    peers: &Peers,
) -> Checked<GroupId> {
    ensure(points.is_none_or(|points| points <= MAX_VIRTUAL_NODES_AT_ONCE), || {
        format!("a new group can have at most {MAX_VIRTUAL_NODES_AT_ONCE} points")
    })?;
    ensure(topology.data_groups().count() < MAX_GROUPS, || {
        format!("a cluster can have at most {MAX_GROUPS} groups")
    })?;
    let nodes = match names {
        Some(names) => {
            await_rebalance(topology)?;
            voter_set(names, topology)?
        }
        None => choose_founders(topology, peers)?,
    };
    ensure_majority_up(&nodes, topology, peers)?;
    let group = topology.add_group(&nodes, Arcs::default());
    if points != Some(0) {
        topology.ensure_ring_at_rest()?;
        reshape(topology.ring.with_group(group, points), None, topology, peers)?;
    }
    Ok(group)
}

/// A node that is down or full is taken only if there are too few others.
fn choose_founders(topology: &Topology, peers: &Peers) -> Checked<Vec<NodeId>> {
    let (wanted, found) = (topology.replicas, topology.staying_voters().count());
    ensure(found >= wanted, || format!("a group needs {wanted} voters, but the cluster has {found}"))?;
    let rank = |node| i32::from(!peers.is_fit(node)) + i32::from(!peers.is_alive(node));
    let candidates =
        topology.staying_voters().map(|node| Candidate { rank: rank(node), ..Candidate::new(node) });
    Ok(choose_voters(topology, wanted, candidates))
}

fn remove_group(group: GroupId, topology: &mut Topology, peers: &Peers) -> Checked {
    data_group(group, topology)?;
    topology.ensure_ring_at_rest()?;
    let other = topology.data_groups().map(|(id, _)| id).find(|&id| id != group);
    let other = other.ok_or_else(|| {
        Refusal::Invalid(format!("group {group} is the last one; its keys have nowhere to go"))
    })?;
    let target = match topology.ring.groups().contains(&group) {
        true => topology.ring.without_group(group).unwrap_or_else(|| Ring::of(other)),
        false => topology.ring.clone(),
    };
    reshape(target, Some(group), topology, peers)
}

fn add_point(point: Point, group: GroupId, topology: &mut Topology, peers: &Peers) -> Checked {
    data_group(group, topology)?;
    topology.ensure_ring_at_rest()?;
    let mut target = topology.ring.clone();
    ensure(!target.has_virtual_node(point), || {
        format!("point {point} is taken by group {}", target.owner(point))
    })?;
    target.insert(point, group);
    reshape(target, None, topology, peers)
}

fn remove_point(point: Point, topology: &mut Topology, peers: &Peers) -> Checked {
    topology.ensure_ring_at_rest()?;
    let mut target = topology.ring.clone();
    ensure(target.has_virtual_node(point), || format!("the ring has no virtual node at point {point}"))?;
    ensure(target.remove(point), || format!("point {point} is the last one on the ring"))?;
    reshape(target, None, topology, peers)
}

/// A rebalance that is under way would undo an operator's choice of voters.
fn await_rebalance(topology: &Topology) -> Checked {
    match topology.rebalancing {
        Some(_) => Err(Refusal::NotYet("a rebalance is still moving replicas".into())),
        None => Ok(()),
    }
}

fn reshape(target: Ring, retiring: Option<GroupId>, topology: &mut Topology, peers: &Peers) -> Checked {
    for (from, to, _) in topology.ring.changes_to(&target) {
        ensure_quorum(from, topology, peers)?;
        ensure_quorum(to, topology, peers)?;
        if peers.is_group_full(topology, to) {
            return Err(Refusal::Unavailable(format!(
                "keys can't move to group {to}, because its voters' disks are full: start nodes that have room"
            )));
        }
    }
    topology.begin_reshape(target, retiring);
    Ok(())
}

fn set_voters(group: GroupId, names: &[String], topology: &mut Topology, peers: &Peers) -> Checked {
    let plan = data_group(group, topology)?;
    let nodes = voter_set(names, topology)?;
    // A change that waits for a dead node would never end, so another may replace it.
    if plan.voter_nodes().all(|node| peers.is_alive(node)) && peers.leader(group).is_some() {
        await_rebalance(topology)?;
        if !plan.settled {
            return Err(Refusal::NotYet(format!("group {group} is still changing its voters")));
        }
    }
    for &node in nodes.iter().filter(|&&node| plan.replica_on(node).is_none()) {
        ensure(peers.is_fit(node), || {
            format!("node {} is down or full, so it can't catch up", topology.name_of(node))
        })?;
    }
    ensure_majority_up(&nodes, topology, peers)?;
    ensure_quorum(group, topology, peers)?;
    topology.set_voters(group, &nodes);
    Ok(())
}

fn set_leader(group: GroupId, name: &str, topology: &mut Topology, peers: &Peers) -> Checked {
    let node = node_named(name, topology)?;
    let is_voter = data_group(group, topology)?.voter_nodes().any(|voter| voter == node);
    ensure(is_voter, || format!("node {name} is no voter of group {group}"))?;
    ensure(peers.is_fit(node), || format!("node {name} is down or full"))?;
    ensure_quorum(group, topology, peers)?;
    let wish = LeaderWish { node, pinned: true, pending: Some(topology.version) };
    topology.groups.entry(group).and_modify(|plan| plan.wish = Some(wish));
    Ok(())
}

/// Only marks the node. Healing then moves its replicas away and removes it.
fn remove_node(name: &str, topology: &mut Topology, peers: &Peers) -> Checked {
    let (node, version) = (node_named(name, topology)?, topology.version);
    topology.nodes.entry(node).and_modify(|record| record.leaving = Some(version));
    if topology.nodes[&node].member.role != Role::Voter {
        return Ok(());
    }
    let staying: Vec<_> = topology.staying_voters().collect();
    for (group, plan) in topology.data_groups() {
        let is_member = |node| plan.voter_nodes().any(|voter| voter == node);
        let spares: Vec<_> = staying.iter().copied().filter(|&other| !is_member(other)).collect();
        if is_member(node) {
            ensure(spares.iter().any(|&spare| peers.is_fit(spare)), || no_successor(name, group))?;
            ensure_quorum(group, topology, peers)?;
        }
        // Nodes that are already leaving need spares too, and this node may have been one.
        if let Some(stranded) = plan.voter_nodes().filter(|voter| !staying.contains(voter)).nth(spares.len())
        {
            return Err(Refusal::Invalid(no_successor(&topology.name_of(stranded), group)));
        }
    }
    Ok(())
}

fn no_successor(name: &str, group: GroupId) -> String {
    format!(
        "no other node can take {name}'s place in group {group}: start one with --join, or use `group set-voters`"
    )
}

fn data_group(group: GroupId, topology: &Topology) -> Checked<&GroupPlan> {
    let plan = topology.groups.get(&group).filter(|plan| !plan.retired && group != CONTROL_GROUP);
    plan.ok_or_else(|| Refusal::Invalid(format!("there is no group {group}")))
}

fn node_named(name: &str, topology: &Topology) -> Checked<NodeId> {
    let record = topology
        .node_named(name)
        .ok_or_else(|| Refusal::Invalid(format!("there is no node named {name:?}")))?;
    Ok(record.member.id)
}

fn voter_set(names: &[String], topology: &Topology) -> Checked<Vec<NodeId>> {
    ensure(names.len() % 2 == 1, || format!("a group needs an odd number of voters, not {}", names.len()))?;
    let mut nodes = Vec::new();
    for name in names {
        let node = node_named(name, topology)?;
        let record = &topology.nodes[&node];
        ensure(!nodes.contains(&node), || format!("node {name} is named twice"))?;
        ensure(record.member.role == Role::Voter, || format!("node {name} can't vote in its role"))?;
        ensure(record.leaving.is_none(), || format!("node {name} is being removed"))?;
        nodes.push(node);
    }
    Ok(nodes)
}

fn ensure_majority_up(nodes: &[NodeId], topology: &Topology, peers: &Peers) -> Checked {
    let down: Vec<_> =
        nodes.iter().filter(|&&node| !peers.is_alive(node)).map(|&node| topology.name_of(node)).collect();
    ensure(down.len() <= nodes.len() / 2, || {
        format!("these voters would have no quorum; down: {}", down.join(", "))
    })
}

fn ensure_quorum(group: GroupId, topology: &Topology, peers: &Peers) -> Checked {
    match peers.is_majority_up(&topology.groups[&group]) || peers.leader(group).is_some() {
        true => Ok(()),
        false => Err(Refusal::Unavailable(format!("group {group} has no quorum; nothing was changed"))),
    }
}
