//! Running one batch against the overlay.

use control::Decision;
use execution::{RowKeys, Runner, WriteRefusal};
use protocol::{
    Batch, CONTROL_GROUP, ClientRequests, Declined, Halt, Import, NodeId, Operation, Outcome,
    PREFETCHED_REQUESTS, PinRead, Replies, Rpc, Topology, op,
};
use replication::{Fault, Overlay, Replica};
use storage::ReadRows;

use crate::context::LeaderContext;
use crate::overlay::overlay_of;
use crate::receipts::ReceiptSlot;
use crate::shard::Shard;
use crate::topology_row::change_topology;
use crate::view::{Guard, OverlayView};

pub(crate) struct Evaluation<'a, 'b> {
    pub shard: &'a mut Shard,
    pub replica: &'a mut Replica,
    pub context: &'a mut LeaderContext<'b>,
    pub refusal: Option<WriteRefusal>,
}

impl Evaluation<'_, '_> {
    /// The batch has no receipt in its `slot` yet.
    pub fn run(
        mut self,
        origin: NodeId,
        batch: &Batch,
        slot: ReceiptSlot,
        room_bytes: usize,
    ) -> Result<Vec<Outcome>, Fault> {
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
            self.shard.set_clock(self.context.wall_us);
            let doubt_ms = self.context.timekeeper.doubt_ms();
            let mut view = OverlayView::guarded(
                &mut overlay,
                self.shard,
                self.context.wall_ms,
                doubt_ms,
                self.context.topology.cluster_version,
            );
            let mut prefetched = 0;
            for (index, operation) in operations.iter().enumerate() {
                if index == prefetched {
                    prefetched += prefetch_first(
                        operations[index..].iter().filter_map(Operation::client_requests),
                        view.overlay,
                    );
                }
                outcomes.push(match operation {
                    Operation::ReadPart(read) => read.respond(read_part(read, &mut runner, &mut view)?),
                    _ => runner.run(operation, &mut view)?,
                });
            }
            view.finish()?;
        }
        let mut overlay = overlay_of(self.replica);
        if overlay.written_bytes() > 0 {
            slot.store(&outcomes, &mut overlay, &mut self.shard.receipts);
        }
        Ok(outcomes)
    }

    fn operate(&mut self, origin: NodeId, operation: &Operation) -> Result<Outcome, Fault> {
        let (is_control, peers) = (self.shard.group == CONTROL_GROUP, self.context.peers);
        let full_disk = self.refusal.as_ref().map(|refusal| refusal.cause.clone());
        Ok(match (operation, &full_disk) {
            (Operation::BlockIo(request), _) => request.respond(self.run_task(&request.0)?),
            (Operation::ListVolumes(request), _) if is_control => {
                self.change_topology(|current| control::list_volumes(request, &current, peers))?
            }
            (Operation::UpdateVolumes(request), full_disk) if is_control => {
                self.change_topology(|current| {
                    control::decide_volumes(request, full_disk.as_deref(), current, peers)
                })?
            }
            (Operation::CountKeys(request), _) => {
                request.respond(Box::new(*self.shard.counts.read(&mut overlay_of(self.replica))))
            }
            (Operation::Checksum(request), _) => {
                // This ends the entry, which must hold the counts that go with its rows.
                self.shard.save_counts(&mut overlay_of(self.replica));
                self.replica.propose_checksum(request.0.clone());
                request.respond(self.replica.members().voters.clone())
            }
            (Operation::ReadPin(request), _) => {
                // One that reads rows of a pin that exists has become a job.
                let pin = self.shard.pins.keep(request.client.caller(origin), self.context.now_ms);
                request.respond(if pin.is_some() && request.from.is_none() {
                    PinRead::Kept
                } else {
                    PinRead::Gone
                })
            }
            // On a full disk the small steps still pass: one frees an abandoned copy, the other makes keys readable.
            (Operation::ImportKeys(op::ImportKeys { step: Import::Effects(_), .. }), Some(_)) => {
                Outcome::REJECTED
            }
            (Operation::ImportKeys(request), _) => {
                self.shard.import(request, &mut overlay_of(self.replica))?
            }
            // These are rare and small, and are how a full cluster gets more disks. They may use the elections' reserve.
            (Operation::ChangeCluster(request), _) if is_control => {
                self.change_topology(|current| control::decide_change(request, current, peers))?
            }
            (Operation::ChangeSettings(_), Some(cause)) => Declined::Refused(format!("ERR {cause}")).into(),
            (Operation::ChangeSettings(request), None) if is_control => {
                self.change_topology(|current| control::decide_settings(request, current))?
            }
            (Operation::EndMove(request), _) if is_control => {
                self.change_topology(|current| control::decide_end_of_move(request, current))?
            }
            _ => Outcome::REJECTED,
        })
    }

    fn change_topology(&mut self, decide: impl FnOnce(Topology) -> Decision) -> Result<Outcome, Fault> {
        change_topology(&mut overlay_of(self.replica), self.context, decide)
    }
}

fn read_part(read: &op::ReadPart, runner: &mut Runner, view: &mut OverlayView) -> storage::Result<Replies> {
    let earlier_bytes = view.overlay.written_bytes();
    view.guard = Guard::UnchangedSince(read.since);
    let ran = runner.run_part(&read.part, view)?;
    view.guard = Guard::Unlocked;
    let halt = match ran {
        // It has deleted a key that expired, perhaps only after the others were read.
        Ok(_) if view.overlay.written_bytes() > earlier_bytes => Halt::Conflict,
        Ok(replies) if replies.bytes.len() <= most_part_bytes() && replies.messages.is_empty() => {
            return Ok(replies);
        }
        Ok(_) => Halt::NeedsTransaction { is_long: false },
        Err(halt) => halt,
    };
    // The answer then tells an index that is late enough for the next try.
    view.overlay.note_cached_read();
    Ok(halt.into())
}

/// Of a part's replies, and of its writes. All parts together so stay below the limits of one request.
pub(crate) fn most_part_bytes() -> usize {
    resp::size_limit(2 << 20)
}

/// Returns how many of the operations it covered.
pub(crate) fn prefetch_first<'a>(
    operations: impl Iterator<Item = &'a dyn ClientRequests>,
    overlay: &Overlay,
) -> usize {
    let (mut keys, mut requests) = (RowKeys::default(), 0);
    let is_within = |operation: &&dyn ClientRequests| {
        let earlier = requests;
        requests += operation.reply_count();
        earlier < PREFETCHED_REQUESTS
    };
    let count = operations
        .take_while(is_within)
        .map(|operation| operation.for_each_row_key(&mut |key| keys.push(key)))
        .count();
    keys.prefetch_with(|keys| overlay.prefetch(keys));
    count
}
