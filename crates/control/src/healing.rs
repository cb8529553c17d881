//! Keeping every group at full strength as nodes come and go.

use placement::Candidate;
use protocol::{CONTROL_GROUP, NodeId, NodeRecord, Topology};

use crate::context::ControlContext;
use crate::layout::{choose_voters, spares};
use crate::peers::Peers;

/// A name passes to a new node once its holder has been down for this many election timeouts.
const NAME_GRACE_TIMEOUTS: u64 = 4;

/// Admits linked nodes that are in no cluster, and records members' new addresses.
pub(super) fn admit_nodes(topology: &mut Topology, context: &ControlContext) {
    let grace_ms = NAME_GRACE_TIMEOUTS * context.timeouts.election_ms;
    for peer in context.peers.iter().filter(|peer| context.peers.is_alive(peer.member.id)) {
        let member = &peer.member;
        if let Some(record) = topology.nodes.get_mut(&member.id) {
            record.member.addresses.clone_from(&member.addresses);
            record.member.site.clone_from(&member.site);
            continue;
        }
        if topology.removed.contains(&member.id)
            || !peer.versions.contains(topology.next_cluster_version())
            || peer.heartbeat.as_ref().is_none_or(|heartbeat| heartbeat.topology.is_some())
        {
            continue;
        }
        if let Some(holder) = topology.node_named(&member.name).map(|record| record.member.id) {
            if !is_down_for(holder, grace_ms, context) {
                continue;
            }
            let version = topology.version;
            topology
                .nodes
                .entry(holder)
                .and_modify(|record| record.leaving = record.leaving.or(Some(version)));
        }
        topology.nodes.insert(member.id, NodeRecord { member: member.clone(), leaving: None });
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
///
/// A spare that worsens the spread over sites is taken if there is no other: a live copy is better than a lost one.
pub(super) fn replace_lost_voters(topology: &mut Topology, context: &ControlContext) {
    // A group without a leader can't change its voters, and `recover` would mistake an empty new replica for a
    // surviving one.
    let led =
        topology.live_groups().map(|(group, _)| group).filter(|&group| context.peers.leader(group).is_some());
    for group in led.collect::<Vec<_>>() {
        let voters: Vec<_> = topology.groups[&group].voter_nodes().collect();
        if let Some(healed) = healed_voters(&voters, topology, context) {
            topology.set_voters(group, &healed);
        }
    }
}

/// `None` if no voter is lost, or none can be replaced.
fn healed_voters(voters: &[NodeId], topology: &Topology, context: &ControlContext) -> Option<Vec<NodeId>> {
    let (lost, sound): (Vec<_>, Vec<_>) = voters.iter().partition(|&&node| {
        topology.nodes[&node].leaving.is_some()
            || is_down_for(node, context.timeouts.replace_after_ms, context)
    });
    if lost.is_empty() {
        return None;
    }
    let spares = spares(topology, voters, context.peers);
    let name = |node: NodeId| &topology.nodes[&node].member.name;
    let shares_name = |node, others: &[NodeId]| others.iter().any(|&other| name(other) == name(node));
    // A node that returns empty under its old name takes its old place, unless another spreads the group better.
    let spare =
        |&node| Candidate { rank: 1, reluctance: (!shares_name(node, &lost)).into(), ..Candidate::new(node) };
    // With too few spares, first replace the voters whose name a new node has taken, then those that are down.
    let urgency = |node| i32::from(shares_name(node, &spares)) + i32::from(!context.peers.is_alive(node));
    let last_resort = |&node| Candidate { rank: 2 + urgency(node), ..Candidate::new(node) };
    let candidates = sound.into_iter().map(Candidate::new).chain(spares.iter().map(spare));
    let candidates = candidates.chain(lost.iter().map(last_resort));
    (!spares.is_empty()).then(|| choose_voters(topology, voters.len(), candidates))
}

/// Grows the control group as voters join, and shrinks it when a leaving voter has no successor.
pub(super) fn size_control_group(topology: &mut Topology, peers: &Peers) {
    let voters: Vec<_> = topology.groups[&CONTROL_GROUP].voter_nodes().collect();
    let size = topology.control_size();
    if voters.len() == size || !topology.groups[&CONTROL_GROUP].settled {
        return;
    }
    let staying = topology.staying_voters().filter(|node| voters.contains(node));
    let candidates = staying.chain(spares(topology, &voters, peers)).map(|node| Candidate {
        rank: (!peers.is_alive(node)).into(),
        reluctance: (!voters.contains(&node)).into(),
        ..Candidate::new(node)
    });
    let chosen = choose_voters(topology, size, candidates);
    if chosen.len() == size && chosen.iter().filter(|&&node| peers.is_alive(node)).count() > size / 2 {
        topology.set_voters(CONTROL_GROUP, &chosen);
    }
}

/// Removes leaving nodes that no longer hold a replica.
pub(super) fn remove_drained_nodes(topology: &mut Topology) {
    let leaving =
        topology.nodes.values().filter(|record| record.leaving.is_some()).map(|record| record.member.id);
    let idle = leaving.filter(|&node| topology.groups.values().all(|plan| plan.replica_on(node).is_none()));
    for node in idle.collect::<Vec<_>>() {
        topology.nodes.remove(&node);
        topology.removed.insert(node);
    }
}

pub(super) fn is_down_for(node: NodeId, duration_ms: u64, context: &ControlContext) -> bool {
    !context.peers.is_alive(node) && context.peers.steady_for_ms(node, context.now_ms) >= duration_ms
}
