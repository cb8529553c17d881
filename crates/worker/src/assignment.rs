//! Which worker has which group: its replica, if the node has one, and the route to its leader.
//!
//! A group stays with its worker until the process ends, because a node must number its batches for a group in order.

use std::collections::BTreeMap;

use protocol::{CONTROL_GROUP, GroupPlan, MAIN_WORKER, NodeId, Topology};
use ring::GroupId;

#[derive(Clone)]
pub(crate) struct Assignment {
    workers: usize,
    by_group: BTreeMap<GroupId, usize>,
    /// How many workers have replicas of data groups, and how many have routes to any. Both are at least 1.
    pub hosting_workers: usize,
    pub routing_workers: usize,
}

/// What a group asks of this node, from the most work to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Duty {
    Leading,
    Replicating,
    Routing,
}

impl Assignment {
    pub fn new(workers: usize) -> Self {
        Self {
            workers,
            by_group: [(CONTROL_GROUP, MAIN_WORKER)].into(),
            hosting_workers: 1,
            routing_workers: 1,
        }
    }

    /// `None` for a group that this node has not heard of.
    #[inline]
    pub fn worker_of(&self, group: GroupId) -> Option<usize> {
        if self.workers == 1 { Some(MAIN_WORKER) } else { self.by_group.get(&group).copied() }
    }

    /// Gives each new group to the worker with the fewest of its kind.
    pub fn extend(&mut self, topology: &Topology, me: NodeId) {
        let duty_of = |group, plan: &GroupPlan| {
            // Placement lists the intended leader first.
            let leader = plan.wish.as_ref().map(|wish| wish.node).or_else(|| plan.voter_nodes().next());
            match topology.replica_for(group, me) {
                Some(_) if leader == Some(me) => Duty::Leading,
                Some(_) => Duty::Replicating,
                None => Duty::Routing,
            }
        };
        let data_groups = topology.groups.iter().filter(|(group, _)| **group != CONTROL_GROUP);
        let mut groups: Vec<_> = data_groups
            .map(|(&group, plan)| (!self.by_group.contains_key(&group), duty_of(group, plan), group))
            .collect();
        groups.sort_unstable();
        // For each worker, how many of its groups ask at least for each duty.
        let mut counts = vec![[0; 3]; self.workers];
        for (_, duty, group) in groups {
            let emptiest =
                (0..self.workers).min_by_key(|&worker| (counts[worker][duty as usize], counts[worker]));
            let worker = *self.by_group.entry(group).or_insert(emptiest.expect("a node has a worker"));
            counts[worker][duty as usize..].iter_mut().for_each(|count| *count += 1);
        }
        let workers_with =
            |duty: Duty| counts.iter().filter(|counts| counts[duty as usize] > 0).count().max(1);
        (self.hosting_workers, self.routing_workers) =
            (workers_with(Duty::Replicating), workers_with(Duty::Routing));
    }
}
