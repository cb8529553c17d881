//! Getting by on a disk that is short of room.

use ids::{LogIndex, ReplicaId};
use ring::GroupId;

use super::Replicas;
use crate::fault::Fault;

/// Deletions may have filled the stores' memory. This much still passes, so that members can change.
const BACKLOG_ALLOWANCE_BYTES: usize = 2 << 20;

impl Replicas {
    /// Call when the disk fills, and when it has room again.
    pub fn set_disk_full(&mut self, is_full: bool) {
        self.host.backlog_allowance_bytes = if is_full { BACKLOG_ALLOWANCE_BYTES } else { 0 };
    }

    /// The groups whose replicas here need a snapshot that did not fit, each with that snapshot's index.
    pub fn without_room(&self) -> impl Iterator<Item = (GroupId, LogIndex)> {
        let behind = self.iter().filter_map(|(group, replica)| {
            let index = replica.receiver().index_without_room(&self.host)?;
            (replica.committed_index() < index).then_some((group, index))
        });
        let damaged = self.rebuilds();
        behind.chain(
            damaged.filter_map(|(group, it)| Some((group, it.receiver.index_without_room(&self.host)?))),
        )
    }

    /// Deletes the rows that a snapshot is to replace. The replica then takes no part until it is rebuilt.
    ///
    /// A majority of the group's voters, without this one, must have applied `held_index`.
    pub fn make_room(&mut self, group: GroupId, held_index: LogIndex) -> Result<(), Fault> {
        if self.get(group).is_some_and(|replica| replica.applied_index() > LogIndex::ZERO) {
            self.scrub.forget(group);
            let replica = self.by_group.remove(&group).expect("just seen");
            let cause = format!("the outdated rows of group {group} made way for a snapshot");
            self.rebuilds.insert(group, replica.into_rebuild(&mut self.host, cause));
        }
        match self.rebuild_mut(group).map(|(rebuild, host)| rebuild.make_room(host, held_index)) {
            Some(Err(error)) if !error.is_disk_full() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Erases the node's stores that belong to no replica, on any worker.
    pub fn destroy_strays(&mut self, is_kept: impl Fn(ReplicaId) -> bool) -> Result<(), Fault> {
        let mut strays = self.host.stores.list()?.into_iter().filter(|&store| !is_kept(ReplicaId(store)));
        strays.try_for_each(|store| self.destroy_store(store))
    }

    /// Where even that needs room, it is left for the next tick.
    pub(super) fn destroy_store(&mut self, store: storage::StoreId) -> Result<(), Fault> {
        match self.host.stores.destroy(store) {
            Err(error) if error.is_disk_full() => self.strays.push(store),
            outcome => outcome?,
        }
        Ok(())
    }
}
