//! Keys and ranges of keys.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::MAX_ROW_KEY_BYTES;

pub type KeyRange = Range<Bytes>;

/// Not `Bytes::new()`: glibc's vectorised `memcmp` is very slow on its dangling pointer, even for no bytes.
pub fn empty_key() -> Bytes {
    Bytes::from_static(&[0][..0])
}

pub fn all_keys() -> KeyRange {
    empty_key()..Bytes::from_static(&[0xff; MAX_ROW_KEY_BYTES + 1])
}

pub fn copy_range(range: Range<&[u8]>) -> KeyRange {
    Bytes::copy_from_slice(range.start)..Bytes::copy_from_slice(range.end)
}

/// The least key that is greater than `key`.
pub fn successor(key: &[u8]) -> Bytes {
    [key, &[0]].concat().into()
}

/// The first eight bytes as a number. Keys whose prefixes differ are ordered as their prefixes are.
pub fn prefix(key: &[u8]) -> u64 {
    u64::from_be_bytes(key.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 8];
        padded[..key.len()].copy_from_slice(key);
        padded
    }))
}

/// Counts the range deletions of a memtable. A deletion hides the rows written in earlier epochs.
pub type Epoch = u64;

#[derive(Clone, Serialize, Deserialize)]
struct Deletion {
    end: Bytes,
    #[serde(skip)]
    epoch: Epoch,
}

/// Range tombstones, cut so that none overlap.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DeletedRanges {
    by_start: BTreeMap<Bytes, Deletion>,
    #[serde(skip)]
    bytes: usize,
}

impl DeletedRanges {
    /// What a range takes besides its keys: its share of a tree node and two allocations.
    const OVERHEAD_BYTES: usize = 224;

    pub fn len(&self) -> usize {
        self.by_start.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_start.is_empty()
    }

    /// The memory taken by the ranges that were inserted.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Only ranges that were decoded can fail this.
    pub fn are_disjoint(&self) -> bool {
        self.by_start.iter().flat_map(|(start, deletion)| [start, &deletion.end]).is_sorted()
    }

    /// Adds a range that is not empty, over any that it overlaps.
    pub fn insert(&mut self, range: KeyRange, epoch: Epoch) {
        while let Some((start, old)) = self.take_last_overlap(&range) {
            if old.end > range.end {
                self.add(range.end.clone()..old.end, old.epoch);
            }
            if start < range.start {
                self.add(start..range.start.clone(), old.epoch);
            }
        }
        self.add(range, epoch);
    }

    pub fn extend(&mut self, newer: &Self) {
        for (start, deletion) in &newer.by_start {
            self.insert(start.clone()..deletion.end.clone(), deletion.epoch);
        }
    }

    fn add(&mut self, range: KeyRange, epoch: Epoch) {
        self.bytes += range.start.len() + range.end.len() + Self::OVERHEAD_BYTES;
        self.by_start.insert(range.start, Deletion { end: range.end, epoch });
    }

    fn take_last_overlap(&mut self, range: &KeyRange) -> Option<(Bytes, Deletion)> {
        let (start, _) = self.last_before(&range.end).filter(|(_, old)| old.end > range.start)?;
        let (start, old) = self.by_start.remove_entry(&start.clone())?;
        self.bytes -= start.len() + old.end.len() + Self::OVERHEAD_BYTES;
        Some((start, old))
    }

    fn last_before(&self, key: &[u8]) -> Option<(&Bytes, &Deletion)> {
        self.by_start.range::<[u8], _>((Unbounded, Excluded(key))).next_back()
    }

    fn covering(&self, key: &[u8]) -> Option<&Deletion> {
        if self.is_empty() {
            return None;
        }
        let (_, deletion) = self.by_start.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        (key < &deletion.end[..]).then_some(deletion)
    }

    pub fn covers(&self, key: &[u8]) -> bool {
        self.covering(key).is_some()
    }

    pub fn hides(&self, key: &[u8], written: Epoch) -> bool {
        self.covering(key).is_some_and(|deletion| deletion.epoch > written)
    }

    /// The end of the range that covers `start`.
    pub fn skip_forward(&self, start: &[u8]) -> Option<&Bytes> {
        self.covering(start).map(|deletion| &deletion.end)
    }

    /// The start of the range that covers the keys just below `end`.
    pub fn skip_backward(&self, end: &[u8]) -> Option<&Bytes> {
        self.last_before(end).filter(|(_, deletion)| end <= &deletion.end[..]).map(|(start, _)| start)
    }
}
