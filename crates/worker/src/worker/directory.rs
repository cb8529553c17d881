//! How a worker follows its node and its cluster. The node calls these on the main worker, and a directory does so on
//! the others.

use std::collections::BTreeSet;

use group::GroupLeader;
use protocol::{NodeId, Topology};
use replication::Fault;

use super::Worker;
use crate::post::{Condition, Directory, Heard, Report};

/// What a worker must know of the topology that it has left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Former {
    version: u64,
    users_revision: u64,
}

impl Former {
    pub fn of(topology: Option<&Topology>) -> Option<Self> {
        topology.map(|topology| Self { version: topology.version, users_revision: topology.users.revision() })
    }
}

impl Worker {
    pub(super) fn follow_directory(&mut self, directory: &Directory) -> Result<(), Fault> {
        let former = Former::of(self.cluster.topology());
        let former_peers = self.cluster.follow(&directory.cluster);
        self.groups.follow_peers(&self.cluster.peers);
        let nodes = former_peers.iter().chain(self.cluster.peers.iter()).map(|peer| peer.member.id);
        for node in nodes.collect::<BTreeSet<_>>() {
            let (former_link, link) = (former_peers.link_to(node), self.cluster.peers.link_to(node));
            if former_link != link {
                former_link.inspect(|_| self.link_changed(node, false));
                link.inspect(|_| self.link_changed(node, true));
            }
        }
        directory.heard.iter().for_each(|&heard| self.hear(heard));
        self.assignment = directory.assignment.clone();
        if Former::of(self.cluster.topology()) != former {
            self.follow_topology(former);
            self.report_due.get_or_insert(false);
        }
        self.set_condition(directory.condition);
        self.router.skip_to(directory.oldest_batch);
        directory.newest_segment.inspect(|&segment| self.groups.replicas.note_log_segment(segment));
        if directory.wants_report {
            self.report_due = Some(true);
        }
        if directory.reconciles { self.reconcile() } else { Ok(()) }
    }

    pub(crate) fn link_changed(&mut self, peer: NodeId, is_up: bool) {
        self.groups.replicas.link_changed(peer, is_up);
        if !is_up {
            self.groups.leaderships.link_down(peer);
        }
    }

    pub(crate) fn hear(&mut self, (from, steady_ms): Heard) {
        let heartbeat = self.cluster.peers.get(from).and_then(|peer| peer.heartbeat.as_ref());
        // A claim stands in for Raft's heartbeat of its group.
        for claim in heartbeat.iter().flat_map(|heartbeat| &heartbeat.claims) {
            self.groups.replicas.receive_heartbeat(from, claim.group, claim.term);
        }
        steady_ms.inspect(|&steady_ms| self.groups.mark_freshness(from, &self.cluster.peers, steady_ms));
    }

    pub(crate) fn follow_topology(&mut self, former: Option<Former>) {
        let users_revision = protocol::users_of(self.cluster.topology()).revision();
        // These clients logged in under the initial rules, which this cluster has changed.
        if former.is_none() && users_revision > 0 {
            self.sessions.close_all();
        }
        if users_revision != former.map_or(0, |former| former.users_revision) {
            self.sessions.wake_all();
        }
        self.sessions.wake_lagging();
        self.follow_replicas_of_topology();
    }

    pub(super) fn follow_replicas_of_topology(&mut self) {
        self.groups.replicas.host.sharing_workers = self.assignment.hosting_workers;
        self.cluster.topology().inspect(|topology| self.groups.follow_topology(topology, self.outbox.me));
    }

    /// Opens and erases replicas. The membership must be on disk.
    pub(crate) fn reconcile(&mut self) -> Result<(), Fault> {
        let is_own = |group| self.assignment.worker_of(group) == Some(self.id.index);
        self.groups.reconcile(&self.cluster, is_own, &mut self.outbox)?;
        self.groups.tick_leaders(&self.cluster, &self.shared.subscriptions, &mut self.outbox)
    }

    pub(crate) fn set_condition(&mut self, condition: Condition) {
        let (former, replicas) =
            (std::mem::replace(&mut self.condition, condition), &mut self.groups.replicas);
        (replicas.host.is_log_stuck, replicas.host.free_bytes) =
            (condition.is_log_stuck, condition.free_bytes);
        if former.disk_full != condition.disk_full {
            replicas.set_disk_full(condition.disk_full);
        }
        if former.stopping != condition.stopping {
            self.next_tick_ms = 0;
        }
    }

    pub(crate) fn report(&self) -> Report {
        let (replicas, leaderships) = (&self.groups.replicas, &self.groups.leaderships);
        let indexes = replicas
            .iter()
            .map(|(group, replica)| (group, replica.committed_index(), replica.applied_index()));
        let awaited_groups: Option<Vec<_>> = leaderships.iter().map(GroupLeader::awaited_groups).collect();
        Report {
            topology: self.cluster.topology().map(|topology| (topology.cluster, topology.version)),
            damaged_groups: self.groups.damaged().collect(),
            groups_without_room: replicas.without_room().map(|(group, _)| group).collect(),
            damage_count: replicas.damage_count(),
            repair_warning: leaderships.iter().find_map(GroupLeader::repair_warning),
            claims: leaderships.claims(replicas),
            indexes: indexes.collect(),
            awaited_groups: awaited_groups.map(|groups| groups.concat()),
            oldest_batch: self.router.oldest_batch(),
            log_segments: replicas.log_segments(),
        }
    }
}
