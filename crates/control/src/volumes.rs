//! Creating, resizing, deleting and listing volumes.

use protocol::{
    Refusal, Topology, VolumeChange, VolumeList, VolumeRecord, VolumeRegistry, VolumeState, VolumeStatus,
    Work,
};
use volume::{BLOCK_BYTES, MAX_PATH_NUMBER, Volume, VolumeId, VolumeKey};

use crate::peers::Peers;

/// Bounded, because every change of the topology rewrites the whole list of volumes.
const MAX_VOLUMES: usize = 1024;
const MAX_NAME_BYTES: usize = 64;
/// 1 PiB.
const MAX_BLOCKS: u64 = (1 << 50) / BLOCK_BYTES as u64;

pub fn forget(registry: &mut VolumeRegistry, key: VolumeKey) -> Result<(), Refusal> {
    ensure(registry.deleting().any(|deleted| deleted == key), || "it is forgotten already".into())?;
    registry.entries.remove(&key.id);
    Ok(())
}

fn named<'a>(registry: &'a mut VolumeRegistry, name: &str) -> Result<&'a mut VolumeRecord, Refusal> {
    let is_it = |entry: &&mut VolumeRecord| entry.volume.name == name && entry.state != VolumeState::Deleting;
    registry
        .entries
        .values_mut()
        .find(is_it)
        .ok_or_else(|| Refusal::Invalid(format!("there is no volume {name:?}")))
}

fn meant<'a>(
    registry: &'a mut VolumeRegistry,
    name: &str,
    nqn: Option<&str>,
) -> Result<&'a mut VolumeRecord, Refusal> {
    let entry = named(registry, name)?;
    ensure(nqn.is_none_or(|nqn| nqn == entry.volume.nqn()), || {
        format!("another volume has the name {name} by now; nothing was changed")
    })?;
    Ok(entry)
}

fn add(
    registry: &mut VolumeRegistry,
    volume: &Volume,
    state: VolumeState,
    version: u64,
) -> Result<(), Refusal> {
    let name = &volume.name;
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    ensure(is_plain && starts_well && name.len() <= MAX_NAME_BYTES, || {
        format!(
            "a volume's name is 1 to {MAX_NAME_BYTES} ASCII letters, digits and .-_, and starts with a letter or digit"
        )
    })?;
    check_size(volume.blocks)?;
    ensure(named(registry, name).is_err(), || format!("volume {name} exists already"))?;
    ensure(registry.entries.len() < MAX_VOLUMES, || {
        format!("a cluster can have at most {MAX_VOLUMES} volumes")
    })?;
    if registry.entries.contains_key(&volume.id) {
        return Err(Refusal::NotYet(format!("the original of volume {name} is still being deleted")));
    }
    registry.entries.insert(
        volume.id,
        VolumeRecord { volume: volume.clone(), state, created: version, changed: version },
    );
    Ok(())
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
        VolumeChange::Create(volume) => add(registry, volume, VolumeState::Ready, version)?,
        VolumeChange::BeginRestore(volume) => add(registry, volume, VolumeState::Restoring, version)?,
        VolumeChange::EndRestore => {
            for entry in registry.entries.values_mut().filter(|entry| entry.state == VolumeState::Restoring) {
                (entry.state, entry.changed) = (VolumeState::Ready, version);
            }
        }
        VolumeChange::Resize { name, nqn, blocks } => {
            let entry = meant(registry, name, nqn.as_deref())?;
            let bytes = entry.volume.bytes();
            ensure(*blocks >= entry.volume.blocks, || {
                format!("volume {name} has {bytes} bytes, and can't shrink")
            })?;
            check_size(*blocks)?;
            (entry.volume.blocks, entry.changed) = (*blocks, version);
        }
        VolumeChange::Delete { name, nqn } => {
            let entry = meant(registry, name, nqn.as_deref())?;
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
        Some((&*peer.member.name, *peers.heartbeat_of(peer.member.id)?.attached.get(&id)?))
    })
}

/// Gives each node with a target a number, which it keeps for as long as it is a member.
pub(crate) fn number_paths(topology: &mut Topology) {
    let mut numbers = std::mem::take(&mut topology.volumes.path_numbers);
    numbers.retain(|node, _| topology.nodes.contains_key(node));
    for (record, _) in topology.nvme_paths() {
        if !numbers.contains_key(&record.member.id) {
            let free = (0..=MAX_PATH_NUMBER).find(|number| numbers.values().all(|taken| taken != number));
            numbers.extend(free.map(|number| (record.member.id, number)));
        }
    }
    topology.volumes.path_numbers = numbers;
}

pub(crate) fn list(topology: &Topology, peers: &Peers) -> VolumeList {
    let status = |entry: &VolumeRecord| VolumeStatus {
        volume: entry.volume.clone(),
        state: entry.state,
        controllers: attachments(entry.volume.id, peers).map(|(_, count)| count).sum(),
    };
    let listed = topology.volumes.entries.values().filter(|entry| entry.state != VolumeState::Deleting);
    let staying = topology.nvme_paths().filter(|(record, _)| record.leaving.is_none());
    let mut list = VolumeList {
        volumes: listed.map(status).collect(),
        paths: staying.map(|(record, path)| (record.member.name.clone(), path.clone())).collect(),
    };
    list.volumes.sort_by(|a, b| a.volume.name.cmp(&b.volume.name));
    list.paths.sort_by(|a, b| a.0.cmp(&b.0));
    list
}

/// A change is done once every live node with an NVMe target has the topology that holds it.
pub(crate) fn work(topology: &Topology, peers: &Peers) -> Vec<Work> {
    let versions = topology
        .nvme_paths()
        .filter_map(|(record, _)| Some(peers.heartbeat_of(record.member.id)?.topology?.1));
    let spread_version = versions.min().unwrap_or(u64::MAX);
    let work = |entry: &VolumeRecord| {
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
