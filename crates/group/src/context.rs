//! What a leader is given for a turn.

use control::{Leader, Peers, Timekeeper, Timeouts};
use protocol::{Outbox, Topology};
use pubsub::SharedSubscriptions;
use ring::GroupId;
use txn::Directory;

use crate::walk::WalkJob;

/// The rest of the node, as a leader sees it.
pub struct LeaderContext<'a> {
    pub timeouts: Timeouts,
    /// The backlog of a move is sized from this.
    pub buffer_bytes: usize,
    pub topology: &'a Topology,
    pub peers: &'a Peers,
    pub subscriptions: &'a SharedSubscriptions,
    pub walks: &'a mut Vec<WalkJob>,
    pub outbox: &'a mut Outbox,
    pub now_ms: u64,
    pub wall_ms: u64,
    pub wall_us: u64,
    pub timekeeper: &'a Timekeeper,
    /// When this node last evaluated a client's command, for any group.
    pub busy_ms: &'a mut u64,
}

impl Directory for LeaderContext<'_> {
    fn leader(&self, group: GroupId) -> Option<Leader> {
        self.peers.leader(group)
    }

    fn has_erased(&self, group: GroupId) -> bool {
        self.topology.has_erased(group)
    }

    fn is_any_disk_full(&self) -> bool {
        self.peers.iter().any(|peer| self.peers.is_disk_full(peer.member.id))
    }
}
