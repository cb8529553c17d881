//! What a node is told when it starts.

use protocol::{InfoFields, Member, VersionRange};
use replication::Settings;

#[derive(Clone)]
pub struct Config {
    pub member: Member,
    /// The protocol versions that the node supports.
    pub versions: VersionRange,
    /// Durably greater than at any earlier start from this directory.
    pub incarnation: u64,
    pub seed: u64,
    /// How many event loops the node has.
    pub workers: usize,
    pub replication: Settings,
    /// A node that is down for this long has its replicas rebuilt on spare nodes.
    pub replace_after_ms: u64,
    /// Whether connections start with local reads.
    pub local_reads: bool,
    /// Local reads from a replica that is staler than this are refused.
    pub max_staleness_ms: Option<u64>,
    pub password: Option<String>,
    /// What `CONFIG GET` shows.
    pub shown_settings: Vec<(&'static str, String)>,
    /// Requests that take at least this long go into the slow log.
    pub slowlog_threshold_us: u64,
    pub max_clients: usize,
    /// For the requests, replies and messages of all clients together.
    pub client_memory_bytes: usize,
    /// What only the driver can tell `INFO`.
    pub process_info: fn() -> InfoFields,
}

impl Config {
    /// How often heartbeats must be sent. The node's own chores run at the same pace.
    pub fn heartbeat_interval_ms(&self) -> u64 {
        (self.replication.election_timeout_ms / 5).max(1)
    }

    pub(crate) fn for_frontend(&self) -> frontend::Config {
        let Self {
            member, password, shown_settings, slowlog_threshold_us, max_clients, process_info, ..
        } = self.clone();
        frontend::Config { member, password, shown_settings, slowlog_threshold_us, max_clients, process_info }
    }
}
