//! Names of nodes and replicas.

use std::fmt;

use serde::{Deserialize, Serialize};

const SERIAL_BITS: u32 = 24;

/// Made at random with a data directory, and gone with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(u64);

impl NodeId {
    /// Bounds for ranges. No node has either.
    pub const MIN: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);
    pub fn from_random(bits: u64) -> Self {
        Self((bits >> SERIAL_BITS).max(1))
    }

    /// The node that a store belongs to.
    pub fn of_store(store: u64) -> Self {
        ReplicaId(store).node()
    }

    pub fn from_bytes(bytes: [u8; 8]) -> Self {
        Self(u64::from_be_bytes(bytes))
    }

    pub fn to_bytes(self) -> [u8; 8] {
        self.0.to_be_bytes()
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:010x}", self.0)
    }
}

/// One copy of one group on one node. Never reused, so an empty log can't vote as an older copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ReplicaId(pub u64);

impl ReplicaId {
    pub fn new(node: NodeId, serial: u32) -> Self {
        assert!(serial < 1 << SERIAL_BITS, "replica serial {serial}");
        Self(node.0 << SERIAL_BITS | u64::from(serial))
    }

    pub fn node(self) -> NodeId {
        NodeId(self.0 >> SERIAL_BITS)
    }
}
