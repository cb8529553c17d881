//! What the control plane decides by.

use protocol::Topology;

use crate::peers::Peers;

/// How long an operation waits for its group to have a leader, at the default election timeout.
const LEADERLESS_MS: u64 = 3_000;

#[derive(Clone, Copy)]
pub struct Timeouts {
    /// How long a follower bears its leader's silence.
    pub election_ms: u64,
    /// How long an operation waits for its group to have a leader.
    pub leaderless_ms: u64,
    /// A node that is down for this long has its replicas rebuilt on spare nodes.
    pub replace_after_ms: u64,
}

impl Timeouts {
    pub fn new(election_ms: u64, replace_after_ms: u64) -> Self {
        Self { election_ms, leaderless_ms: LEADERLESS_MS.max(4 * election_ms), replace_after_ms }
    }
}

/// The cluster, as the control group's leader sees it.
pub struct ControlContext<'a> {
    pub timeouts: Timeouts,
    pub topology: &'a Topology,
    pub peers: &'a Peers,
    pub now_ms: u64,
}
