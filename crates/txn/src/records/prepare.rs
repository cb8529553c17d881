//! A participant's promises to apply writes if their transactions commit.

use std::collections::BTreeMap;

use bytes::Bytes;
use commands::rows::KeyId;
use protocol::{Outcome, Replies, StoredOutcome, TransactionId, Unit, WriteSet};
use ring::{Arcs, GroupId, Point};
use serde::{Deserialize, Serialize};
use storage::{ReadRows, record_bytes};

use super::slots::{Slot, Slots};
use super::write_set::StoredWriteSet;
use super::{RecordError, RowChanges, format_1};
use crate::lock_table::Target;

const NAME: &[u8] = b"\0prepared";

pub(crate) struct PrepareRecord {
    /// All participants.
    pub groups: Vec<GroupId>,
    /// Of the units that are prepared. A later leader of the home needs them for its receipts.
    pub outcomes: Vec<(Unit, Outcome)>,
    /// `None` once those that committed are applied.
    pub writes: Option<Vec<(Unit, WriteSet)>>,
}

/// Its slot's side row holds the points that it writes, for as long as it is not applied. So local reads needn't
/// parse this.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    id: TransactionId,
    groups: Vec<GroupId>,
    locked_keys: Vec<KeyId>,
    locked_points: Vec<(Point, Point)>,
    has_locked_all: bool,
    outcomes: Vec<(Unit, StoredOutcome<'a>)>,
    writes: Vec<(Unit, StoredWriteSet<'a>)>,
}

enum Place {
    Slot(Slot),
    Format1(Vec<Bytes>),
}

pub(crate) struct PrepareRecords {
    slots: Slots,
    by_id: BTreeMap<TransactionId, (PrepareRecord, Place)>,
}

/// What the records that are not applied have locked.
type Locked = Vec<(TransactionId, Vec<Target>)>;

impl PrepareRecords {
    pub fn load(rows: &mut dyn ReadRows) -> Result<(Self, Locked), RecordError> {
        let (slots, mut by_id, mut locked) = (Slots::load(NAME, rows)?, BTreeMap::new(), Locked::new());
        for slot in slots.used() {
            let stored: Stored = postcard::from_bytes(&slots.read(slot, rows)?)?;
            let outcomes = stored
                .outcomes
                .into_iter()
                .map(|(unit, outcome)| (unit, outcome.into_plain_outcome()))
                .collect();
            let mut record = PrepareRecord { groups: stored.groups, outcomes, writes: None };
            if rows.get(&slots.side_row(slot))?.is_some() {
                record.writes =
                    Some(stored.writes.into_iter().map(|(unit, writes)| (unit, writes.into())).collect());
                let points = stored
                    .locked_points
                    .into_iter()
                    .map(|(first, last)| Target::Points(first, last))
                    .chain(stored.has_locked_all.then_some(Target::Whole));
                locked.push((
                    stored.id,
                    stored.locked_keys.into_iter().map(Target::Key).chain(points).collect(),
                ));
            }
            by_id.insert(stored.id, (record, Place::Slot(slot)));
        }
        if let Some((id, points)) = format_1::read_locked(rows)? {
            let (writes, keys) = format_1::read_writes(rows)?;
            let outcomes = vec![(0, Replies::default().into())];
            by_id.insert(
                id,
                (
                    PrepareRecord { groups: Vec::new(), outcomes, writes: Some(vec![(0, writes)]) },
                    Place::Format1(keys),
                ),
            );
            locked.push((id, points.ranges().map(Target::from).collect()));
        }
        Ok((Self { slots, by_id }, locked))
    }

    pub fn get(&self, id: TransactionId) -> Option<&PrepareRecord> {
        self.by_id.get(&id).map(|(record, _)| record)
    }

    pub fn ids(&self) -> impl Iterator<Item = TransactionId> {
        self.by_id.keys().copied()
    }

    pub fn insert(
        &mut self,
        id: TransactionId,
        record: PrepareRecord,
        locked: impl Iterator<Item = Target>,
        changes: &mut RowChanges,
    ) {
        let writes = || record.writes.iter().flatten();
        let mut stored = Stored {
            id,
            groups: record.groups.clone(),
            locked_keys: Vec::with_capacity(locked.size_hint().0),
            locked_points: Vec::new(),
            has_locked_all: false,
            outcomes: record.outcomes.iter().map(|(unit, outcome)| (*unit, outcome.into())).collect(),
            writes: writes().map(|(unit, writes)| (*unit, writes.into())).collect(),
        };
        for target in locked {
            match target {
                Target::Key(key) => stored.locked_keys.push(key),
                Target::Points(first, last) => stored.locked_points.push((first, last)),
                Target::Whole | Target::KeySet => stored.has_locked_all = true,
                Target::CodeCopies => {}
            }
        }
        let (slot, points) =
            (self.slots.first_free(), writes().flat_map(|(_, writes)| writes.points()).collect::<Arcs>());
        self.slots.write(slot, &record_bytes(&stored), changes);
        changes.push((self.slots.side_row(slot), Some(record_bytes(&points))));
        assert!(self.by_id.insert(id, (record, Place::Slot(slot))).is_none(), "{id:?} was prepared twice");
    }

    /// Marks the record as applied, and returns its writes unless it was so already.
    pub fn take_writes(
        &mut self,
        id: TransactionId,
        changes: &mut RowChanges,
    ) -> Option<Vec<(Unit, WriteSet)>> {
        let (record, place) = self.by_id.get_mut(&id)?;
        let writes = record.writes.take()?;
        match place {
            Place::Slot(slot) => changes.push((self.slots.side_row(*slot), None)),
            Place::Format1(keys) => changes.extend(keys.drain(..).map(|key| (key, None))),
        }
        Some(writes)
    }

    pub fn remove(&mut self, id: TransactionId, changes: &mut RowChanges) -> Option<PrepareRecord> {
        let writes = self.take_writes(id, changes);
        let (record, place) = self.by_id.remove(&id)?;
        if let Place::Slot(slot) = place {
            self.slots.write(slot, &Bytes::new(), changes);
        }
        Some(PrepareRecord { writes, ..record })
    }
}

/// The points at which these rows lack writes that are prepared, and so may have committed.
pub fn locked_points(rows: &mut dyn ReadRows) -> Result<Arcs, RecordError> {
    let mut points = format_1::read_locked(rows)?.map(|(_, points)| points).unwrap_or_default();
    let slots = Slots::load(NAME, rows)?;
    for slot in slots.used() {
        if let Some(stored) = rows.get(&slots.side_row(slot))? {
            points = points.union(&postcard::from_bytes(&stored)?);
        }
    }
    Ok(points)
}

#[test]
fn golden_bytes() {
    golden::Golden::default()
        .with::<Stored>("prepare record")
        .with::<Arcs>("side row")
        .check("golden/disk-prepare.txt");
}
