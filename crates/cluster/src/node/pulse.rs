//! Making this node's pulse, and listening to those of others.

use replication::{NodeId, record_bytes};

use super::Node;
use crate::Output;
use crate::leading::Leading;
use crate::mail::Letter;
use crate::peers::{Claim, Progress, Pulse};
use crate::topology::CONTROL_GROUP;

/// Coarse enough that it does not change an idle node's pulse.
const STALENESS_STEP_MS: u64 = 250;

impl Node {
    pub(super) fn hear(&mut self, from: NodeId, pulse: Pulse) {
        let own_cluster = self.membership.topology().map(|topology| topology.cluster);
        if pulse.topology.zip(own_cluster).is_some_and(|((theirs, _), ours)| theirs != ours) {
            return;
        }
        let was_alive = self.peers.is_alive(from);
        if let Some(pulse) = self.peers.hear(from, pulse, self.clock.now_ms) {
            pulse.claims.iter().for_each(|claim| self.replicas.hear(from, claim.group, claim.term));
            self.timekeeper.hear_pulse(from, pulse.progress.wall_ms);
        }
        if !was_alive {
            self.judge_peers();
        }
        self.mark_freshness(from);
        self.spread_topology();
    }

    /// Notes how far the groups that `leader` leads have committed, to learn when the replicas here get there.
    pub(super) fn mark_freshness(&mut self, leader: NodeId) {
        // Pulses that piled up while this node was stalled are older than they look.
        let Some(pulse) = self.peers.pulse_of(leader).filter(|_| !self.clock.just_resumed()) else { return };
        for claim in pulse.claims.iter().filter(|claim| claim.term == self.peers.last_term(claim.group)) {
            if let (Some(committed), Some(replica)) =
                (pulse.committed_index(claim.group), self.replicas.get(claim.group))
            {
                self.freshness.mark(claim.group, committed, replica.applied_index(), self.clock.steady_ms);
            }
        }
    }

    /// Publishes the pulse if it has changed. Peers are woken for anything but progress.
    pub(super) fn refresh_pulse(&mut self) {
        let mut pulse = self.current_pulse();
        if pulse == self.pulse && pulse.revision.1 > 0 {
            return;
        }
        self.pulse.progress.clone_from(&pulse.progress);
        let is_news = pulse != self.pulse;
        pulse.revision.1 += 1;
        self.mail.outputs.push(Output::Pulse(record_bytes(&pulse)));
        let me = self.mail.me;
        for peer in self.peers.iter().filter(|peer| is_news && peer.member.id != me) {
            self.mail.send(peer.member.id, Letter::Pulse(pulse.clone().into()));
        }
        self.peers.hear(me, pulse.clone(), self.clock.now_ms);
        self.pulse = pulse;
        self.unfinished |= is_news;
    }

    fn current_pulse(&self) -> Pulse {
        let claims = self.leading.iter().filter_map(|(&group, leading)| {
            let replica = self.replicas.get(group)?;
            let members = replica.members();
            let settled_goal = members.settled.then_some(members.goal_version);
            Some(Claim { group, term: leading.term, settled_goal, moved_percent: leading.moved_percent() })
        });
        let topology = self.membership.topology();
        let stale_ms = topology
            .filter(|_| self.damaged_groups().all(|group| group == CONTROL_GROUP))
            .and_then(|topology| self.freshness.worst_ms(topology, &self.replicas, self.clock.steady_ms));
        Pulse {
            revision: self.pulse.revision,
            topology: topology.map(|topology| (topology.cluster, topology.version)),
            disk_full: self.disk_full,
            damaged_groups: self.damaged_groups().collect(),
            groups_without_room: self.replicas.without_room().map(|(group, _)| group).collect(),
            replaces_damaged: self.damage.former_selves.is_some(),
            damage_count: self.damage_count(),
            has_reserve: self.has_reserve,
            rescue_warning: self.rescue_warning(),
            stopping: self.stopping,
            cut_off: self.is_cut_off(),
            claims: claims.collect(),
            attached: self.attached.clone(),
            progress: Progress {
                indexes: self
                    .replicas
                    .iter()
                    .map(|(group, replica)| (group, replica.committed_index(), replica.applied_index()))
                    .collect(),
                awaited_homes: self
                    .leading
                    .values()
                    .map(Leading::awaited_home)
                    .collect::<Option<Vec<_>>>()
                    .map(|homes| homes.into_iter().flatten().collect()),
                stale_ms: stale_ms.map(|stale_ms| stale_ms - stale_ms % STALENESS_STEP_MS),
                leaderless_groups: self.leaderless_groups().count(),
                clock: self.timekeeper.health(),
                wall_ms: self.timekeeper.shown_ms(),
                oldest_batch: self.router.oldest_batch(),
                traffic: self.sessions.traffic(),
            },
        }
    }
}
