//! Block volumes.

use protocol::VolumeState;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fabric::Transport;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewVolume {
    pub name: String,
    /// Rounded up to whole blocks of 4 KiB.
    pub bytes: u64,
    /// Lets anyone who reaches a node's NVMe port read and write it.
    #[serde(default)]
    pub no_auth: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSize {
    pub bytes: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct VolumeSummary {
    pub name: String,
    pub bytes: u64,
    pub nqn: String,
    pub state: VolumeState,
    /// Whether hosts need its secret.
    pub auth: bool,
    /// A host has one for each path that it is connected by.
    pub controllers: u32,
}

/// All that a host needs.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct VolumeAccess {
    #[serde(flatten)]
    pub summary: VolumeSummary,
    pub secret: Option<String>,
    pub paths: Vec<VolumePath>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct VolumePath {
    pub node: String,
    pub transport: Transport,
    pub host: String,
    pub port: u16,
    /// The command that connects a host by this path.
    pub connect: String,
}
