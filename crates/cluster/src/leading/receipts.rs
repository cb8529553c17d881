//! Receipts, by which a batch that is sent again is answered without running again.
//!
//! A router has a fixed set of slots per group, and reuses one only when it is done with the batch
//! before. So each receipt overwrites an obsolete one, and none ever needs to be collected.

use std::cmp::Ordering;

use commands::Message;
use replication::{Draft, Fault, NodeId, read_record, record_bytes};

use crate::operation::{Batch, Outcome};

/// Replicating a larger reply would stall the group for longer than it is worth.
const MAX_KEPT_REPLY_BYTES: usize = 72 << 20;

pub(super) enum Found {
    Nothing,
    Outcomes(Vec<Outcome>),
    /// The slot holds a later batch, so nobody waits for this one, and it must not run.
    Obsolete,
}

pub(super) struct ReceiptSlot {
    /// `None` for a batch that only reads.
    row: Option<Vec<u8>>,
    batch: (u64, u64),
}

impl ReceiptSlot {
    pub fn of(origin: NodeId, batch: &Batch) -> Self {
        let row =
            batch.receipt_slot.map(|slot| [b"\0receipt".as_slice(), &origin.to_bytes(), &[slot]].concat());
        Self { row, batch: (batch.ticket.incarnation, batch.ticket.number) }
    }

    pub fn look_up(&self, draft: &mut Draft) -> Result<Found, Fault> {
        let Some(row) = &self.row else { return Ok(Found::Nothing) };
        let Some(stored) = read_record::<(u64, u64)>(draft, row)? else { return Ok(Found::Nothing) };
        Ok(match stored.cmp(&self.batch) {
            Ordering::Less => Found::Nothing,
            Ordering::Greater => Found::Obsolete,
            Ordering::Equal => {
                let receipt = read_record::<((u64, u64), Vec<Outcome>)>(draft, row)?;
                receipt.map_or(Found::Nothing, |(_, outcomes)| Found::Outcomes(outcomes))
            }
        })
    }

    pub fn store(self, outcomes: &[Outcome], draft: &mut Draft) {
        let Some(row) = self.row else { return };
        draft.put(row.into(), record_bytes(&(self.batch, outcomes.iter().map(kept).collect::<Vec<_>>())));
    }
}

fn kept(outcome: &Outcome) -> &Outcome {
    match outcome {
        Outcome::Replies { bytes, messages, .. }
            if bytes.len() + messages.iter().map(Message::bytes).sum::<usize>() > MAX_KEPT_REPLY_BYTES =>
        {
            &Outcome::RepliesLost
        }
        _ => outcome,
    }
}
