//! Whether a node is in a cluster, as it stores that on disk.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Topology;

/// Kept as the log's *note*: the one record in it that belongs to the node and to no replica.
#[derive(Default, Serialize, Deserialize)]
pub enum StoredMembership {
    #[default]
    Alone,
    /// The node has voted for this first topology of a new cluster, and will vote for no other.
    Voted(Arc<Topology>),
    Member(Arc<Topology>),
    /// `recover` has run here, and the survivors have yet to agree on a topology.
    Recovering {
        held: Arc<Topology>,
        lost_names: BTreeSet<String>,
    },
}

impl StoredMembership {
    /// A log without a note is that of a new node.
    pub fn decode(node_state: Option<&Bytes>) -> postcard::Result<Self> {
        node_state.map_or(Ok(Self::Alone), |bytes| postcard::from_bytes(bytes))
    }

    pub fn encode(&self) -> Bytes {
        storage::record_bytes(self)
    }
}
