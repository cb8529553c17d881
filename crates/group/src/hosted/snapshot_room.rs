//! Making room for a snapshot that does not fit beside the rows which it replaces.

use control::ClusterView;
use protocol::LogIndex;
use replication::{Fault, Replicas};
use ring::GroupId;

/// Gives up the old rows of such replicas, if a majority of the group does without them.
pub(super) fn make_room(replicas: &mut Replicas, cluster: &ClusterView) -> Result<(), Fault> {
    for (group, index) in replicas.without_room().collect::<Vec<_>>() {
        if let Some(held_index) = held_elsewhere(group, cluster).filter(|&held| held >= index) {
            replicas.make_room(group, held_index)?;
        }
    }
    Ok(())
}

/// The index that a majority of the group's voters have applied, without this node. `None` if it has no leader.
pub(super) fn held_elsewhere(group: GroupId, cluster: &ClusterView) -> Option<LogIndex> {
    let peers = &cluster.peers;
    let plan = peers.leader(group).and(cluster.topology()?.groups.get(&group))?;
    let others = plan.voter_nodes().filter(|&node| node != peers.me());
    let mut applied: Vec<_> = others.filter_map(|node| peers.applied_index(node, group)).collect();
    applied.sort_unstable();
    applied.into_iter().nth_back(plan.voter_nodes().count() / 2).filter(|&index| index > LogIndex::ZERO)
}
