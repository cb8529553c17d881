//! What a node offers its NVMe target.

use std::collections::BTreeMap;

use volume::{Catalog, Io, IoResult, VolumeId, VolumeKey};

use super::Node;

impl Node {
    /// `None` unless there is one of another version.
    pub fn catalog_after(&self, version: u64) -> Option<Catalog> {
        let topology = self.membership.topology().filter(|topology| topology.version != version)?;
        Some(topology.catalog_for(self.outbox.me))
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

    /// Whether no live node knows a later topology.
    pub fn has_latest_catalog(&self) -> bool {
        let version = self.membership.topology().map_or(0, |topology| topology.version);
        let known = self.peers.iter().filter_map(|peer| self.peers.heartbeat_of(peer.member.id)?.topology);
        known.map(|(_, version)| version).all(|known| known <= version)
    }

    /// Call after each turn.
    pub fn take_finished_io(&mut self) -> impl Iterator<Item = (u64, IoResult)> {
        self.transfers.finished.drain(..)
    }

    /// Tells the cluster how many controllers each volume has here. One that has any can't be deleted.
    pub fn set_attached(&mut self, attached: BTreeMap<VolumeId, u32>) {
        self.attached = attached;
        self.refresh_heartbeat();
        self.unfinished = true;
    }
}
