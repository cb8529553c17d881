//! Making this node's heartbeat, and listening to those of others.

use group::Leading;
use protocol::{CONTROL_GROUP, Heartbeat, LeaderClaim, NodeId, NodeMessage, Progress};
use storage::record_bytes;

use super::Node;
use crate::Output;

/// Coarse enough that it does not change an idle node's heartbeat.
const STALENESS_STEP_MS: u64 = 250;

impl Node {
    pub(super) fn hear(&mut self, from: NodeId, heartbeat: Heartbeat) {
        let own_cluster = self.membership.topology().map(|topology| topology.cluster);
        if heartbeat.topology.zip(own_cluster).is_some_and(|((theirs, _), ours)| theirs != ours) {
            return;
        }
        let was_alive = self.peers.is_alive(from);
        if let Some(heartbeat) = self.peers.hear(from, heartbeat, self.clock.now_ms) {
            heartbeat.claims.iter().for_each(|claim| self.replicas.hear(from, claim.group, claim.term));
            self.timekeeper.hear_heartbeat(from, heartbeat.progress.wall_ms);
        }
        if !was_alive {
            self.judge_peers();
        }
        self.mark_freshness(from);
        self.spread_topology();
    }

    /// Notes how far the groups that `leader` leads have committed, to learn when the replicas here get there.
    pub(super) fn mark_freshness(&mut self, leader: NodeId) {
        // Heartbeats that piled up while this node was stalled are older than they look.
        let Some(heartbeat) = self.peers.heartbeat_of(leader).filter(|_| !self.clock.just_resumed()) else {
            return;
        };
        for claim in heartbeat.claims.iter().filter(|claim| claim.term == self.peers.last_term(claim.group)) {
            if let (Some(committed), Some(replica)) =
                (heartbeat.committed_index(claim.group), self.replicas.get(claim.group))
            {
                self.local_reads.freshness.mark(
                    claim.group,
                    committed,
                    replica.applied_index(),
                    self.clock.steady_ms,
                );
            }
        }
    }

    /// Publishes the heartbeat if it has changed. Peers are woken for anything but progress.
    pub(super) fn refresh_heartbeat(&mut self) {
        let mut heartbeat = self.current_heartbeat();
        if heartbeat == self.heartbeat && heartbeat.revision.1 > 0 {
            return;
        }
        self.heartbeat.progress.clone_from(&heartbeat.progress);
        let is_news = heartbeat != self.heartbeat;
        heartbeat.revision.1 += 1;
        self.outputs.push(Output::Heartbeat(record_bytes(&heartbeat)));
        let me = self.outbox.me;
        for peer in self.peers.iter().filter(|peer| is_news && peer.member.id != me) {
            self.outbox.send(peer.member.id, NodeMessage::Heartbeat(heartbeat.clone().into()));
        }
        self.peers.hear(me, heartbeat.clone(), self.clock.now_ms);
        self.heartbeat = heartbeat;
        self.unfinished |= is_news;
    }

    fn current_heartbeat(&self) -> Heartbeat {
        let claims = self.leading.iter().filter_map(|(&group, leading)| {
            let replica = self.replicas.get(group)?;
            let members = replica.members();
            let settled_goal = members.settled.then_some(members.goal_version);
            Some(LeaderClaim {
                group,
                term: leading.term,
                settled_goal,
                moved_percent: leading.moved_percent(),
            })
        });
        let topology = self.membership.topology();
        let stale_ms = topology
            .filter(|_| self.damaged_groups().all(|group| group == CONTROL_GROUP))
            .and_then(|topology| {
                self.local_reads.freshness.worst_ms(topology, &self.replicas, self.clock.steady_ms)
            });
        Heartbeat {
            revision: self.heartbeat.revision,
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
