//! Choosing where an observer gets each group's entries.
//!
//! One observer of a site, its relay, pulls from the voters and feeds the others. All of them apply the
//! same rule to the same heartbeats, so they agree on it without an election. If they briefly don't, the
//! stream just crosses twice.

use control::Peer;
use protocol::{GroupPlan, NodeId, ReplicaId, Role, Topology};
use ring::GroupId;

use super::Node;

/// A node this stale is passed over as a source, if there is a better one.
const BEHIND_MS: u64 = 2_000;

impl Node {
    pub(super) fn choose_sources(&mut self) {
        let Some(topology) = self.membership.topology().filter(|_| self.config.member.role == Role::Observer)
        else {
            return;
        };
        let relay = self.relay(topology).filter(|&relay| relay != self.outbox.me);
        // After a recovery, an observer that had the best copy votes until the voters have it.
        for (group, plan) in
            topology.data_groups().filter(|(_, plan)| plan.replica_on(self.outbox.me).is_none())
        {
            let source = relay
                .and_then(|relay| topology.replica_for(group, relay))
                .or_else(|| self.best_voter(group, plan));
            if let (Some(source), Some((replica, host))) = (source, self.replicas.get_mut(group)) {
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

    /// Lets go of log for observers that were removed, or that turned to another source while the link was down.
    pub(super) fn review_subscribers(&mut self) {
        let Some(topology) = self.membership.topology() else { return };
        let subscribers = self
            .replicas
            .iter()
            .flat_map(|(group, replica)| replica.subscribers().map(move |id| (group, id)));
        for (group, id) in subscribers.collect::<Vec<_>>() {
            let (replica, _) = self.replicas.get_mut(group).expect("just listed");
            if topology.removed.contains(&id.node()) {
                replica.unsubscribe(id);
            } else if let Some(applied) =
                self.peers.heartbeat_of(id.node()).and_then(|heartbeat| heartbeat.applied_index(group))
            {
                replica.note_fed(id, applied);
            }
        }
    }

    /// Whether some group has no voter that this node hears from.
    pub(super) fn is_cut_off(&self) -> bool {
        let unheard = |plan: &GroupPlan| !plan.voter_nodes().any(|node| self.peers.is_alive(node));
        self.membership
            .topology()
            .is_none_or(|topology| topology.data_groups().any(|(_, plan)| unheard(plan)))
    }

    fn relay(&self, topology: &Topology) -> Option<NodeId> {
        let neighbours = self.peers.iter().filter(|peer| peer.member.site == self.config.member.site);
        let observers =
            neighbours.filter(|peer| topology.observes(peer.member.id) && self.peers.is_fit(peer.member.id));
        let rank = |peer: &Peer| {
            (
                peer.heartbeat.as_ref().is_none_or(|heartbeat| heartbeat.cut_off),
                is_behind(peer),
                peer.member.id,
            )
        };
        observers.map(rank).min().map(|(_, _, node)| node)
    }

    /// A follower is preferred, so that observers add nothing to the leader's work.
    fn best_voter(&self, group: GroupId, plan: &GroupPlan) -> Option<ReplicaId> {
        let leader = self.peers.leader(group).map(|leader| leader.node);
        let site = &self.config.member.site;
        let current = self.replicas.get(group).and_then(|replica| replica.source());
        let rank = |&id: &ReplicaId| {
            let peer = self.peers.get(id.node()).filter(|_| self.peers.is_alive(id.node()))?;
            let spread = xxhash_rust::xxh3::xxh3_64(&storage::record_bytes(&(site, id)));
            let is_empty =
                peer.heartbeat.as_ref().and_then(|heartbeat| heartbeat.applied_index(group)).unwrap_or(0)
                    == 0;
            let drawbacks = [is_empty, is_behind(peer), peer.member.site != *site, leader == Some(id.node())];
            Some((drawbacks, current != Some(id), spread, id))
        };
        plan.goal.voters.iter().chain(&plan.former).filter_map(rank).min().map(|(.., id)| id)
    }
}

fn is_behind(peer: &Peer) -> bool {
    peer.heartbeat
        .as_ref()
        .and_then(|heartbeat| heartbeat.progress.stale_ms)
        .is_none_or(|stale_ms| stale_ms >= BEHIND_MS)
}
