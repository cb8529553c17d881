//! What `dev` was first started with, so that a later run needs no flags.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::DevFlags;
use crate::config::{HTTP_PORT_OFFSET, PEER_PORT_OFFSET};
use crate::data_dir;

const FILE: &str = "dev.toml";

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub nodes: u16,
    pub groups: u16,
    pub port: u16,
}

impl Shape {
    /// What the directory holds, if it was used before.
    pub fn load(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(FILE);
        match fs::read_to_string(&path) {
            Ok(text) => toml::from_str(&text).with_context(|| format!("{} is damaged", path.display())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                data_dir::check_unused(dir).map(|()| None)
            }
            Err(error) => Err(error).context(format!("cannot read {}", path.display())),
        }
    }

    pub fn choose(flags: &DevFlags, stored: Option<Self>) -> Result<Self> {
        let base = stored.unwrap_or(Self { nodes: 3, groups: 1, port: 6379 });
        let shape = Self {
            nodes: flags.nodes.unwrap_or(base.nodes),
            groups: flags.groups.unwrap_or(base.groups),
            port: flags.port.unwrap_or(base.port),
        };
        if let Some(Self { nodes, groups, .. }) =
            stored.filter(|&stored| Self { port: shape.port, ..stored } != shape)
        {
            bail!(
                "{} holds a cluster made with --nodes {nodes} --groups {groups}: leave those flags out, or use another --dir",
                flags.dir.display()
            );
        }
        let max_port = u16::MAX - PEER_PORT_OFFSET - shape.nodes.min(super::MAX_NODES);
        ensure!(
            shape.port <= max_port,
            "--port must be at most {max_port}, to leave room for the peer ports"
        );
        Ok(shape)
    }

    pub fn store(self, dir: &Path) -> Result<()> {
        let (path, text) = (dir.join(FILE), toml::to_string(&self)?);
        let write = |mut file: File| file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
        File::create(&path).and_then(write).with_context(|| format!("cannot write {}", path.display()))
    }

    /// The client, HTTP and peer addresses of each node.
    pub fn addresses(self) -> impl Iterator<Item = [SocketAddr; 3]> {
        let of_node = |port| {
            [0, HTTP_PORT_OFFSET, PEER_PORT_OFFSET].map(|offset| (Ipv4Addr::LOCALHOST, port + offset).into())
        };
        (self.port..self.port + self.nodes).map(of_node)
    }
}
