//! Receipts, by which a batch that is sent again is answered without running again.
//!
//! A router has a fixed set of slots per group, and reuses one only when it is done with the batch
//! before. So each receipt overwrites an obsolete one. The [`Collector`] frees those that nothing overwrites.

mod collector;

use std::cmp::Ordering;

use protocol::{Batch, NodeId, Operation, Outcome, StoredOutcome};
use replication::{Fault, Overlay, read_record};
use storage::record_bytes;
use txn::BatchName;

pub(crate) use self::collector::Collector;

const PREFIX: &[u8] = b"\0receipt";

/// An origin's incarnation, and the number that it gave a batch.
type BatchId = (u64, u64);

pub(crate) enum Found {
    Nothing,
    Outcomes(Vec<Outcome>),
    /// The slot holds a later batch, or the origin was removed. So nobody waits for this one, and it must not run.
    Obsolete,
}

pub(crate) struct ReceiptSlot<'a> {
    /// `None` for a batch that only reads.
    row: Option<Vec<u8>>,
    origin: NodeId,
    batch: BatchId,
    operations: &'a [Operation],
}

impl<'a> ReceiptSlot<'a> {
    pub fn of(origin: NodeId, batch: &'a Batch) -> Self {
        Self { operations: &batch.operations, ..Self::named(BatchName::of(origin, batch)) }
    }

    /// It finds no outcomes, only whether there are any.
    pub fn named(BatchName { origin, incarnation, number, receipt_slot }: BatchName) -> Self {
        let row = receipt_slot.map(|slot| [PREFIX, &origin.to_bytes(), &[slot]].concat());
        Self { row, origin, batch: (incarnation, number), operations: &[] }
    }

    pub fn look_up(&self, overlay: &mut Overlay) -> Result<Found, Fault> {
        let Some(row) = &self.row else { return Ok(Found::Nothing) };
        let Some(stored) = read_record::<BatchId>(overlay, row)? else {
            let is_closed =
                read_record::<BatchId>(overlay, floor_row(row))?.is_some_and(|floor| self.batch <= floor);
            return Ok(if is_closed { Found::Obsolete } else { Found::Nothing });
        };
        Ok(match stored.cmp(&self.batch) {
            Ordering::Less => Found::Nothing,
            Ordering::Greater => Found::Obsolete,
            Ordering::Equal => {
                let receipt = read_record::<(BatchId, Vec<StoredOutcome>)>(overlay, row)?;
                receipt.map_or(Found::Nothing, |(_, stored)| {
                    let answered = stored.into_iter().zip(self.operations);
                    Found::Outcomes(
                        answered.map(|(stored, operation)| stored.into_outcome(operation)).collect(),
                    )
                })
            }
        })
    }

    /// Call for every batch that wrote. It also names the batch's origin in the log entry.
    pub fn store(self, outcomes: &[Outcome], overlay: &mut Overlay, collector: &mut Collector) {
        overlay.add_origin(self.origin);
        let Some(row) = self.row else { return };
        let receipt =
            record_bytes(&(self.batch, outcomes.iter().map(StoredOutcome::from).collect::<Vec<_>>()));
        collector.note(receipt.len());
        overlay.put(row.into(), receipt);
    }
}

/// Holds the last of an origin's batches whose receipt was deleted. None up to that one may run any more.
fn floor_row(receipt_row: &[u8]) -> &[u8] {
    &receipt_row[..receipt_row.len() - 1]
}

#[test]
fn golden_bytes() {
    golden::Golden::default()
        .with::<(BatchId, Vec<StoredOutcome>)>("receipt row")
        .with::<BatchId>("floor row")
        .check("golden/disk-receipts.txt");
}
