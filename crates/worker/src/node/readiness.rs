//! Judging whether this node can serve as much as any other.
//!
//! A group that is down is down for all nodes, and to call them all unready would stop the other groups too.

use protocol::{Readiness, Role, Topology, Unready};
use ring::GroupId;

use super::Node;

#[derive(Default)]
pub(super) struct Judgement {
    readiness: Readiness,
    /// [`control::Peers::revision`] when it was made.
    peers_revision: u64,
    /// When the node last served as much as any other.
    level_ms: Option<u64>,
}

impl Node {
    /// As of the last turn.
    pub fn readiness(&self) -> &Readiness {
        &self.judgement.readiness
    }

    /// Whether the node is in a cluster, is not stopping, and knows a live leader of every data group.
    pub fn serves_every_key(&self) -> bool {
        self.readiness().unready.is_none() && self.readiness().leaderless.is_empty()
    }

    /// Each tick and each new heartbeat, also this node's own, changes the peers' revision.
    pub(super) fn judge_readiness(&mut self) {
        if std::mem::replace(&mut self.judgement.peers_revision, self.peers.revision) == self.peers.revision {
            return;
        }
        let Some(topology) = self.membership.topology() else { return };
        let (leaderless, now_ms): (Vec<_>, _) = (self.leaderless_groups().collect(), self.clock.now_ms);
        let unready = if self.stopping {
            Some(Unready::Stopping)
        } else if leaderless.len() == topology.data_groups().count() && !self.hears_majority(topology) {
            Some(Unready::CutOff)
        } else if self.do_others_serve_more(topology, leaderless.len()) {
            // When a leader dies, each node learns of it before it hears that the others have.
            let grace_ms = self.config.replication.election_timeout_ms;
            let is_settled = self.judgement.level_ms.is_none_or(|level_ms| now_ms - level_ms > grace_ms);
            is_settled.then_some(Unready::OthersServeMore)
        } else {
            self.judgement.level_ms = Some(now_ms);
            None
        };
        self.judgement.readiness = Readiness { unready, leaderless };
    }

    pub(super) fn leaderless_groups(&self) -> impl Iterator<Item = GroupId> {
        let groups = self.membership.topology().into_iter().flat_map(Topology::data_groups);
        groups.map(|(group, _)| group).filter(|&group| self.peers.leader(group).is_none())
    }

    fn hears_majority(&self, topology: &Topology) -> bool {
        let voters = topology.nodes.values().filter(|record| record.member.role == Role::Voter);
        let (heard, unheard): (Vec<_>, Vec<_>) =
            voters.partition(|record| self.peers.heartbeat_of(record.member.id).is_some());
        heard.len() > unheard.len()
    }

    fn do_others_serve_more(&self, topology: &Topology, leaderless: usize) -> bool {
        let others = topology.nodes.keys().filter(|&&node| node != self.outbox.me);
        others.filter_map(|&node| self.peers.heartbeat_of(node)).any(|heartbeat| {
            // One that has not heard of a new group does not miss its leader.
            let is_current = heartbeat.topology.is_some_and(|(_, version)| version >= topology.version);
            is_current && !heartbeat.stopping && heartbeat.progress.leaderless_groups < leaderless
        })
    }
}
