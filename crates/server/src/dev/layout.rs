//! What `dev` was first started with, so that a later run needs no flags.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::iter::repeat_n;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use protocol::Role;
use serde::{Deserialize, Serialize};

use super::sites::FarSite;
use super::{DevFlags, MAX_NODES};
use crate::config::{HTTP_PORT_OFFSET, PEER_PORT_OFFSET};
use crate::data_dir;

const FILE: &str = "dev.toml";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub nodes: u16,
    pub groups: u16,
    pub port: u16,
    /// Those at the voters' site.
    #[serde(default)]
    pub observers: u16,
    #[serde(default)]
    pub sites: Vec<FarSite>,
}

impl Layout {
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

    pub fn choose(flags: &DevFlags, stored: Option<&Self>) -> Result<Self> {
        let base = stored.cloned().unwrap_or(Self {
            nodes: 3,
            groups: 1,
            port: 6379,
            observers: 0,
            sites: Vec::new(),
        });
        let layout = Self {
            nodes: flags.nodes.unwrap_or(base.nodes),
            groups: flags.groups.unwrap_or(base.groups),
            port: flags.port.unwrap_or(base.port),
            observers: flags.observers.unwrap_or(base.observers),
            sites: flags.sites.clone().unwrap_or(base.sites),
        };
        if let Some(stored) = stored {
            ensure!(
                stored.as_flags() == layout.as_flags(),
                "{} holds a cluster made with {}: leave those flags out, or use another --dir",
                flags.dir.display(),
                stored.as_flags()
            );
        }
        let mut names = BTreeSet::from([wan::Site::home().name]);
        let are_distinct = layout.sites.iter().all(|site| names.insert(site.name.clone()));
        ensure!(are_distinct, "each --site needs a name of its own, and the voters' site is named default");
        let count = layout.members().count();
        ensure!(count <= MAX_NODES.into(), "dev runs at most {MAX_NODES} nodes, observers included");
        let max_port = u16::MAX - PEER_PORT_OFFSET - count as u16;
        ensure!(
            layout.port <= max_port,
            "--port must be at most {max_port}, to leave room for the peer ports"
        );
        Ok(layout)
    }

    pub fn store(&self, dir: &Path) -> Result<()> {
        let (path, text) = (dir.join(FILE), toml::to_string(self)?);
        let write = |mut file: File| file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
        File::create(&path).and_then(write).with_context(|| format!("cannot write {}", path.display()))
    }

    /// The role and the site of each node.
    pub fn members(&self) -> impl Iterator<Item = (Role, wan::Site)> {
        let at_home = |role, count: u16| repeat_n((role, wan::Site::home()), count.into());
        let far =
            self.sites.iter().flat_map(|far| repeat_n((Role::Observer, far.site()), far.observers.into()));
        at_home(Role::Voter, self.nodes).chain(at_home(Role::Observer, self.observers)).chain(far)
    }

    fn as_flags(&self) -> String {
        let mut flags =
            format!("--nodes {} --groups {} --observers {}", self.nodes, self.groups, self.observers);
        flags.extend(self.sites.iter().map(|site| format!(" --site {site}")));
        flags
    }

    /// The client, HTTP and peer addresses of each node.
    pub fn addresses(&self) -> impl Iterator<Item = [SocketAddr; 3]> {
        let of_node = |port| {
            [0, HTTP_PORT_OFFSET, PEER_PORT_OFFSET].map(|offset| (Ipv4Addr::LOCALHOST, port + offset).into())
        };
        (self.port..self.port + self.members().count() as u16).map(of_node)
    }
}
