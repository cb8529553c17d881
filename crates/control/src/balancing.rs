//! Spreading leaders over the nodes and the sites.

use placement::Group;
use protocol::{LeaderWish, NodeId, Topology};
use ring::GroupId;

use crate::context::ControlContext;
use crate::layout::layout_of;
use crate::peers::Peers;

/// A node that has just come back is left to catch up for this many election timeouts.
const WARM_UP_TIMEOUTS: u64 = 8;

pub(super) fn spread_leaders(topology: &mut Topology, context: &ControlContext) {
    let peers = context.peers;
    for (&group, plan) in topology.groups.iter_mut().filter(|(_, plan)| !plan.retired) {
        if let Some(wish) = &mut plan.wish
            && (peers.leader(group).is_some_and(|leader| leader.node == wish.node)
                || !peers.is_fit(wish.node))
        {
            wish.pending = None;
            plan.wish.take_if(|wish| !wish.pinned);
        }
    }
    for (group, node) in
        leader_transfers(topology, peers, |node| peers.is_fit(node) && is_warm(node, context))
    {
        let wish = LeaderWish { node, pinned: false, pending: Some(topology.version) };
        topology.groups.entry(group).and_modify(|plan| plan.wish = Some(wish));
    }
}

/// The fewest changes of leader that even leaders out, each as a group and its next leader.
pub(super) fn leader_transfers(
    topology: &Topology,
    peers: &Peers,
    can_lead: impl Fn(NodeId) -> bool,
) -> Vec<(GroupId, NodeId)> {
    let leaderships = topology.data_groups().filter_map(|(group, plan)| {
        let wished = plan.wish.as_ref().map(|wish| wish.node).filter(|&node| peers.is_fit(node));
        let leader = wished.or(peers.leader(group).map(|leader| leader.node));
        let leader = leader.filter(|node| topology.nodes.contains_key(node))?;
        // A new leader would have to restart the move of keys out of the group.
        let is_source = topology.current_move().is_some_and(|current| current.from == group);
        let is_movable = plan.wish.is_none() && plan.settled && !is_source;
        let spares = plan.voter_nodes().filter(|&node| is_movable && node != leader && can_lead(node));
        Some((group, Group { size: 1, voters: vec![leader], spares: spares.collect(), pinned: None }))
    });
    let (groups, leaderships): (Vec<_>, Vec<_>) = leaderships.unzip();
    let balanced = layout_of(topology).balance(&leaderships);
    let changes = groups.into_iter().zip(leaderships).zip(balanced);
    changes
        .filter(|((_, now), next)| now.voters != *next)
        .map(|((group, _), next)| (group, next[0]))
        .collect()
}

pub(super) fn is_warm(node: NodeId, context: &ControlContext) -> bool {
    let warm_up_ms = WARM_UP_TIMEOUTS * context.timeouts.election_ms;
    context.peers.steady_for_ms(node, context.now_ms) > warm_up_ms
}
