//! What the driver tells a node and asks of it, besides what concerns other nodes.

use std::collections::BTreeMap;

use commands::Connection;
use commands::acl::Users;
use protocol::{ClientId, NodeId, Readiness, Request, RequestId, node_tag, users_of};
use replication::Fault;
use volume::{Catalog, Io, IoResult, VolumeId, VolumeKey};
use wal::Position;

use super::Node;
use crate::Done;
use crate::job::Finished;

/// Clients' connections.
impl Node {
    pub fn client_opened(&mut self, client: ClientId, addr: String, local_addr: String) {
        let mut connection =
            Connection::new(client, addr, local_addr, self.cluster.timekeeper.wall_us() / 1000);
        (connection.local_reads, connection.starts_local) =
            (self.config.local_reads, self.config.local_reads);
        connection.node_tag = node_tag(self.outbox.me);
        self.sessions.open(connection);
    }

    /// For a connection that lasts one request. Local reads would not show it what the one before wrote.
    pub fn client_reads_linearizably(&mut self, client: ClientId) {
        self.sessions.read_linearizably(client);
    }

    /// The most that may be read from the client at once.
    pub fn client_room_bytes(&self, client: ClientId) -> usize {
        self.sessions.room_bytes(client)
    }

    /// After `false`, stop reading from this client until [`ClientAction::Resume`](protocol::ClientAction::Resume).
    pub fn client_received(&mut self, client: ClientId, bytes: &[u8]) -> bool {
        self.sessions.receive(client, bytes)
    }

    /// The client will send no more. What it sent is still answered, and then it is closed.
    pub fn client_input_ended(&mut self, client: ClientId) {
        self.sessions.end_input(client);
    }

    /// The client's input will end, though some of it may be unread. Nothing more is popped for it.
    pub fn client_hung_up(&mut self, client: ClientId) {
        self.sessions.hang_up(client);
    }

    /// How much memory the replies take that wait for the client, and how much it has read since the last call.
    /// While it is behind, none of its commands starts.
    ///
    /// Call before the next turn whenever the first changes, also after the node has closed the client.
    pub fn client_is_behind(&mut self, client: ClientId, unsent_bytes: usize, written_bytes: usize) {
        self.sessions.set_unsent(client, unsent_bytes, written_bytes);
    }

    /// Also after the node has closed the client, if the client was behind.
    pub fn client_closed(&mut self, client: ClientId) {
        self.sessions.close(client);
    }
}

/// The disk, and work that has run off the loop.
impl Node {
    pub fn log_synced(&mut self, position: Position) {
        self.groups.replicas.log_synced(position);
    }

    pub fn job_done(&mut self, done: Done) -> Result<(), Fault> {
        let replicas = &mut self.groups.replicas;
        match done.0 {
            Finished::Replication(done) => replicas.job_done(done),
            Finished::Walk(walk) => walk
                .and_then(|walk| self.groups.leaderships.finish_walk(walk, replicas))
                .or_else(|fault| replicas.contain(fault)),
        }
    }

    /// While the disk is full, groups are led elsewhere, and those without a majority that has room
    /// refuse writes.
    pub fn set_disk_full(&mut self, full: bool) {
        if std::mem::replace(&mut self.condition.disk_full, full) != full {
            match full {
                true => tracing::error!("the disk is full; this node takes no writes until there is room"),
                false => tracing::info!("the disk has room again"),
            }
            self.groups.replicas.set_disk_full(full);
            self.publish_heartbeat();
        }
    }

    /// While a write to the log hangs, this node leads no group that another could.
    pub fn set_log_stuck(&mut self, stuck: bool) {
        if std::mem::replace(&mut self.groups.replicas.host.is_log_stuck, stuck) != stuck {
            match stuck {
                true => tracing::error!("a write to the log hangs; this node passes for dead until it ends"),
                false => tracing::info!("the log is written again"),
            }
        }
    }

    /// Says whether a full disk can still log deletions, and the stores can apply them.
    pub fn set_reserve(&mut self, has_reserve: bool) {
        if std::mem::replace(&mut self.condition.has_reserve, has_reserve) != has_reserve {
            self.publish_heartbeat();
        }
    }

    /// Says how much room the disk has. It may be a second old.
    pub fn set_free_bytes(&mut self, free_bytes: u64) {
        self.groups.replicas.host.free_bytes = free_bytes;
    }

    /// Adds damage that the driver has found to this node's count.
    pub fn count_damage(&mut self) {
        self.groups.rebuilder.count_damage();
    }

    /// How often damage was found since the start, anywhere.
    pub fn damage_count(&self) -> u64 {
        self.groups.damage_count()
    }

    /// Says that this node's directory replaces damaged ones, in which it had `previous_ids`.
    ///
    /// [`protocol::NodeStatus::replaces_damaged`] holds until their replicas are rebuilt, and `init` is refused
    /// meanwhile.
    pub fn replace_damaged(&mut self, previous_ids: Vec<NodeId>) {
        self.groups.rebuilder.replace_directories(previous_ids);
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
        self.condition.stopping = true;
        self.next_tick_ms = 0;
        self.publish_heartbeat();
    }

    /// After [`Self::begin_stop`]: nothing is left to answer, or to hand to a node that could take it.
    pub fn can_stop(&self) -> bool {
        self.router.is_idle() && self.groups.are_handed_over(&self.cluster.peers)
    }

    /// Call before each turn. Until the node is in a cluster, it asks which `--join` addresses have no link.
    pub fn note_unlinked_seeds(&mut self, seeds: impl FnOnce() -> Vec<String>) {
        if self.cluster.topology().is_none() {
            self.cluster.peers.unlinked_seeds = seeds();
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
        self.cluster.knows(node)
    }

    /// 0 while the node is in no cluster.
    pub fn topology_version(&self) -> u64 {
        self.cluster.topology_version()
    }

    pub fn users(&self) -> &Users {
        users_of(self.cluster.topology())
    }
}

/// The NVMe target.
impl Node {
    /// The volumes to offer. `None` unless the topology has another version than this.
    pub fn catalog_after(&self, version: u64) -> Option<Catalog> {
        let topology = self.cluster.topology().filter(|topology| topology.version != version)?;
        Some(topology.catalog_for(self.outbox.me))
    }

    /// Whether no live node knows a later topology.
    pub fn has_latest_catalog(&self) -> bool {
        self.cluster.has_latest_topology()
    }

    /// The volume is one of a catalog's, and the blocks are within it. The tag is never reused.
    pub fn start_io(&mut self, tag: u64, volume: VolumeKey, io: Io) {
        self.transfers.start(tag, volume, io);
        self.unfinished = true;
    }

    /// For the I/O of a host that is gone. What has reached a leader may still take effect.
    pub fn cancel_io(&mut self, tags: &[u64]) {
        self.transfers.cancel(tags, &mut self.outbox);
        self.unfinished = true;
    }

    /// Call after each turn.
    pub fn take_finished_io(&mut self) -> impl Iterator<Item = (u64, IoResult)> {
        self.transfers.finished.drain(..)
    }

    /// Tells the cluster how many controllers each volume has here. One that has any can't be deleted.
    pub fn set_attached(&mut self, attached: BTreeMap<VolumeId, u32>) {
        self.condition.attached = attached;
        self.publish_heartbeat();
        self.unfinished = true;
    }
}
