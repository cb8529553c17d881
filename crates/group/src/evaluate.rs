//! Running one batch against the overlay.

use control::Decision;
use execution::{RowKeys, Runner, WriteRefusal};
use protocol::{Batch, CONTROL_GROUP, Import, NodeId, Operation, Outcome, PREFETCHED_REQUESTS, Topology};
use replication::{Fault, Overlay, Replica};
use storage::ReadRows;

use crate::context::LeaderContext;
use crate::overlay::{fresh_overlay, overlay_of};
use crate::receipts::{Found, ReceiptSlot};
use crate::shard::Shard;
use crate::topology_row::change_topology;
use crate::view::OverlayView;

pub(crate) struct Evaluation<'a, 'b> {
    pub shard: &'a mut Shard,
    pub replica: &'a mut Replica,
    pub context: &'a mut LeaderContext<'b>,
    pub refusal: Option<WriteRefusal>,
}

impl Evaluation<'_, '_> {
    /// `None` if the batch is obsolete.
    pub fn run(
        mut self,
        origin: NodeId,
        batch: &Batch,
        room_bytes: usize,
    ) -> Result<Option<Vec<Outcome>>, Fault> {
        let slot = ReceiptSlot::of(origin, batch);
        // The receipt comes before ownership: the keys may have moved on since the batch ran here.
        match slot.look_up(&mut fresh_overlay(self.replica))? {
            Found::Outcomes(outcomes) => return Ok(Some(outcomes)),
            Found::Obsolete => return Ok(None),
            Found::Nothing => {}
        }
        let users = &self.context.topology.users;
        let mut runner = Runner::new(origin, users, self.refusal.clone(), room_bytes);
        let mut outcomes = Vec::with_capacity(batch.operations.len());
        for operations in batch.operations.chunk_by(|a, b| a.is_for_client() && b.is_for_client()) {
            if !operations[0].is_for_client() {
                outcomes.push(self.operate(origin, &operations[0])?);
                continue;
            }
            *self.context.busy_ms = self.context.now_ms;
            let mut overlay = overlay_of(self.replica);
            // Each reading moves it on a little. If it is further ahead than that, the time was set back.
            if !(self.context.wall_us..self.context.wall_us + 1_000_000).contains(&self.shard.clock_us) {
                self.shard.clock_us = self.context.wall_us;
            }
            let doubt_ms = self.context.timekeeper.doubt_ms();
            let mut view = OverlayView::guarded(&mut overlay, self.shard, self.context.wall_ms, doubt_ms);
            let mut prefetched = 0;
            for (index, operation) in operations.iter().enumerate() {
                if index == prefetched {
                    prefetched += prefetch_first(&operations[index..], view.overlay);
                }
                outcomes.push(runner.run(operation, &mut view)?);
            }
            view.finish()?;
        }
        let mut overlay = overlay_of(self.replica);
        if overlay.written_bytes() > 0 {
            slot.store(&outcomes, &mut overlay, &mut self.shard.receipts);
        }
        Ok(Some(outcomes))
    }

    fn operate(&mut self, origin: NodeId, operation: &Operation) -> Result<Outcome, Fault> {
        let (is_control, peers) = (self.shard.group == CONTROL_GROUP, self.context.peers);
        let full_disk = self.refusal.as_ref().map(|refusal| refusal.cause.clone());
        Ok(match (operation, &full_disk) {
            (Operation::Blocks(task), _) => self.run_task(task)?,
            (Operation::Volumes(request), full_disk) if is_control => self.change_topology(|current| {
                control::decide_volumes(request, full_disk.as_deref(), current, peers)
            })?,
            (Operation::CountKeys, _) => {
                Outcome::Counts(Box::new(*self.shard.counts.read(&mut overlay_of(self.replica))))
            }
            (Operation::Checksum(request), _) => {
                // This ends the entry, which must hold the counts that go with its rows.
                self.shard.save_counts(&mut overlay_of(self.replica));
                self.replica.propose_checksum(request.clone());
                Outcome::Voters(self.replica.members().voters.clone())
            }
            (Operation::ReadPin(client_context, from), _) => {
                self.shard.pins.read(client_context.caller(origin), from, self.context.now_ms)?
            }
            // On a full disk the small steps still pass: one frees an abandoned copy, the other makes keys readable.
            (Operation::Import(attempt, import @ (Import::Begin(_) | Import::Commit(..))), _)
            | (Operation::Import(attempt, import), None) => {
                self.shard.import(*attempt, import, &mut overlay_of(self.replica))?
            }
            // These are rare and small, and are how a full cluster gets more disks. They may use the elections' reserve.
            (Operation::Change(change), _) if is_control => {
                self.change_topology(|current| control::decide_change(change, current, peers))?
            }
            (Operation::Amend(_), Some(cause)) => Outcome::Refused(format!("ERR {cause}")),
            (Operation::Amend(change), None) if is_control => {
                self.change_topology(|current| control::decide_amendment(change, current))?
            }
            (Operation::Moved(id), _) if is_control => {
                self.change_topology(|current| control::decide_end_of_move(*id, current))?
            }
            _ => Outcome::Rejected,
        })
    }

    fn change_topology(&mut self, decide: impl FnOnce(Topology) -> Decision) -> Result<Outcome, Fault> {
        change_topology(&mut overlay_of(self.replica), self.context, decide)
    }
}

/// Returns how many of the operations it covered.
fn prefetch_first(operations: &[Operation], overlay: &Overlay) -> usize {
    let (mut keys, mut requests) = (RowKeys::default(), 0);
    let is_within = |operation: &&Operation| {
        let earlier = requests;
        requests += operation.request_count();
        earlier < PREFETCHED_REQUESTS
    };
    let covered = operations.iter().take_while(is_within);
    let count = covered.map(|operation| operation.for_each_row_key(&mut |key| keys.push(key))).count();
    keys.prefetch_with(|keys| overlay.prefetch(keys));
    count
}
