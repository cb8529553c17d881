//! What operators ask about volumes.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use volume::{Path, Volume};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum VolumeChange {
    Create(Volume),
    /// Creates a volume that hosts can't attach, while its blocks are loaded.
    BeginRestore(Volume),
    /// Lets hosts attach all of those.
    EndRestore,
    /// With `nqn`, this and the next refuse another volume that has taken the name.
    Resize {
        name: String,
        nqn: Option<String>,
        blocks: u64,
    },
    Delete {
        name: String,
        nqn: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum VolumeState {
    Ready,
    Restoring,
    /// Its name is free, and its blocks are being removed.
    Deleting,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VolumeList {
    /// By name, without those that are being deleted.
    pub volumes: Vec<VolumeStatus>,
    /// By the names of their nodes.
    pub paths: Vec<(String, Path)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VolumeStatus {
    pub volume: Volume,
    pub state: VolumeState,
    /// On the nodes that are up. A host has one for each path that it uses.
    pub controllers: u32,
}
