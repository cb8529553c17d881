//! Moving replicas to where they belong, one group at a time.
//!
//! The topology only says that a rebalance is under way. The plan follows from it and from which nodes are
//! up, so a new leader of the control group plans the rest again.

use placement::{Candidate, Group, Layout};
use protocol::{CONTROL_GROUP, GroupPlan, NodeId, RebalancePlan, Refusal, ReplicaMove, Topology, group_name};
use ring::GroupId;

use super::{balancing, healing};
use crate::context::ControlContext;
use crate::layout::{choose_voters, layout_of, place_control, spares};
use crate::peers::Peers;

/// A rebalance waits this many election timeouts for a node that went down, which may only be restarting.
const RESTART_TIMEOUTS: u64 = 40;

/// One change of a group's voters. Those that join have caught up before any leaves.
struct Step {
    group: GroupId,
    staying: Vec<NodeId>,
    leaving: Vec<NodeId>,
    joining: Vec<NodeId>,
}

/// The steps that are planned and have not begun.
#[derive(Default)]
pub(super) struct Rebalancer {
    steps: Vec<Step>,
}

impl Rebalancer {
    /// Begins the next step once the last has ended, and ends the rebalance when replicas and leaders are
    /// even.
    pub fn advance(&mut self, topology: &mut Topology, context: &ControlContext) {
        let Some(version) = topology.rebalancing else { return };
        revert_stuck_steps(version, topology, context);
        if ensure_at_rest(topology, context.peers).is_err() || is_any_voter_restarting(topology, context) {
            return;
        }
        // A step is dropped only once the topology shows it, because a proposed topology may never commit.
        self.steps.retain(|step| step.is_pending(topology));
        if !self.steps.first().is_some_and(|step| step.is_still_valid(topology, context.peers)) {
            if is_transferring_leaders(topology) {
                return;
            }
            self.steps = plan(topology, context.peers);
        }
        match self.steps.first() {
            Some(step) => topology.set_voters(step.group, &step.next_voters()),
            None => topology.rebalancing = None,
        }
    }
}

impl Step {
    /// Those that join come last, where [`revert_stuck_steps`] finds them.
    fn next_voters(&self) -> Vec<NodeId> {
        [&self.staying[..], &self.joining].concat()
    }

    fn former_voters(&self) -> Vec<NodeId> {
        [&self.staying[..], &self.leaving].concat()
    }

    /// Whether the group still has the voters that the step starts from.
    fn is_pending(&self, topology: &Topology) -> bool {
        let former = self.former_voters();
        topology.groups.get(&self.group).is_some_and(|plan| {
            !plan.retired
                && plan.goal.voters.len() == former.len()
                && plan.voter_nodes().all(|node| former.contains(&node))
        })
    }

    /// Whether its nodes are still usable, the spread gets no worse, and no pinned leader leaves.
    fn is_still_valid(&self, topology: &Topology, peers: &Peers) -> bool {
        let (layout, next, usable) = (layout_of(topology), self.next_voters(), spares(topology, &[], peers));
        next.iter().all(|node| usable.contains(node))
            && layout.spread(&next) <= layout.spread(&self.former_voters())
            && pinned_leader(&topology.groups[&self.group]).is_none_or(|node| !self.leaving.contains(&node))
    }
}

/// What a rebalance would do from here on.
pub(crate) fn preview_rebalance(topology: &Topology, peers: &Peers) -> Result<RebalancePlan, Refusal> {
    let under_way = topology.rebalancing.is_some();
    if !under_way {
        ensure_at_rest(topology, peers)?;
    }
    let describe = |step: Step| ReplicaMove {
        group: step.group,
        from: topology.sorted_names(step.leaving),
        to: topology.sorted_names(step.joining),
    };
    Ok(RebalancePlan {
        moves: plan(topology, peers).into_iter().map(describe).collect(),
        leaders_uneven: is_transferring_leaders(topology)
            || !balancing::leader_transfers(topology, peers, |node| peers.is_fit(node)).is_empty(),
        left_out: topology.sorted_names(topology.staying_voters().filter(|&node| !peers.is_fit(node))),
        under_way,
    })
}

/// Changes nothing if a rebalance is under way, or has nothing to do.
pub(super) fn begin(topology: &mut Topology, peers: &Peers) -> Result<(), Refusal> {
    if topology.rebalancing.is_none() && preview_rebalance(topology, peers)?.has_work() {
        topology.rebalancing = Some(topology.version);
    }
    Ok(())
}

/// The steps that spread a group over more sites or hosts come first.
fn plan(topology: &Topology, peers: &Peers) -> Vec<Step> {
    let layout = layout_of(topology);
    let constraints = |group| constraints(group, topology, &layout, peers);
    let ids: Vec<_> = topology.data_groups().map(|(group, _)| group).collect();
    let data = layout.balance(&ids.iter().copied().map(constraints).collect::<Vec<_>>());
    let control = place_control(&layout, &constraints(CONTROL_GROUP), &data);
    let steps =
        [(CONTROL_GROUP, control)].into_iter().chain(ids.into_iter().zip(data)).map(|(group, next)| {
            let held = &topology.groups[&group];
            let (staying, leaving): (Vec<_>, _) = held.voter_nodes().partition(|node| next.contains(node));
            let joining = next.into_iter().filter(|node| !staying.contains(node)).collect();
            Step { group, staying, leaving, joining }
        });
    let mut steps: Vec<_> = steps.filter(|step| !step.joining.is_empty()).collect();
    steps.sort_by_key(|step| layout.spread(&step.next_voters()) == layout.spread(&step.former_voters()));
    steps
}

/// The nodes that a group may move to. A group with a voter down moves only to improve its spread, and one without
/// a leader can't move.
fn constraints(group: GroupId, topology: &Topology, layout: &Layout<NodeId>, peers: &Peers) -> Group<NodeId> {
    let plan = &topology.groups[&group];
    let voters: Vec<_> = plan.voter_nodes().collect();
    let spares = if peers.leader(group).is_some() { spares(topology, &voters, peers) } else { Vec::new() };
    let free = Group { size: voters.len(), voters, spares, pinned: pinned_leader(plan) };
    if free.voters.iter().all(|&node| peers.is_alive(node)) {
        return free;
    }
    // Of two voters on one site or host, the one that is down leaves.
    let weigh = |candidate: Candidate<_>| match (candidate.is_new, peers.is_alive(candidate.voter)) {
        (false, true) => candidate,
        (false, false) => Candidate { reluctance: 2, ..candidate },
        (true, _) => Candidate { reluctance: 3, ..candidate },
    };
    let mended = choose_voters(topology, free.size, free.candidates().map(weigh));
    let is_better = layout.spread(&mended) < layout.spread(&free.voters);
    Group { voters: if is_better { mended } else { free.voters }, spares: Vec::new(), ..free }
}

/// Goes back to the former voters where one that joins is full or stays down, and so would never catch up.
fn revert_stuck_steps(since_version: u64, topology: &mut Topology, context: &ControlContext) {
    let is_stuck = |node| context.peers.is_disk_full(node) || stays_down(node, context);
    let stuck = topology.live_groups().filter(|(_, plan)| !plan.settled && plan.goal.version > since_version);
    let returns = stuck.filter_map(|(group, plan)| {
        let voters: Vec<_> = plan.voter_nodes().collect();
        let former: Vec<_> = plan.former.iter().map(|id| id.node()).collect();
        let (staying, joining) = voters.split_at(voters.len().checked_sub(former.len())?);
        let usable = spares(topology, &voters, context.peers);
        let can_return =
            context.peers.leader(group).is_some() && former.iter().all(|node| usable.contains(node));
        (can_return && joining.iter().copied().any(is_stuck)).then(|| (group, [staying, &former].concat()))
    });
    for (group, voters) in returns.collect::<Vec<_>>() {
        topology.set_voters(group, &voters);
    }
}

fn ensure_at_rest(topology: &Topology, peers: &Peers) -> Result<(), Refusal> {
    topology.ensure_ring_at_rest()?;
    for (group, plan) in topology.live_groups() {
        if !plan.settled {
            return Err(Refusal::NotYet(format!("{} is still changing its voters", group_name(group))));
        }
        if peers.leader(group).is_none() && peers.is_majority_up(plan) {
            return Err(Refusal::NotYet(format!("{} is electing a leader", group_name(group))));
        }
    }
    Ok(())
}

fn is_any_voter_restarting(topology: &Topology, context: &ControlContext) -> bool {
    topology.staying_voters().any(|node| match context.peers.is_alive(node) {
        true => {
            !balancing::is_warm(node, context)
                || context.peers.heartbeat_of(node).is_none_or(|heartbeat| heartbeat.stopping)
        }
        false => !stays_down(node, context),
    })
}

fn stays_down(node: NodeId, context: &ControlContext) -> bool {
    let restart_ms = RESTART_TIMEOUTS * context.timeouts.election_ms;
    healing::is_down_for(node, restart_ms.min(context.timeouts.replace_after_ms), context)
}

fn is_transferring_leaders(topology: &Topology) -> bool {
    topology.data_groups().any(|(_, plan)| plan.wish.as_ref().is_some_and(|wish| wish.pending.is_some()))
}

fn pinned_leader(plan: &GroupPlan) -> Option<NodeId> {
    plan.wish.as_ref().filter(|wish| wish.pinned).map(|wish| wish.node)
}
