//! A changing set of records, kept in rows that are used again and again.
//!
//! One row lists the slots that are in use. A record is cut into pieces that are small enough for the memtable to
//! overwrite them in place, so records that come and go leave little behind.

use std::collections::BTreeMap;

use bytes::Bytes;
use storage::{ReadRows, record_bytes};

use super::{RecordError, RowChanges};

const PIECE_BYTES: usize = 8 << 10;

pub(super) type Slot = u32;

pub(super) struct Slots {
    /// The row with the list, and the start of the others.
    name: &'static [u8],
    /// How many pieces each has.
    pieces: BTreeMap<Slot, u32>,
}

impl Slots {
    pub fn empty(name: &'static [u8]) -> Self {
        Self { name, pieces: BTreeMap::new() }
    }

    pub fn load(name: &'static [u8], rows: &mut dyn ReadRows) -> Result<Self, RecordError> {
        let pieces = rows.get(name)?.map(|list| postcard::from_bytes(&list)).transpose()?;
        Ok(Self { name, pieces: pieces.unwrap_or_default() })
    }

    pub fn used(&self) -> impl Iterator<Item = Slot> {
        self.pieces.keys().copied()
    }

    pub fn first_free(&self) -> Slot {
        (0..).find(|slot| !self.pieces.contains_key(slot)).expect("memory ends before the numbers")
    }

    pub fn read(&self, slot: Slot, rows: &mut dyn ReadRows) -> Result<Vec<u8>, RecordError> {
        let mut bytes = Vec::new();
        for piece in 0..self.pieces[&slot] {
            bytes.extend_from_slice(&rows.get(&self.piece_row(slot, piece))?.unwrap_or_default());
        }
        Ok(bytes)
    }

    /// An empty record frees the slot.
    pub fn write(&mut self, slot: Slot, record: &Bytes, changes: &mut RowChanges) {
        let count = record.len().div_ceil(PIECE_BYTES) as u32;
        let earlier = if count == 0 { self.pieces.remove(&slot) } else { self.pieces.insert(slot, count) };
        let pieces = (0..).zip(record.chunks(PIECE_BYTES));
        changes.extend(
            pieces.map(|(number, piece)| (self.piece_row(slot, number), Some(record.slice_ref(piece)))),
        );
        changes.extend((count..earlier.unwrap_or(0)).map(|number| (self.piece_row(slot, number), None)));
        if earlier != Some(count) {
            changes.push((self.name.into(), (!self.pieces.is_empty()).then(|| record_bytes(&self.pieces))));
        }
    }

    /// A further row of the slot, for its user to keep.
    pub fn side_row(&self, slot: Slot) -> Bytes {
        [self.name, &slot.to_be_bytes()].concat().into()
    }

    fn piece_row(&self, slot: Slot, piece: u32) -> Bytes {
        [self.name, &slot.to_be_bytes(), &piece.to_be_bytes()].concat().into()
    }
}
