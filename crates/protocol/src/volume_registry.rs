//! Which volumes there are, and which nodes serve them: their part of the topology.

use std::collections::BTreeMap;

use commands::blocks::{Action, Task};
use ids::NodeId;
use serde::{Deserialize, Serialize};
use volume::{Catalog, Path, PathNumber, Volume, VolumeId, VolumeKey};

use crate::{NodeRecord, Topology, VolumeState};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeRegistry {
    pub entries: BTreeMap<VolumeId, VolumeRecord>,
    pub path_numbers: BTreeMap<NodeId, PathNumber>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeRecord {
    pub volume: Volume,
    pub state: VolumeState,
    /// Versions of the topology.
    pub created: u64,
    pub changed: u64,
}

impl VolumeRecord {
    pub fn key(&self) -> VolumeKey {
        VolumeKey { id: self.volume.id, created: self.created }
    }
}

impl VolumeRegistry {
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
        self.entries.values().filter(|entry| entry.state == VolumeState::Deleting).map(VolumeRecord::key)
    }
}

impl Topology {
    /// The nodes that serve volumes, and where.
    pub fn nvme_paths(&self) -> impl Iterator<Item = (&NodeRecord, &Path)> {
        self.nodes.values().filter_map(|record| Some((record, record.member.addresses.nvme.as_ref()?)))
    }

    pub fn catalog_for(&self, node: NodeId) -> Catalog {
        let number = |node| self.volumes.path_numbers.get(&node).copied();
        let ready = self.volumes.entries.values().filter(|entry| entry.state == VolumeState::Ready);
        let staying = self.nvme_paths().filter(|(record, _)| record.leaving.is_none());
        Catalog {
            version: self.version,
            own_number: number(node),
            volumes: ready.map(|entry| (entry.key(), entry.volume.clone())).collect(),
            paths: staying
                .filter_map(|(record, path)| Some((number(record.member.id)?, path.clone())))
                .collect(),
        }
    }
}
