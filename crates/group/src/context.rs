//! What a leader is given for a turn.

use control::{Peers, Timekeeper, Timeouts};
use protocol::{Outbox, Topology};
use pubsub::SharedSubscriptions;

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
