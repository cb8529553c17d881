//! The rows by which two-phase commit survives a change of leader. `docs/internals/row-format.md` lists them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use commands::rows::KeyId;
use commands::{Counts, Event};
use protocol::{Caller, TransactionId, Wait, WriteSet};
use ring::{Arcs, GroupId, Point};
use serde::{Deserialize, Serialize};
use storage::{Layer, ReadRows, StorageError, record_bytes};

/// The prepared transaction and its points. They are apart from its write set, so that local reads needn't parse that.
const LOCKED_ROW: &[u8] = b"\0locked";
/// The write set is cut into numbered rows that are small enough for the memtable to overwrite them in place.
const WRITE_SET_ROWS: &[u8] = b"\0share";
const PIECE_BYTES: usize = 8 << 10;
const COMMIT_ROWS: &[u8] = b"\0verdict";

/// Rows to put, or with `None` to delete.
pub type RowChanges = Vec<(Bytes, Option<Bytes>)>;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("a prepared transaction is malformed: {0}")]
    Malformed(#[from] postcard::Error),
}

/// A write set as it is stored. This layout is released.
#[derive(Serialize, Deserialize)]
struct StoredWriteSet<'a> {
    flushed: Cow<'a, BTreeSet<u8>>,
    layer: Cow<'a, Layer>,
    counts: Cow<'a, BTreeMap<(u8, Point), Counts>>,
    unused: Vec<(Point, u64)>,
    watches: Cow<'a, BTreeSet<(KeyId, Caller)>>,
    waits: Cow<'a, [(Wait, bool)]>,
    events: Cow<'a, [Event]>,
}

/// A participant's promise to apply a write set if its transaction commits. A group has at most one.
pub struct PrepareRecord {
    pub id: TransactionId,
    pub writes: WriteSet,
    /// How many rows the write set takes.
    pieces: u32,
}

impl PrepareRecord {
    /// Also returns the rows that store it.
    pub(crate) fn new(id: TransactionId, writes: WriteSet) -> (Self, RowChanges) {
        let bytes = record_bytes(&StoredWriteSet {
            flushed: Cow::Borrowed(&writes.flushed),
            layer: Cow::Borrowed(&writes.layer),
            counts: Cow::Borrowed(&writes.counts),
            unused: Vec::new(),
            watches: Cow::Borrowed(&writes.watches),
            waits: Cow::Borrowed(&writes.waits),
            events: Cow::Borrowed(&writes.events),
        });
        let mut rows = vec![(LOCKED_ROW.into(), Some(record_bytes(&(id, writes.points()))))];
        let pieces = (0..).zip(bytes.chunks(PIECE_BYTES));
        rows.extend(pieces.map(|(number, piece)| (piece_row(number), Some(bytes.slice_ref(piece)))));
        (Self { id, writes, pieces: rows.len() as u32 - 1 }, rows)
    }

    pub fn load(rows: &mut dyn ReadRows) -> Result<Option<Self>, RecordError> {
        let Some((id, _)) = read_locked(rows)? else { return Ok(None) };
        let (mut bytes, mut pieces) = (Vec::new(), 0);
        while let Some(piece) = rows.get(&piece_row(pieces))? {
            bytes.extend_from_slice(&piece);
            pieces += 1;
        }
        let stored: StoredWriteSet = postcard::from_bytes(&bytes)?;
        let writes = WriteSet {
            flushed: stored.flushed.into_owned(),
            layer: stored.layer.into_owned(),
            counts: stored.counts.into_owned(),
            watches: stored.watches.into_owned(),
            waits: stored.waits.into_owned(),
            events: stored.events.into_owned(),
        };
        Ok(Some(Self { id, writes, pieces }))
    }

    /// The changes that remove its rows.
    pub(crate) fn erasure(&self) -> RowChanges {
        [LOCKED_ROW.into()]
            .into_iter()
            .chain((0..self.pieces).map(piece_row))
            .map(|row| (row, None))
            .collect()
    }
}

/// The points of the transaction that is prepared in these rows.
pub fn locked_points(rows: &mut dyn ReadRows) -> Result<Arcs, RecordError> {
    Ok(read_locked(rows)?.map(|(_, points)| points).unwrap_or_default())
}

/// At home, this row holds the id of the last transaction that committed with `participant`. One row is enough,
/// because that group has resolved a transaction before it prepares the next.
pub fn commit_record_row(participant: GroupId) -> Bytes {
    [COMMIT_ROWS, &participant.to_be_bytes()].concat().into()
}

fn read_locked(rows: &mut dyn ReadRows) -> Result<Option<(TransactionId, Arcs)>, RecordError> {
    Ok(rows.get(LOCKED_ROW)?.map(|value| postcard::from_bytes(&value)).transpose()?)
}

fn piece_row(number: u32) -> Bytes {
    [WRITE_SET_ROWS, &number.to_be_bytes()].concat().into()
}

#[test]
fn golden_bytes() {
    golden::Golden::default()
        .with::<(TransactionId, Arcs)>("locked row")
        .with::<StoredWriteSet>("write set rows")
        .with::<TransactionId>("commit record row")
        .check("golden/disk.txt");
}
