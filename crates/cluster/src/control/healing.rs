//! Keeping every group at full strength as nodes come and go.

use replication::NodeId;

use crate::leading::Scene;
use crate::peers::Peers;
use crate::topology::{CONTROL_GROUP, Seat, Topology};

/// A name passes to a new node once its holder has been down for this many election timeouts.
const NAME_GRACE_TIMEOUTS: u64 = 4;

/// Admits linked nodes that belong nowhere, and follows members to new addresses.
pub(super) fn admit_nodes(topology: &mut Topology, scene: &Scene) {
    let grace_ms = NAME_GRACE_TIMEOUTS * scene.config.replication.election_timeout_ms;
    for peer in scene.peers.iter().filter(|peer| scene.peers.is_alive(peer.member.id)) {
        let member = &peer.member;
        if let Some(seat) = topology.nodes.get_mut(&member.id) {
            seat.member.addresses.clone_from(&member.addresses);
            seat.member.site.clone_from(&member.site);

            continue;
        }
        if topology.removed.contains(&member.id)
            || peer.pulse.as_ref().is_none_or(|pulse| pulse.topology.is_some())
        {
            continue;
        }
        if let Some(holder) = topology.seat_named(&member.name).map(|seat| seat.member.id) {
            if !is_down_for(holder, grace_ms, scene) {
                continue;
            }
            let version = topology.version;
            topology.nodes.entry(holder).and_modify(|seat| seat.leaving = seat.leaving.or(Some(version)));
        }
        topology.nodes.insert(member.id, Seat { member: member.clone(), leaving: None });
    }
}

pub(super) fn note_settled_groups(topology: &mut Topology, peers: &Peers) {
    for (&group, plan) in topology.groups.iter_mut().filter(|(_, plan)| !plan.settled) {
        if peers.claim(group).is_some_and(|(_, claim)| claim.settled_goal == Some(plan.goal.version)) {
            plan.settled = true;
            plan.former.clear();
        }
    }
}

/// Replaces voters that are leaving or long dead, where there is a spare node.
pub(super) fn replace_lost_voters(topology: &mut Topology, scene: &Scene) {
    let lost: Vec<Seat> = (topology.nodes.values())
        .filter(|seat| {
            seat.leaving.is_some() || is_down_for(seat.member.id, scene.config.replace_after_ms, scene)
        })
        .cloned()
        .collect();
    for seat in lost {
        let held =
            topology.live_groups().filter(|(_, plan)| plan.voter_nodes().any(|node| node == seat.member.id));
        // Without a leader nothing can change, and a rescue would take an empty newcomer for a survivor.
        for group in held
            .map(|(group, _)| group)
            .filter(|&group| scene.peers.leader(group).is_some())
            .collect::<Vec<_>>()
        {
            let mut nodes: Vec<_> = topology.groups[&group].voter_nodes().collect();
            let mut spares = spares(&nodes, topology, scene.peers);
            spares.sort_by_key(|spare| topology.nodes[spare].member.name != seat.member.name);
            if let Some(&spare) = spares.first() {
                nodes.retain(|&node| node != seat.member.id);
                nodes.push(spare);
                topology.set_voters(group, &nodes);
            }
        }
    }
}

/// Grows the control group as voters join, and shrinks it when a leaving voter has no successor.
pub(super) fn size_control_group(topology: &mut Topology, peers: &Peers) {
    let mut nodes: Vec<_> = topology.groups[&CONTROL_GROUP].voter_nodes().collect();
    let size = topology.control_size();
    if nodes.len() == size || !topology.groups[&CONTROL_GROUP].settled {
        return;
    }
    nodes.extend(spares(&nodes, topology, peers));
    nodes.retain(|node| topology.nodes[node].leaving.is_none());
    nodes.sort_by_key(|&node| !peers.is_alive(node));
    if let Some(chosen) = nodes.get(..size).filter(|chosen| peers.is_alive(chosen[size / 2])) {
        topology.set_voters(CONTROL_GROUP, chosen);
    }
}

/// Removes leaving nodes that no longer hold a replica.
pub(super) fn dismiss_nodes(topology: &mut Topology) {
    let leaving = topology.nodes.values().filter(|seat| seat.leaving.is_some()).map(|seat| seat.member.id);
    let idle = leaving.filter(|&node| topology.groups.values().all(|plan| plan.replica_on(node).is_none()));
    for node in idle.collect::<Vec<_>>() {
        topology.nodes.remove(&node);
        topology.removed.insert(node);
    }
}

/// The nodes that could join `voters`, least loaded first.
fn spares(voters: &[NodeId], topology: &Topology, peers: &Peers) -> Vec<NodeId> {
    topology
        .voters_by_load()
        .into_iter()
        .filter(|&node| peers.is_fit(node) && !voters.contains(&node))
        .collect()
}

fn is_down_for(node: NodeId, duration_ms: u64, scene: &Scene) -> bool {
    !scene.peers.is_alive(node) && scene.peers.steady_for_ms(node, scene.now_ms) >= duration_ms
}
