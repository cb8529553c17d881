//! Spreading leaders over the nodes.

use std::collections::BTreeMap;

use replication::NodeId;

use crate::leading::Scene;
use crate::topology::{CONTROL_GROUP, LeaderWish, Topology};

/// A node that has just come back is left to catch up for this many election timeouts.
const WARM_UP_TIMEOUTS: u64 = 8;

pub(super) fn spread_leaders(topology: &mut Topology, scene: &Scene) {
    let Scene { peers, now_ms, .. } = *scene;
    let mut led: BTreeMap<NodeId, usize> = BTreeMap::new();
    let mut movable = Vec::new();
    for (&group, plan) in
        topology.groups.iter_mut().filter(|(group, plan)| **group != CONTROL_GROUP && !plan.retired)
    {
        let leader = peers.leader(group).map(|leader| leader.node);
        if let Some(wish) = &mut plan.wish
            && (leader == Some(wish.node) || !peers.is_fit(wish.node))
        {
            wish.pending = None;
            plan.wish.take_if(|wish| !wish.pinned);
        }
        let wished = plan.wish.as_ref().map(|wish| wish.node).filter(|&node| peers.is_fit(node));
        let Some(node) = wished.or(leader) else { continue };
        *led.entry(node).or_default() += 1;
        // A new leader would start the group's move over.
        let is_source = scene.topology.current_move().is_some_and(|current| current.from == group);
        if plan.wish.is_none() && plan.settled && !is_source {
            movable.push((node, plan));
        }
    }
    let warm_up_ms = WARM_UP_TIMEOUTS * scene.config.replication.election_timeout_ms;
    for (leader, plan) in movable {
        let load = |node: &NodeId| led.get(node).copied().unwrap_or(0);
        let ready = plan
            .voter_nodes()
            .filter(|&node| peers.is_fit(node) && peers.steady_for_ms(node, now_ms) > warm_up_ms);
        if let Some(node) = ready.min_by_key(load).filter(|node| load(node) + 1 < load(&leader)) {
            plan.wish = Some(LeaderWish { node, pinned: false, pending: Some(topology.version) });
            *led.entry(node).or_default() += 1;
            *led.entry(leader).or_default() -= 1;
        }
    }
}
