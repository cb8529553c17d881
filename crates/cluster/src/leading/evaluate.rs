//! Running one batch against the draft.

use replication::{Draft, Fault, NodeId, Replica};
use ring::GroupId;

use super::Scene;
use super::receipts::{Found, ReceiptSlot};
use super::shard::Shard;
use super::view::DraftView;
use crate::control;
use crate::execution::{Runner, WriteRefusal};
use crate::operation::{Batch, Import, Operation, Outcome};
use crate::prefetch::{self, RowKeys};
use crate::topology::CONTROL_GROUP;

pub(super) struct Evaluation<'a, 'b> {
    pub group: GroupId,
    pub shard: &'a mut Shard,
    pub replica: &'a mut Replica,
    pub scene: &'a mut Scene<'b>,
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
        match slot.look_up(&mut draft_of(self.replica))? {
            Found::Outcomes(outcomes) => return Ok(Some(outcomes)),
            Found::Obsolete => return Ok(None),
            Found::Nothing => {}
        }
        let users = &self.scene.topology.users;
        let mut runner = Runner::new(origin, users, self.refusal.clone(), room_bytes);
        let mut outcomes = Vec::with_capacity(batch.operations.len());
        for operations in batch.operations.chunk_by(|a, b| a.is_for_client() && b.is_for_client()) {
            if !operations[0].is_for_client() {
                outcomes.push(self.operate(origin, &operations[0])?);
                continue;
            }
            *self.scene.busy_ms = self.scene.now_ms;
            let mut draft = draft_of(self.replica);
            // Each reading moves it on a little. If it is further ahead than that, the time was set back.
            if !(self.scene.wall_us..self.scene.wall_us + 1_000_000).contains(&self.shard.clock_us) {
                self.shard.clock_us = self.scene.wall_us;
            }
            let doubt_ms = self.scene.timekeeper.doubt_ms();
            let mut view = DraftView::guarded(&mut draft, self.shard, self.scene.wall_ms, doubt_ms);
            let mut prefetched = 0;
            for (index, operation) in operations.iter().enumerate() {
                if index == prefetched {
                    prefetched += prefetch_first(&operations[index..], view.draft);
                }
                outcomes.push(runner.run(operation, &mut view)?);
            }
            view.finish()?;
        }
        let mut draft = draft_of(self.replica);
        if draft.written_bytes() > 0 {
            slot.store(&outcomes, &mut draft, &mut self.shard.receipts);
        }
        Ok(Some(outcomes))
    }

    fn operate(&mut self, origin: NodeId, operation: &Operation) -> Result<Outcome, Fault> {
        let is_control = self.group == CONTROL_GROUP;
        let full_disk = self.refusal.as_ref().map(|refusal| refusal.cause.clone());
        Ok(match (operation, &full_disk) {
            (Operation::Blocks(task), _) => self.run_task(task)?,
            (Operation::Volumes(errand), full_disk) if is_control => {
                control::tend_volumes(errand, full_disk, &mut draft_of(self.replica), self.scene)?
            }
            (Operation::CountKeys, _) => {
                draft_of(self.replica).note_cached_read();
                Outcome::Counts(Box::new(self.shard.counts))
            }
            (Operation::Checksum(request), _) => {
                // This ends the entry, which must hold the counts that go with its rows.
                self.shard.save_counts(&mut draft_of(self.replica));
                self.replica.propose_checksum(request.clone());
                Outcome::Voters(self.replica.members().voters.clone())
            }
            (Operation::ReadPin(dialect, from), _) => {
                self.shard.pins.read(dialect.caller(origin), from, self.scene.now_ms)?
            }
            // On a full disk the small steps still pass: one frees an abandoned copy, the other makes keys readable.
            (Operation::Import(attempt, import @ (Import::Begin(_) | Import::Commit(..))), _)
            | (Operation::Import(attempt, import), None) => {
                self.shard.import(*attempt, import, &mut draft_of(self.replica))?
            }
            // These are rare and small, and are how a full cluster gets more disks. They may use the elections' reserve.
            (Operation::Change(change), _) if is_control => {
                Outcome::Changed(control::change(change, &mut draft_of(self.replica), self.scene)?)
            }
            (Operation::Amend(_), Some(cause)) => Outcome::Refused(format!("ERR {cause}")),
            (Operation::Amend(change), None) if is_control => {
                control::amend(change, &mut draft_of(self.replica), self.scene)?
            }
            (Operation::Moved(id), _) if is_control => {
                control::end_move(*id, &mut draft_of(self.replica), self.scene)?;
                Outcome::Done
            }
            _ => Outcome::Rejected,
        })
    }
}

/// Returns how many of the operations it covered.
fn prefetch_first(operations: &[Operation], draft: &Draft) -> usize {
    let (mut keys, mut requests) = (RowKeys::default(), 0);
    let is_within = |operation: &&Operation| {
        let earlier = requests;
        requests += operation.request_count();
        earlier < prefetch::REQUESTS
    };
    let covered = operations.iter().take_while(is_within);
    let count = covered.map(|operation| operation.for_each_row_key(&mut |key| keys.push(key))).count();
    keys.prefetch_from(draft);
    count
}

pub(super) fn draft_of(replica: &mut Replica) -> Draft<'_> {
    replica.draft().expect("a leader works only while a draft is on offer")
}
