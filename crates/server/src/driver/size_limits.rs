//! Keeps the limits on sizes at those of the node with the least memory, since every node may have to carry what
//! any other accepts.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use protocol::{Member, NodeId, VersionRange};
use serde::{Deserialize, Serialize};

/// What a node tells a peer when they link.
#[derive(Serialize, Deserialize)]
pub struct Introduction {
    pub member: Member,
    /// Those that its build supports. The preamble has them too, but nothing authenticates that.
    pub versions: VersionRange,
    /// See [`resp::size_limit`].
    pub halvings: u8,
}

struct SmallerPeer {
    member: Member,
    halvings: u8,
}

#[derive(Default)]
pub struct SizeLimits {
    own_halvings: u8,
    halvings: u8,
    /// The peers that need lower limits than this node.
    smaller_peers: BTreeMap<NodeId, SmallerPeer>,
}

impl SizeLimits {
    pub fn new(own_halvings: u8) -> Self {
        let mut limits = Self { own_halvings, ..Self::default() };
        limits.apply();
        limits
    }

    pub fn note_peer(&mut self, member: &Member, halvings: u8) {
        self.smaller_peers.remove(&member.id);
        if halvings > self.own_halvings {
            self.smaller_peers.insert(member.id, SmallerPeer { member: member.clone(), halvings });
        }
        self.apply();
    }

    /// A member that is down must still count: it will be sent what it misses.
    pub fn retain_peers(&mut self, counts: impl Fn(NodeId) -> bool) {
        self.smaller_peers.retain(|&peer, _| counts(peer));
        self.apply();
    }

    fn apply(&mut self) {
        let smallest = self.smaller_peers.values().max_by_key(|peer| peer.halvings);
        let halvings = smallest.map_or(self.own_halvings, |peer| peer.halvings);
        if std::mem::replace(&mut self.halvings, halvings) != halvings {
            resp::halve_size_limits(halvings);
            let largest = ByteSize(resp::size_limit(resp::MAX_BULK_BYTES) as u64);
            let node = smallest
                .map_or("this node".into(), |peer| format!("node {}", peer.member.name.escape_debug()));
            tracing::warn!("values may have up to {largest}, to fit the memory limit of {node}");
        }
    }
}

#[test]
fn golden_bytes() {
    golden::Golden::default().with::<Introduction>("introduction").check("golden/wire.txt");
}
