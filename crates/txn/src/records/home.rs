//! What a home logs of a transaction: first whom to ask, then what was decided.

use std::collections::BTreeMap;

use bytes::Bytes;
use protocol::{Batch, NodeId, Outcome, StoredOutcome, TransactionId, Unit};
use ring::GroupId;
use serde::{Deserialize, Serialize};
use storage::{ReadRows, record_bytes};

use super::slots::{Slot, Slots};
use super::{RecordError, RowChanges};

const NAME: &[u8] = b"\0staged";

/// What a batch's receipt is kept under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchName {
    pub origin: NodeId,
    pub incarnation: u64,
    pub number: u64,
    /// `None` for a batch that only reads.
    pub receipt_slot: Option<u8>,
}

impl BatchName {
    pub fn of(origin: NodeId, batch: &Batch) -> Self {
        Self {
            origin,
            incarnation: batch.ticket.incarnation,
            number: batch.ticket.number,
            receipt_slot: batch.receipt_slot,
        }
    }
}

pub(crate) enum HomeRecord {
    Staging(Staging),
    Decision(Decision),
}

/// All that it takes to make a decision and the receipts of the participants' votes.
pub(crate) struct Staging {
    /// Each with how many operations it has.
    pub batches: Vec<(BatchName, usize)>,
    /// The participants of each unit. One without any was not tried.
    pub units: Vec<Vec<GroupId>>,
    pub plan: Plan,
}

pub(crate) enum Plan {
    /// Each operation is a unit.
    Independent,
    /// The same, but either all commit or none.
    Chained,
    /// There is one unit, and these are the outcomes of all operations.
    Evaluated(Vec<Outcome>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Decision {
    /// Those that have committed, in rising order.
    pub units: Vec<Unit>,
    /// Their participants.
    pub groups: Vec<GroupId>,
}

#[derive(Serialize, Deserialize)]
enum Stored<'a> {
    Staging { batches: Vec<(BatchName, usize)>, units: Vec<Vec<GroupId>>, plan: StoredPlan<'a> },
    Decision(Decision),
}

#[derive(Serialize, Deserialize)]
enum StoredPlan<'a> {
    Independent,
    Chained,
    Evaluated(Vec<StoredOutcome<'a>>),
}

pub(crate) struct HomeRecords {
    slots: Slots,
    by_id: BTreeMap<TransactionId, Slot>,
}

impl Default for HomeRecords {
    fn default() -> Self {
        Self { slots: Slots::empty(NAME), by_id: BTreeMap::new() }
    }
}

impl HomeRecords {
    pub fn load(rows: &mut dyn ReadRows) -> Result<(Self, Vec<(TransactionId, HomeRecord)>), RecordError> {
        let (slots, mut by_id, mut records) = (Slots::load(NAME, rows)?, BTreeMap::new(), Vec::new());
        for slot in slots.used() {
            let (id, stored): (TransactionId, Stored) = postcard::from_bytes(&slots.read(slot, rows)?)?;
            by_id.insert(id, slot);
            records.push((id, stored.into()));
        }
        Ok((Self { slots, by_id }, records))
    }

    pub fn stage(&mut self, id: TransactionId, staging: &Staging) -> RowChanges {
        let plan = match &staging.plan {
            Plan::Independent => StoredPlan::Independent,
            Plan::Chained => StoredPlan::Chained,
            Plan::Evaluated(outcomes) => {
                StoredPlan::Evaluated(outcomes.iter().map(StoredOutcome::from).collect())
            }
        };
        self.write(
            id,
            Stored::Staging { batches: staging.batches.clone(), units: staging.units.clone(), plan },
        )
    }

    pub fn decide(&mut self, id: TransactionId, decision: &Decision) -> RowChanges {
        self.write(id, Stored::Decision(decision.clone()))
    }

    pub fn erase(&mut self, id: TransactionId) -> RowChanges {
        let mut changes = RowChanges::new();
        if let Some(slot) = self.by_id.remove(&id) {
            self.slots.write(slot, &Bytes::new(), &mut changes);
        }
        changes
    }

    fn write(&mut self, id: TransactionId, stored: Stored) -> RowChanges {
        let (slot, mut changes) =
            (*self.by_id.entry(id).or_insert_with(|| self.slots.first_free()), RowChanges::new());
        self.slots.write(slot, &record_bytes(&(id, stored)), &mut changes);
        changes
    }
}

impl From<Stored<'_>> for HomeRecord {
    fn from(stored: Stored) -> Self {
        match stored {
            Stored::Decision(decision) => Self::Decision(decision),
            Stored::Staging { batches, units, plan } => {
                let plan = match plan {
                    StoredPlan::Independent => Plan::Independent,
                    StoredPlan::Chained => Plan::Chained,
                    StoredPlan::Evaluated(outcomes) => {
                        Plan::Evaluated(outcomes.into_iter().map(StoredOutcome::into_plain_outcome).collect())
                    }
                };
                Self::Staging(Staging { batches, units, plan })
            }
        }
    }
}

#[test]
fn golden_bytes() {
    golden::Golden::default().with::<(TransactionId, Stored)>("home record").check("golden/disk-home.txt");
}
