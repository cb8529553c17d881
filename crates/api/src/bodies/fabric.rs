//! Measurements of the network between nodes.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    Tcp,
    Rdma,
}

impl fmt::Display for Transport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        transport::Transport::from(*self).fmt(formatter)
    }
}

impl From<Transport> for transport::Transport {
    fn from(transport: Transport) -> Self {
        match transport {
            Transport::Tcp => Self::Tcp,
            Transport::Rdma => Self::Rdma,
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    /// The names of one or two other nodes, which send to this one at once.
    pub senders: Vec<String>,
    pub transport: Transport,
    /// From 1 to 10,000.
    pub duration_ms: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Flow {
    pub sender: String,
    pub encrypted: bool,
    pub round_trip_p50_us: f64,
    pub round_trip_p99_us: f64,
    pub bytes_per_second: f64,
}
