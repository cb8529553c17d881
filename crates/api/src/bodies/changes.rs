//! Changes of the cluster.

use protocol::ProtocolVersion;
use ring::GroupId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Init {
    /// How many Raft groups share the keys
    #[arg(long, default_value_t = Init::default().groups)]
    pub groups: usize,
    /// How many nodes hold each group
    #[arg(long, default_value_t = Init::default().replicas)]
    pub replicas: usize,
}

impl Default for Init {
    fn default() -> Self {
        Self { groups: 1, replicas: 3 }
    }
}

#[derive(Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct NewGroup {
    /// The nodes that hold it [default: chosen by the cluster]
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    pub nodes: Option<Vec<String>>,
    /// How many virtual nodes it gets on the ring. With 0 it starts without keys
    #[arg(long, value_name = "N")]
    pub points: Option<usize>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Voters {
    pub nodes: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Leader {
    pub node: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Owner {
    /// Null adds a group for the point, in the same step.
    #[schema(value_type = Option<u32>, required = true)]
    #[serde(deserialize_with = "Option::deserialize")]
    pub group: Option<GroupId>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Upgrade {
    /// As a rule, the status's `available_version`.
    #[schema(value_type = u16)]
    pub cluster_version: ProtocolVersion,
}
