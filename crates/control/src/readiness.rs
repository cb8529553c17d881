//! Deciding whether clients should be sent to this node.
//!
//! A node is ready if it can serve as many groups as any other node. If one group that is down made every node
//! unready, a load balancer would cut clients off from the other groups too.

use protocol::{Readiness, Role, Topology, Unready};

use crate::cluster_view::ClusterView;
use crate::peers::Peers;

#[derive(Default)]
pub struct ReadinessCheck {
    readiness: Readiness,
    /// [`Peers::revision`] at the last check.
    peers_revision: u64,
    /// When the node last served as much as any other.
    caught_up_ms: Option<u64>,
}

impl ReadinessCheck {
    /// The result of the last check.
    pub fn readiness(&self) -> &Readiness {
        &self.readiness
    }

    /// Does nothing unless there was a tick or a new heartbeat, this node's own included.
    pub fn update(&mut self, cluster: &ClusterView, is_stopping: bool) {
        let (peers, now_ms) = (&cluster.peers, cluster.now_ms());
        if std::mem::replace(&mut self.peers_revision, peers.revision) == peers.revision {
            return;
        }
        let Some(topology) = cluster.topology() else { return };
        let leaderless: Vec<_> = cluster.leaderless_groups().collect();
        let unready = if is_stopping {
            Some(Unready::Stopping)
        } else if leaderless.len() == topology.data_groups().count() && !hears_majority(topology, peers) {
            Some(Unready::CutOff)
        } else if do_others_serve_more(leaderless.len(), topology, peers) {
            // When a leader dies, each node learns of it before it hears that the others have.
            let grace_ms = cluster.timeouts.election_ms;
            let has_lasted = self.caught_up_ms.is_none_or(|caught_up_ms| now_ms - caught_up_ms > grace_ms);
            has_lasted.then_some(Unready::OthersServeMore)
        } else {
            self.caught_up_ms = Some(now_ms);
            None
        };
        self.readiness = Readiness { unready, leaderless };
    }
}

fn hears_majority(topology: &Topology, peers: &Peers) -> bool {
    let voters = topology.nodes.values().filter(|record| record.member.role == Role::Voter);
    let (heard, unheard): (Vec<_>, Vec<_>) =
        voters.partition(|record| peers.heartbeat_of(record.member.id).is_some());
    heard.len() > unheard.len()
}

fn do_others_serve_more(leaderless: usize, topology: &Topology, peers: &Peers) -> bool {
    let others = topology.nodes.keys().filter(|&&node| node != peers.me());
    others.filter_map(|&node| peers.heartbeat_of(node)).any(|heartbeat| {
        // A node with an older topology does not count a new group as leaderless.
        let is_current = heartbeat.topology.is_some_and(|(_, version)| version >= topology.version);
        is_current && !heartbeat.stopping && heartbeat.progress.leaderless_groups < leaderless
    })
}
