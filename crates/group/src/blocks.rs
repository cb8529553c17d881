//! Running a volume's task against the overlay.

use commands::blocks::{Action, Task};
use protocol::BlockResult;
use replication::Fault;
use volume::IoError;

use crate::evaluate::Evaluation;
use crate::full_disk::has_reserve;
use crate::overlay::overlay_of;
use crate::view::OverlayView;

impl Evaluation<'_, '_> {
    /// Transactions never touch the blocks of a volume that can be attached, so their locks don't count.
    pub fn run_task(&mut self, task: &Task) -> Result<BlockResult, Fault> {
        let (point, topology) = (task.point, self.context.topology);
        if !topology.volumes.admits(task) {
            let may_be_news = topology.version < task.volume.created || matches!(task.action, Action::Purge);
            return Ok(if may_be_news {
                BlockResult::NotHere(None)
            } else {
                BlockResult::Done(Err(IoError::Deleted))
            });
        }
        if !self.shard.serves(point..=point) {
            return Ok(BlockResult::NotHere(self.shard.new_owner_of(point)));
        }
        // Writes wait from this group's snapshot until all have theirs, so that a backup has one instant.
        if !task.is_read() && self.shard.pins.are_being_taken(self.shard.locks()) {
            return Ok(BlockResult::NotHere(None));
        }
        // A host must claim a volume before it can discard blocks.
        let is_way_out = matches!(task.action, Action::Erase(..) | Action::Claim(_) | Action::Purge);
        if !task.is_read()
            && self.refusal.as_ref().is_some_and(|refusal| !is_way_out || refusal.spare_bytes == 0)
        {
            // A file system gives up at this error, so the host waits instead while other nodes have room.
            let has_room =
                self.replica.members().has_quorum(|id| !self.context.peers.is_disk_full(id.node()));
            return Ok(if has_room || (is_way_out && has_reserve(self.replica, self.context)) {
                BlockResult::NotHere(None)
            } else {
                BlockResult::Done(Err(IoError::DiskFull))
            });
        }
        *self.context.busy_ms = self.context.now_ms;
        let mut overlay = overlay_of(self.replica);
        let mut view = OverlayView::new(&mut overlay, self.shard, self.context.wall_ms);
        let result = view.unless_cold(|view| task.run(view))?;
        view.finish()?;
        Ok(result.map_or(BlockResult::Cold, BlockResult::Done))
    }
}
