//! Which volumes there are, and which nodes serve them.

use std::collections::BTreeMap;

use commands::blocks::{Action, Task};
use replication::NodeId;
use serde::{Deserialize, Serialize};
use volume::{BLOCK_BYTES, Catalog, MAX_PATH_NUMBER, Path, PathNumber, Volume, VolumeId, VolumeKey};

use crate::peers::Peers;
use crate::topology::{Seat, Topology};
use crate::{Refusal, VolumeChange, VolumeList, VolumeState, VolumeStatus, Work};

/// Every change of the topology rewrites all of them.
const MAX_VOLUMES: usize = 1024;
const MAX_NAME_BYTES: usize = 64;
/// 1 PiB.
const MAX_BLOCKS: u64 = (1 << 50) / BLOCK_BYTES as u64;

/// What the control group is asked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Errand {
    List,
    Change(VolumeChange),
    /// No row of this deleted volume is left.
    Forget(VolumeKey),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Registry {
    entries: BTreeMap<VolumeId, Entry>,
    path_numbers: BTreeMap<NodeId, PathNumber>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    volume: Volume,
    state: VolumeState,
    /// Versions of the topology.
    created: u64,
    changed: u64,
}

impl Entry {
    fn key(&self) -> VolumeKey {
        VolumeKey { id: self.volume.id, created: self.created }
    }
}

impl Registry {
    /// Whether the task's volume is in the state that it needs.
    pub fn admits(&self, task: &Task) -> bool {
        let is_purge = matches!(task.action, Action::Purge);
        let entry = self.entries.get(&task.volume.id).filter(|entry| entry.key() == task.volume);
        entry.is_some_and(|entry| (entry.state == VolumeState::Deleting) == is_purge)
    }

    /// Whether the volume exists, and did before that version of the topology.
    pub fn had(&self, id: VolumeId, version: u64) -> bool {
        self.entries.get(&id).is_some_and(|entry| entry.created < version)
    }

    pub fn deleting(&self) -> impl Iterator<Item = VolumeKey> {
        self.entries.values().filter(|entry| entry.state == VolumeState::Deleting).map(Entry::key)
    }

    pub fn forget(&mut self, key: VolumeKey) -> Result<(), Refusal> {
        ensure(self.deleting().any(|deleted| deleted == key), || "it is forgotten already".into())?;
        self.entries.remove(&key.id);
        Ok(())
    }

    fn named(&mut self, name: &str) -> Result<&mut Entry, Refusal> {
        let is_it = |entry: &&mut Entry| entry.volume.name == name && entry.state != VolumeState::Deleting;
        self.entries
            .values_mut()
            .find(is_it)
            .ok_or_else(|| Refusal::Invalid(format!("there is no volume {name:?}")))
    }

    fn meant(&mut self, name: &str, nqn: Option<&str>) -> Result<&mut Entry, Refusal> {
        let entry = self.named(name)?;
        ensure(nqn.is_none_or(|nqn| nqn == entry.volume.nqn()), || {
            format!("another volume has the name {name} by now; nothing was changed")
        })?;
        Ok(entry)
    }

    fn add(&mut self, volume: &Volume, state: VolumeState, version: u64) -> Result<(), Refusal> {
        let name = &volume.name;
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
        ensure(is_plain && starts_well && name.len() <= MAX_NAME_BYTES, || {
            format!(
                "a volume's name is 1 to {MAX_NAME_BYTES} ASCII letters, digits and .-_, and starts with a letter or digit"
            )
        })?;
        check_size(volume.blocks)?;
        ensure(self.named(name).is_err(), || format!("volume {name} exists already"))?;
        ensure(self.entries.len() < MAX_VOLUMES, || {
            format!("a cluster can have at most {MAX_VOLUMES} volumes")
        })?;
        if self.entries.contains_key(&volume.id) {
            return Err(Refusal::NotYet(format!("the original of volume {name} is still being deleted")));
        }
        self.entries
            .insert(volume.id, Entry { volume: volume.clone(), state, created: version, changed: version });
        Ok(())
    }
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::Invalid(otherwise())) }
}

fn check_size(blocks: u64) -> Result<(), Refusal> {
    ensure((1..=MAX_BLOCKS).contains(&blocks), || "a volume's size is from 4 KiB to 1 PiB".into())
}

pub(crate) fn apply(change: &VolumeChange, topology: &mut Topology, peers: &Peers) -> Result<(), Refusal> {
    number_paths(topology);
    let (registry, version) = (&mut topology.volumes, topology.version);
    match change {
        VolumeChange::Create(volume) => registry.add(volume, VolumeState::Ready, version)?,
        VolumeChange::BeginRestore(volume) => registry.add(volume, VolumeState::Restoring, version)?,
        VolumeChange::EndRestore => {
            for entry in registry.entries.values_mut().filter(|entry| entry.state == VolumeState::Restoring) {
                (entry.state, entry.changed) = (VolumeState::Ready, version);
            }
        }
        VolumeChange::Resize { name, nqn, blocks } => {
            let entry = registry.meant(name, nqn.as_deref())?;
            let bytes = entry.volume.bytes();
            ensure(*blocks >= entry.volume.blocks, || {
                format!("volume {name} has {bytes} bytes, and can't shrink")
            })?;
            check_size(*blocks)?;
            (entry.volume.blocks, entry.changed) = (*blocks, version);
        }
        VolumeChange::Delete { name, nqn } => {
            let entry = registry.meant(name, nqn.as_deref())?;
            let nodes: Vec<_> = attachments(entry.volume.id, peers).map(|(node, _)| node).collect();
            ensure(nodes.is_empty(), || {
                let (nodes, nqn) = (nodes.join(", "), entry.volume.nqn());
                format!(
                    "volume {name} is attached through {nodes}: first run `nvme disconnect --nqn {nqn}` on its hosts"
                )
            })?;
            (entry.state, entry.changed) = (VolumeState::Deleting, version);
        }
    }
    Ok(())
}

/// The live nodes that have controllers of a volume, by name, and how many.
fn attachments(id: VolumeId, peers: &Peers) -> impl Iterator<Item = (&str, u32)> {
    peers.iter().filter_map(move |peer| {
        Some((&*peer.member.name, *peers.pulse_of(peer.member.id)?.attached.get(&id)?))
    })
}

fn paths(topology: &Topology) -> impl Iterator<Item = (&Seat, &Path)> {
    topology.nodes.values().filter_map(|seat| Some((seat, seat.member.addresses.nvme.as_ref()?)))
}

/// Gives each node with a target a number, which it keeps for as long as it is a member.
pub(crate) fn number_paths(topology: &mut Topology) {
    let mut numbers = std::mem::take(&mut topology.volumes.path_numbers);
    numbers.retain(|node, _| topology.nodes.contains_key(node));
    for (seat, _) in paths(topology) {
        if !numbers.contains_key(&seat.member.id) {
            let free = (0..=MAX_PATH_NUMBER).find(|number| numbers.values().all(|taken| taken != number));
            numbers.extend(free.map(|number| (seat.member.id, number)));
        }
    }
    topology.volumes.path_numbers = numbers;
}

pub(crate) fn list(topology: &Topology, peers: &Peers) -> VolumeList {
    let status = |entry: &Entry| VolumeStatus {
        volume: entry.volume.clone(),
        state: entry.state,
        controllers: attachments(entry.volume.id, peers).map(|(_, count)| count).sum(),
    };
    let listed = topology.volumes.entries.values().filter(|entry| entry.state != VolumeState::Deleting);
    let staying = paths(topology).filter(|(seat, _)| seat.leaving.is_none());
    let mut list = VolumeList {
        volumes: listed.map(status).collect(),
        paths: staying.map(|(seat, path)| (seat.member.name.clone(), path.clone())).collect(),
    };
    list.volumes.sort_by(|a, b| a.volume.name.cmp(&b.volume.name));
    list.paths.sort_by(|a, b| a.0.cmp(&b.0));
    list
}

/// A change is done once a host would meet it on every live path.
pub(crate) fn work(topology: &Topology, peers: &Peers) -> Vec<Work> {
    let versions = paths(topology).filter_map(|(seat, _)| Some(peers.pulse_of(seat.member.id)?.topology?.1));
    let spread_version = versions.min().unwrap_or(u64::MAX);
    let work = |entry: &Entry| {
        let description = match entry.state {
            VolumeState::Deleting => format!("deleting volume {}", entry.volume.name),
            _ if entry.changed > spread_version => {
                format!("telling every node of volume {}", entry.volume.name)
            }
            _ => return None,
        };
        Some(Work { version: entry.changed, description, percent: None })
    };
    topology.volumes.entries.values().filter_map(work).collect()
}

impl Topology {
    pub fn catalog_for(&self, node: NodeId) -> Catalog {
        let number = |node| self.volumes.path_numbers.get(&node).copied();
        let ready = self.volumes.entries.values().filter(|entry| entry.state == VolumeState::Ready);
        let staying = paths(self).filter(|(seat, _)| seat.leaving.is_none());
        Catalog {
            version: self.version,
            own_number: number(node),
            volumes: ready.map(|entry| (entry.key(), entry.volume.clone())).collect(),
            paths: staying.filter_map(|(seat, path)| Some((number(seat.member.id)?, path.clone()))).collect(),
        }
    }
}
