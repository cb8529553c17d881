//! Choosing where an observer gets each group's entries.
//!
//! One observer of a site, its relay, pulls from the voters and feeds the others. All of them apply the
//! same rule to the same heartbeats, so they agree on it without an election. If they briefly don't, the
//! entries just cross between the sites twice.

use control::{ClusterView, Peer};
use protocol::{GroupPlan, LogIndex, NodeId, ReplicaId, Role, Topology};
use replication::{Replica, Replicas};
use ring::GroupId;

/// A node this stale is passed over as a source, if there is a better one.
const BEHIND_MS: u64 = 2_000;

/// Does nothing unless this node is an observer.
pub(super) fn choose_sources(replicas: &mut Replicas, cluster: &ClusterView) {
    let me = cluster.me();
    let Some(topology) = cluster.topology().filter(|_| me.role == Role::Observer) else { return };
    let relay = relay(topology, cluster).filter(|&relay| relay != me.id);
    // After a recovery, an observer that had the best copy votes until the voters have it.
    for (group, plan) in topology.data_groups().filter(|(_, plan)| plan.replica_on(me.id).is_none()) {
        let source = relay
            .and_then(|relay| topology.replica_for(group, relay))
            .or_else(|| best_voter(group, plan, replicas.get(group).and_then(Replica::source), cluster));
        if let (Some(source), Some((replica, host))) = (source, replicas.get_mut(group)) {
            // A snapshot under way is worth more than a better source, for as long as its sender exists.
            let is_busy = replica
                .snapshot_sender()
                .is_some_and(|sender| topology.replica_for(group, sender.node()) == Some(sender));
            if !is_busy {
                replica.follow(host, source);
            }
        }
    }
}

/// Stops keeping log for observers that were removed, or that turned to another source while the link was down.
pub(super) fn review_subscribers(replicas: &mut Replicas, cluster: &ClusterView) {
    let Some(topology) = cluster.topology() else { return };
    let subscribers =
        replicas.iter().flat_map(|(group, replica)| replica.subscribers().map(move |id| (group, id)));
    for (group, id) in subscribers.collect::<Vec<_>>() {
        let (replica, _) = replicas.get_mut(group).expect("just listed");
        if topology.removed.contains(&id.node()) {
            replica.unsubscribe(id);
        } else if let Some(applied) = cluster.peers.applied_index(id.node(), group) {
            replica.record_fed(id, applied);
        }
    }
}

fn relay(topology: &Topology, cluster: &ClusterView) -> Option<NodeId> {
    let neighbours = cluster.peers.iter().filter(|peer| peer.member.site == cluster.me().site);
    let observers =
        neighbours.filter(|peer| topology.observes(peer.member.id) && cluster.peers.is_fit(peer.member.id));
    let rank = |peer: &Peer| {
        (peer.heartbeat.as_ref().is_none_or(|heartbeat| heartbeat.cut_off), is_behind(peer), peer.member.id)
    };
    observers.map(rank).min().map(|(_, _, node)| node)
}

/// A follower is preferred, so that observers add nothing to the leader's work. Among equals the `current` source
/// stays, and a hash spreads the sites over the voters.
fn best_voter(
    group: GroupId,
    plan: &GroupPlan,
    current: Option<ReplicaId>,
    cluster: &ClusterView,
) -> Option<ReplicaId> {
    let (peers, site) = (&cluster.peers, &cluster.me().site);
    let leader = peers.leader(group).map(|leader| leader.node);
    let rank = |&id: &ReplicaId| {
        let peer = peers.get(id.node()).filter(|_| peers.is_alive(id.node()))?;
        let spread = xxhash_rust::xxh3::xxh3_64(&storage::record_bytes(&(site, id)));
        let is_empty = peers.applied_index(id.node(), group).is_none_or(|index| index == LogIndex::ZERO);
        let drawbacks = [is_empty, is_behind(peer), peer.member.site != *site, leader == Some(id.node())];
        Some((drawbacks, current != Some(id), spread, id))
    };
    plan.goal.voters.iter().chain(&plan.former).filter_map(rank).min().map(|(.., id)| id)
}

fn is_behind(peer: &Peer) -> bool {
    peer.heartbeat
        .as_ref()
        .and_then(|heartbeat| heartbeat.progress.stale_ms)
        .is_none_or(|stale_ms| stale_ms >= BEHIND_MS)
}
