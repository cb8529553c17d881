//! Block volumes of a cluster whose nodes serve NVMe.

use ::volume::Secret;
use anyhow::{Context, Result};
use nvme::host::Host;
use serde::Deserialize;

use crate::Cluster;

/// As `ringleader volume show --json` prints it.
#[derive(Clone, Debug, Deserialize)]
pub struct Volume {
    pub name: String,
    pub bytes: u64,
    pub nqn: String,
    pub secret: Option<String>,
    pub controllers: u32,
    pub paths: Vec<VolumePath>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct VolumePath {
    pub node: String,
    pub transport: String,
    pub connect: String,
}

impl Volume {
    /// A host that has the volume's secret.
    pub fn host(&self, name: &str) -> Host {
        Host::new(name, &self.nqn, self.secret.as_deref().and_then(Secret::parse))
    }
}

impl Cluster {
    pub fn create_volume(&mut self, name: &str, size: &str) -> Result<Volume> {
        self.volume_from(&["create", name, size])
    }

    pub fn volume(&mut self, name: &str) -> Result<Volume> {
        self.volume_from(&["show", name])
    }

    fn volume_from(&mut self, args: &[&str]) -> Result<Volume> {
        let json = self.cli(&[&["volume", "--json"], args].concat())?.success()?;
        serde_json::from_str(&json).with_context(|| format!("unexpected volume: {json}"))
    }
}
