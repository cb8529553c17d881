//! What the worker tells the frontend in each turn.

use control::Peers;
use protocol::{Frontier, Topology};
use pubsub::SharedSubscriptions;

use crate::config::Config;

/// The rest of the node, as sessions see it.
pub struct FrontendContext<'a> {
    pub config: &'a Config,
    pub topology: Option<&'a Topology>,
    pub peers: &'a Peers,
    /// How far the groups are known to have committed.
    pub committed: &'a Frontier,
    pub subscriptions: &'a SharedSubscriptions,
    /// How long a request waits for a leader, or for a replica to catch up.
    pub patience_ms: u64,
    pub now_ms: u64,
    pub steady_ms: u64,
    pub wall_us: u64,
    /// Whether `wall_us` is still being checked against the clocks of other nodes.
    pub is_time_unsure: bool,
    pub stopping: bool,
    /// Whether many of this node's writes span groups at present.
    pub is_crowded: bool,
}
