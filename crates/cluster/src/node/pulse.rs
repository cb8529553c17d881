//! Making this node's pulse, and listening to those of others.

use replication::{NodeId, record_bytes};

use super::Node;
use crate::Output;
use crate::mail::Letter;
use crate::peers::{Claim, Pulse};

impl Node {
    pub(super) fn hear(&mut self, from: NodeId, pulse: Pulse) {
        let own_cluster = self.membership.topology().map(|topology| topology.cluster);
        if pulse.topology.zip(own_cluster).is_some_and(|((theirs, _), ours)| theirs != ours) {
            return;
        }
        let was_alive = self.peers.is_alive(from);
        for claim in
            self.peers.hear(from, pulse, self.clock.now_ms).into_iter().flat_map(|pulse| &pulse.claims)
        {
            self.replicas.hear(from, claim.group, claim.term);
        }
        if !was_alive {
            self.judge_peers();
        }
        self.spread_topology();
    }

    /// Tells the peers at once if anything in the pulse has changed.
    pub(super) fn refresh_pulse(&mut self) {
        if self.current_pulse() != self.pulse {
            self.publish_pulse();
        }
    }

    pub(super) fn publish_pulse(&mut self) {
        self.pulse = self.current_pulse();
        self.pulse.revision.1 += 1;
        self.mail.outputs.push(Output::Pulse(record_bytes(&self.pulse)));
        let me = self.mail.me;
        for peer in self.peers.iter().filter(|peer| peer.member.id != me) {
            self.mail.send(peer.member.id, Letter::Pulse(self.pulse.clone()));
        }
        self.peers.hear(me, self.pulse.clone(), self.clock.now_ms);
        self.unfinished = true;
    }

    fn current_pulse(&self) -> Pulse {
        let claims = self.leading.iter().filter_map(|(&group, leading)| {
            let replica = self.replicas.get(group)?;
            let members = replica.members();
            let settled_goal = members.settled.then_some(members.goal_version);
            Some(Claim { group, term: leading.term, settled_goal, moved_percent: leading.moved_percent() })
        });
        Pulse {
            revision: self.pulse.revision,
            topology: self.membership.topology().map(|topology| (topology.cluster, topology.version)),
            disk_full: self.disk_full,
            stopping: self.stopping,
            claims: claims.collect(),
        }
    }
}
