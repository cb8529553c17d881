//! What a group may still write when disks are full.

use replication::{NodeId, Replica};

use super::Scene;
use crate::execution::WriteRefusal;

/// Deletions on a full disk go into the log's reserve, which takes only small batches.
const UNAPPLIED_DELETION_BYTES: usize = 128 << 10;

/// Says which full disk keeps this group from writing, if any does.
pub(super) fn full_disk(replica: &Replica, scene: &Scene) -> Option<String> {
    let full = [scene.mail.me]
        .into_iter()
        .chain(replica.members().all().map(|id| id.node()))
        .find(|&node| scene.peers.is_disk_full(node))?;
    (!can_commit(replica, scene, |node| !scene.peers.is_disk_full(node))).then(|| {
        format!("the disk of node {} is full; writes resume when there is room", scene.topology.name_of(full))
    })
}

/// Whether a deletion of this size may pass in spite of [`full_disk`].
pub(super) fn takes_deletion(bytes: usize, replica: &Replica, scene: &Scene) -> bool {
    replica.unapplied_bytes() + bytes <= UNAPPLIED_DELETION_BYTES
        && can_commit(replica, scene, |node| scene.peers.takes_deletions(node))
}

pub(super) fn write_refusal(
    request_bytes: impl FnOnce() -> usize,
    replica: &Replica,
    scene: &Scene,
) -> Option<WriteRefusal> {
    let cause = full_disk(replica, scene)?;
    Some(WriteRefusal { cause, spares_deletions: takes_deletion(request_bytes(), replica, scene) })
}

fn can_commit(replica: &Replica, scene: &Scene, is_able: impl Fn(NodeId) -> bool) -> bool {
    is_able(scene.mail.me)
        && replica.members().has_quorum(|id| scene.peers.is_alive(id.node()) && is_able(id.node()))
}
