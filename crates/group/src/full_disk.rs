//! What a group may still write when disks are full.

use execution::WriteRefusal;
use protocol::{LogIndex, NodeId};
use replication::Replica;

use crate::context::LeaderContext;

/// Deletions on a full disk go into the log's reserve, which takes only small batches.
const UNAPPLIED_DELETION_BYTES: usize = 128 << 10;
/// What the deletions of one batch may write. Removing an element rewrites its page, and its reply is kept too.
const SPARE_BYTES: usize = 1 << 20;
/// What all groups together may spend on expired keys between two flushes.
const EXPIRY_BYTES: usize = 2 << 20;

/// Says which full disk keeps this group from writing, if any does.
pub(crate) fn full_disk(replica: &Replica, context: &LeaderContext) -> Option<String> {
    let full = [context.outbox.me]
        .into_iter()
        .chain(replica.members().all().map(|id| id.node()))
        .find(|&node| context.peers.is_disk_full(node))?;
    (!can_commit(replica, context, |node| !context.peers.is_disk_full(node))).then(|| {
        format!(
            "the disk of node {} is full; writes resume when there is room",
            context.topology.name_of(full)
        )
    })
}

/// Whether a deletion of this size may pass in spite of [`full_disk`].
fn takes_deletion(bytes: usize, replica: &Replica, context: &LeaderContext) -> bool {
    replica.unapplied_bytes() + bytes <= UNAPPLIED_DELETION_BYTES && has_reserve(replica, context)
}

/// Whether deletions pass, once those under way are applied.
pub(crate) fn has_reserve(replica: &Replica, context: &LeaderContext) -> bool {
    can_commit(replica, context, |node| context.peers.takes_deletions(node))
}

/// Whether a write set of this size may, if its transaction only frees room.
pub(crate) fn takes_write_set(bytes: usize, replica: &Replica, context: &LeaderContext) -> bool {
    bytes <= SPARE_BYTES && takes_deletion(0, replica, context)
}

pub(crate) fn write_refusal(
    request_bytes: impl FnOnce() -> usize,
    replica: &Replica,
    context: &LeaderContext,
) -> Option<WriteRefusal> {
    let cause = full_disk(replica, context)?;
    let spare_bytes = if takes_deletion(request_bytes(), replica, context) { SPARE_BYTES } else { 0 };
    Some(WriteRefusal { cause, spare_bytes })
}

/// Keeps what a leader deletes unasked from using up the reserve of a full disk, which users need for their deletions.
#[derive(Default)]
pub(crate) struct Allowance {
    flushed_index: LogIndex,
    spent_bytes: usize,
}

impl Allowance {
    pub fn is_left(&mut self, replica: &mut Replica, context: &LeaderContext) -> bool {
        let is_full = full_disk(replica, context).is_some();
        if !is_full || self.flushed_index != replica.flushed_index() {
            *self = Self { flushed_index: replica.flushed_index(), spent_bytes: 0 };
        }
        let is_spent = self.spent_bytes > EXPIRY_BYTES / context.topology.groups.len();
        if is_spent {
            replica.request_flush();
        }
        !is_full || (!is_spent && takes_deletion(0, replica, context))
    }

    pub fn spend(&mut self, bytes: usize) {
        // Each append takes a whole block of the log.
        self.spent_bytes += bytes.next_multiple_of(4096);
    }
}

fn can_commit(replica: &Replica, context: &LeaderContext, is_able: impl Fn(NodeId) -> bool) -> bool {
    is_able(context.outbox.me)
        && replica.members().has_quorum(|id| context.peers.is_alive(id.node()) && is_able(id.node()))
}
