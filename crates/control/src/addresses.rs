//! The peer addresses that this node should have links to.

use std::collections::BTreeSet;

use crate::cluster_view::ClusterView;

const MAX_GOSSIPED_ADDRESSES: usize = 1024;

/// Nodes tell each other the addresses that they know, so one `--join` address is enough to find all.
#[derive(Default)]
pub struct AddressBook {
    /// What peers have told of since the last change of topology.
    gossiped: BTreeSet<String>,
}

impl AddressBook {
    pub fn learn(&mut self, addresses: Vec<String>) {
        let room = MAX_GOSSIPED_ADDRESSES - self.gossiped.len();
        self.gossiped.extend(addresses.into_iter().take(room));
    }

    /// Call when the topology changes, so that the addresses of removed nodes are not dialled for ever.
    pub fn forget_gossip(&mut self) {
        self.gossiped.clear();
    }

    pub fn to_dial(&self, cluster: &ClusterView) -> Vec<String> {
        let mut addresses = self.gossiped.clone();
        addresses.extend(cluster.known_addresses());
        addresses.remove(&cluster.me().addresses.peer);
        addresses.into_iter().collect()
    }
}
