//! Who a node is, and what its driver tells it.

use ids::NodeId;
use serde::{Deserialize, Serialize};

pub type ClusterId = u64;
/// Chosen by the driver and never reused while the process lives.
pub type ClientId = u64;
/// Chosen by the driver and never reused while the process lives.
pub type RequestId = u64;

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

/// Section, field and value.
pub type InfoFields = Vec<(&'static str, &'static str, String)>;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Never goes back. Any origin will do.
    pub steady_ms: u64,
    /// Unix time, which may step. Only expiry and `TIME` use it.
    pub wall_us: u64,
}
