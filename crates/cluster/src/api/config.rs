//! What a node is told when it starts.

use replication::{NodeId, Settings};
use serde::{Deserialize, Serialize};

pub type ClusterId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// May hold replicas.
    Voter,
    /// Holds a copy of every group, but is in no quorum.
    Observer,
    /// Holds no data, and forwards every command.
    Router,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Voter => "voter",
            Self::Observer => "observer",
            Self::Router => "router",
        }
    }
}

/// Where others reach a node, each as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Addresses {
    pub client: String,
    pub http: String,
    pub peer: String,
    /// `None` if it serves no volumes.
    pub nvme: Option<volume::Path>,
}

/// How a node introduces itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub id: NodeId,
    pub name: String,
    pub site: String,
    pub role: Role,
    pub addresses: Addresses,
}

#[derive(Clone)]
pub struct Config {
    pub member: Member,
    /// Durably greater than at any earlier start from this directory.
    pub incarnation: u64,
    pub seed: u64,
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

/// Section, field and value.
pub type InfoFields = Vec<(&'static str, &'static str, String)>;

impl Config {
    /// How often pulses must be sent. The node's own chores run at the same pace.
    pub fn pulse_interval_ms(&self) -> u64 {
        (self.replication.election_timeout_ms / 5).max(1)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Never goes back. Any origin will do.
    pub steady_ms: u64,
    /// Unix time, which may step. Only expiry and `TIME` use it.
    pub wall_us: u64,
}
