//! What the driver tells a node and asks of it, besides what concerns other nodes or only one worker.

use std::collections::BTreeMap;

use commands::acl::Users;
use protocol::{NodeId, Readiness, Request, RequestId, WorkerLoad, users_of};
use volume::{Catalog, Io, IoResult, VolumeId, VolumeKey};

use super::Node;
use crate::post::Condition;

/// The disk and the event loops.
impl Node {
    /// While the disk is full, groups are led elsewhere, and those without a majority that has room
    /// refuse writes.
    pub fn set_disk_full(&mut self, disk_full: bool) {
        if self.worker.condition.disk_full != disk_full {
            match disk_full {
                true => tracing::error!("the disk is full; this node takes no writes until there is room"),
                false => tracing::info!("the disk has room again"),
            }
            self.worker.set_condition(Condition { disk_full, ..self.worker.condition });
            self.publish_heartbeat();
        }
    }

    /// While a write to the log hangs, this node leads no group that another could.
    pub fn set_log_stuck(&mut self, is_log_stuck: bool) {
        if self.worker.condition.is_log_stuck != is_log_stuck {
            match is_log_stuck {
                true => tracing::error!("a write to the log hangs; this node passes for dead until it ends"),
                false => tracing::info!("the log is written again"),
            }
            self.worker.set_condition(Condition { is_log_stuck, ..self.worker.condition });
        }
    }

    /// Says whether a full disk can still log deletions, and the stores can apply them.
    pub fn set_reserve(&mut self, has_reserve: bool) {
        if std::mem::replace(&mut self.facts.has_reserve, has_reserve) != has_reserve {
            self.publish_heartbeat();
        }
    }

    /// Says how much room the disk has. It may be a second old.
    pub fn set_free_bytes(&mut self, free_bytes: u64) {
        self.worker.set_condition(Condition { free_bytes, ..self.worker.condition });
    }

    /// Says for each worker what [`WorkerLoad::busy_percent`] shows.
    pub fn set_busy(&mut self, percents: Vec<u8>) {
        self.facts.busy_percents = percents;
    }

    /// As of the last heartbeat.
    pub fn worker_loads(&self) -> &[WorkerLoad] {
        &self.heartbeat.get().progress.workers
    }

    /// Adds damage that the driver has found to this node's count.
    pub fn count_damage(&mut self) {
        self.facts.damage_count += 1;
    }

    /// How often damage was found since the start, anywhere, as of the last heartbeat.
    pub fn damage_count(&self) -> u64 {
        self.heartbeat.get().damage_count
    }

    /// Says that this node's directory replaces damaged ones, in which it had `previous_ids`.
    ///
    /// [`protocol::NodeStatus::replaces_damaged`] holds until their replicas are rebuilt, and `init` is refused
    /// meanwhile.
    pub fn replace_damaged(&mut self, previous_ids: Vec<NodeId>) {
        self.damaged_directories.keep(previous_ids);
        self.count_damage();
        self.publish_heartbeat();
    }
}

/// Operators, and the node's place in its cluster.
impl Node {
    /// The answer comes as an [`crate::Output::Answer`].
    pub fn request(&mut self, id: RequestId, request: Request) {
        self.admin.request(id, request);
    }

    /// Hands leadership over, and starts no further command of a client.
    pub fn begin_stop(&mut self) {
        self.worker.set_condition(Condition { stopping: true, ..self.worker.condition });
        self.publish_heartbeat();
    }

    /// Call before each turn. Until the node is in a cluster, it asks which `--join` addresses have no link.
    pub fn note_unlinked_seeds(&mut self, seeds: impl FnOnce() -> Vec<String>) {
        if self.worker.cluster.topology().is_none() {
            self.worker.cluster.peers.unlinked_seeds = seeds();
        }
    }

    /// As of the last turn.
    pub fn readiness(&self) -> &Readiness {
        self.readiness.readiness()
    }

    /// Whether the node is in a cluster, is not stopping, and knows a live leader of every data group.
    pub fn serves_every_key(&self) -> bool {
        self.readiness().unready.is_none() && self.readiness().leaderless.is_empty()
    }

    /// Whether `node` is linked, or a member of the cluster.
    pub fn knows(&self, node: NodeId) -> bool {
        self.worker.cluster.knows(node)
    }

    /// 0 while the node is in no cluster.
    pub fn topology_version(&self) -> u64 {
        self.worker.cluster.topology_version()
    }

    pub fn users(&self) -> &Users {
        users_of(self.worker.cluster.topology())
    }
}

/// The NVMe target.
impl Node {
    /// The volumes to offer. `None` unless the topology has another version than this.
    pub fn catalog_after(&self, version: u64) -> Option<Catalog> {
        let topology = self.worker.cluster.topology().filter(|topology| topology.version != version)?;
        Some(topology.catalog_for(self.worker.outbox.me))
    }

    /// Whether no live node knows a later topology.
    pub fn has_latest_catalog(&self) -> bool {
        self.worker.cluster.has_latest_topology()
    }

    /// The volume is one of a catalog's, and the blocks are within it. The tag is never reused.
    pub fn start_io(&mut self, tag: u64, volume: VolumeKey, io: Io) {
        self.transfers.start(tag, volume, io);
        self.worker.unfinished = true;
    }

    /// For the I/O of a host that is gone. What has reached a leader may still take effect.
    pub fn cancel_io(&mut self, tags: &[u64]) {
        self.transfers.cancel(tags, &mut self.worker.outbox);
        self.worker.unfinished = true;
    }

    /// Call after each turn.
    pub fn take_finished_io(&mut self) -> impl Iterator<Item = (u64, IoResult)> {
        self.transfers.finished.drain(..)
    }

    /// Tells the cluster how many controllers each volume has here. One that has any can't be deleted.
    pub fn set_attached(&mut self, attached: BTreeMap<VolumeId, u32>) {
        self.facts.attached = attached;
        self.publish_heartbeat();
        self.worker.unfinished = true;
    }
}
