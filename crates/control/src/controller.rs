//! What the control group's leader does to the topology without being asked.

use std::collections::{BTreeMap, BTreeSet};

use protocol::Topology;
use ring::GroupId;

use crate::context::ControlContext;
use crate::rebalancing::Rebalancer;
use crate::{balancing, healing, upgrading, volumes};

/// What the control group's leader remembers during its term.
#[derive(Default)]
pub struct Controller {
    /// When it first saw each group as retired.
    retired_ms: BTreeMap<GroupId, u64>,
    rebalancer: Rebalancer,
}

impl Controller {
    /// The next version of the topology, if the cluster needs one.
    pub fn plan(&mut self, context: &ControlContext) -> Option<Topology> {
        let mut next = context.topology.clone();
        next.version += 1;
        healing::admit_nodes(&mut next, context);
        volumes::number_paths(&mut next);
        healing::note_settled_groups(&mut next, context.peers);
        healing::replace_lost_voters(&mut next, context);
        healing::size_control_group(&mut next, context.peers);
        healing::remove_drained_nodes(&mut next);
        upgrading::advance(&mut next, context.topology.version, context.peers);
        balancing::spread_leaders(&mut next, context);
        self.rebalancer.advance(&mut next, context);
        self.drop_retired_groups(&mut next, context);
        assert_voters_are_distinct(&next);
        next.version -= 1;
        (next != *context.topology).then(|| Topology { version: next.version + 1, ..next })
    }

    /// A retired group stays for as long as a router could ask it for a receipt, or a group for a decision.
    fn drop_retired_groups(&mut self, topology: &mut Topology, context: &ControlContext) {
        let may_be_awaited = |home| {
            let homes = |group| {
                context
                    .peers
                    .heartbeat_of(context.peers.leader(group)?.node)?
                    .progress
                    .awaited_groups
                    .as_ref()
            };
            context
                .topology
                .data_groups()
                .any(|(group, _)| homes(group).is_none_or(|homes| homes.contains(&home)))
        };
        topology.groups.retain(|&group, plan| {
            !plan.retired
                || may_be_awaited(group)
                || context.now_ms - *self.retired_ms.entry(group).or_insert(context.now_ms)
                    <= 2 * context.timeouts.leaderless_ms
        });
    }
}

/// Two replicas of a group on one node would count twice towards a majority, and fail together.
fn assert_voters_are_distinct(topology: &Topology) {
    for (group, plan) in topology.live_groups() {
        let nodes: BTreeSet<_> = plan.voter_nodes().collect();
        assert!(!nodes.is_empty(), "group {group} has no voter");
        assert_eq!(nodes.len(), plan.goal.voters.len(), "group {group} has two voters on one node");
    }
}
