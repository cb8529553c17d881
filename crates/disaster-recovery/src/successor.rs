//! The topology with which the survivors go on.

use std::collections::{BTreeMap, BTreeSet};

use control::choose_voters;
use placement::Candidate;
use protocol::{CONTROL_GROUP, Forced, NodeId, Role, Topology};
use ring::{Arcs, GroupId};

use super::inventory::SurvivingReplica;
use super::owners::assign_newest_copies;

/// Versions and serials jump by this much, so that none is reused that only the lost nodes knew of.
const COUNTER_JUMP: u32 = 1 << 12;

/// `next` is the newest topology that a survivor has. A voter must be among the survivors.
pub(super) fn successor(
    mut next: Topology,
    lost: &BTreeSet<NodeId>,
    replicas: Vec<&SurvivingReplica>,
) -> Topology {
    assert!(
        replicas.iter().all(|replica| !lost.contains(&replica.id.node())),
        "a lost node has no inventory"
    );
    next.version += u64::from(COUNTER_JUMP);
    next.next_serial += COUNTER_JUMP;
    give_up_nodes(&mut next, lost);

    let mut by_group: BTreeMap<GroupId, Vec<_>> = BTreeMap::new();
    replicas.into_iter().for_each(|replica| by_group.entry(replica.group).or_default().push(replica));
    by_group.values_mut().for_each(|replicas| rank_logs(replicas, &next));
    let longest = by_group.iter().map(|(&group, replicas)| (group, replicas[0])).collect();

    let (intended, retiring) = match next.reshape.take() {
        Some(reshape) => (reshape.target, reshape.retiring),
        None => (next.ring.clone(), None),
    };
    assign_newest_copies(&mut next.ring, &longest);
    let removed: Vec<_> = longest.keys().copied().filter(|&group| !is_live(group, &next)).collect();
    next.groups.retain(|_, plan| !plan.retired);
    // A group that was removed may have the newest copy of some keys, or the decision on a transaction.
    for &group in &removed {
        let mut plan = longest[&group].plan.clone();
        (plan.retired, plan.wish) = (next.ring.arcs_of(group).is_empty(), None);
        next.groups.insert(group, plan);
    }

    // The recovery counts as a move into every group. That tells their leaders to repair them, and local reads to wait.
    next.last_move = next.take_serial().into();
    for group in next.groups.keys().copied().filter(|&group| group != CONTROL_GROUP).collect::<Vec<_>>() {
        match by_group.get(&group) {
            Some(replicas) => continue_group(group, replicas, &mut next),
            None => start_empty(group, &mut next),
        }
    }
    // The control group holds nothing but the topology, so it simply starts anew.
    next.found_group(CONTROL_GROUP, &choose_survivors(next.control_size(), &next), Arcs::default());

    let revived = removed.into_iter().find(|&group| is_live(group, &next));
    next.begin_reshape(intended, retiring.or(revived));
    next
}

fn is_live(group: GroupId, topology: &Topology) -> bool {
    topology.groups.get(&group).is_some_and(|plan| !plan.retired)
}

fn give_up_nodes(next: &mut Topology, lost: &BTreeSet<NodeId>) {
    next.abandoned.extend(lost);
    for record in next.nodes.values_mut().filter(|record| lost.contains(&record.member.id)) {
        record.leaving = Some(next.version);
    }
    // Voters that were on their way out must stay if they are all that is left.
    if next.staying_voters().next().is_none() {
        let voters = next.nodes.values_mut().filter(|record| record.member.role == Role::Voter);
        voters.filter(|record| !lost.contains(&record.member.id)).for_each(|record| record.leaving = None);
    }
}

/// Puts the replica that the group goes on from first, and drops those whose logs would outvote it.
fn rank_logs(replicas: &mut Vec<&SurvivingReplica>, topology: &Topology) {
    // A later term does not prove that a log has every committed entry, unless a majority is there to elect it.
    let has_all_committed =
        |replica: &SurvivingReplica| replicas.iter().all(|other| replica.log.has_committed_of(&other.log));
    let is_voter = |replica: &SurvivingReplica| topology.nodes[&replica.id.node()].member.role == Role::Voter;
    let rank =
        |replica: &&SurvivingReplica| (has_all_committed(replica), replica.log.last(), is_voter(replica));
    let Some(longest) = replicas.iter().copied().max_by_key(rank) else { return };
    let is_member = |replica: &SurvivingReplica| {
        topology.groups.get(&replica.group).unwrap_or(&longest.plan).replica_on(replica.id.node()).is_some()
    };
    replicas
        .retain(|other| other.id != longest.id && other.log.last() <= longest.log.last() && is_member(other));
    replicas.insert(0, longest);
}

/// Even a group that seems to keep its majority is forced: its voters may have changed since the survivors last heard.
fn continue_group(group: GroupId, replicas: &[&SurvivingReplica], next: &mut Topology) {
    let nodes = former_voters(group, next);
    next.groups.entry(group).and_modify(|plan| {
        plan.goal.voters = replicas.iter().map(|replica| replica.id).collect();
        plan.former.clear();
    });
    force_voters(group, &nodes, next);
}

fn start_empty(group: GroupId, next: &mut Topology) {
    let former = former_voters(group, next);
    let size = next.staying_voters().count().min(former.len());
    let mut nodes = choose_survivors(size - (size + 1) % 2, next);
    next.found_group(group, &nodes, Arcs::default());
    let others: Vec<_> = former.iter().filter(|node| !nodes.contains(node)).copied().collect();
    nodes.extend(others);
    force_voters(group, &nodes[..former.len()], next);
}

fn choose_survivors(size: usize, topology: &Topology) -> Vec<NodeId> {
    choose_voters(topology, size, topology.staying_voters().map(Candidate::new))
}

/// The group's voters, lost ones included. Others stand in for any that have left since the group was removed.
fn former_voters(group: GroupId, topology: &Topology) -> Vec<NodeId> {
    let plan = &topology.groups[&group];
    let mut nodes: Vec<_> = plan.voter_nodes().filter(|node| topology.nodes.contains_key(node)).collect();
    let voters = topology.nodes.values().filter(|record| record.member.role == Role::Voter);
    let others: Vec<_> = voters.map(|record| record.member.id).filter(|node| !nodes.contains(node)).collect();
    nodes.extend(others);
    nodes.truncate(plan.goal.voters.len());
    nodes
}

/// Makes the replicas of the group's goal its voters at once, and `nodes` the next goal. Lost voters keep their
/// places in that, so that healing brings the group back to its size.
fn force_voters(group: GroupId, nodes: &[NodeId], next: &mut Topology) {
    // The new generation raises the term, so no transaction's id is used twice.
    let forced = Forced { generation: next.version, voters: next.groups[&group].goal.voters.clone() };
    let observer_serial = next.take_serial();
    next.set_voters(group, nodes);
    next.groups.entry(group).and_modify(|plan| {
        (plan.forced, plan.observer_serial, plan.last_arrival) =
            (Some(forced), observer_serial, next.last_move);
    });
}
