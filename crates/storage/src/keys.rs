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

pub fn overlap(left: &KeyRange, right: &KeyRange) -> bool {
    left.start < right.end && right.start < left.end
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
            && self.ranges().all(|range| !range.is_empty())
    }

    pub fn ranges(&self) -> impl Iterator<Item = KeyRange> {
        self.by_start.iter().map(|(start, deletion)| start.clone()..deletion.end.clone())
    }

    /// Adds a range that is not empty, over any that it overlaps.
    pub fn insert(&mut self, range: KeyRange, epoch: Epoch) {
        self.remove(&range);
        self.add(range, epoch);
    }

    /// Adds a range that is not empty, and makes one of it and those that it touches.
    pub fn join(&mut self, range: KeyRange) {
        let start = self.skip_backward(&range.start).cloned().unwrap_or(range.start);
        let end = self.skip_forward(&range.end).cloned().unwrap_or(range.end);
        self.insert(start..end, 0);
    }

    pub fn remove(&mut self, range: &KeyRange) {
        while let Some((start, old)) = self.take_last_overlap(range) {
            if old.end > range.end {
                self.add(range.end.clone()..old.end, old.epoch);
            }
            if start < range.start {
                self.add(start..range.start.clone(), old.epoch);
            }
        }
    }

    /// The parts of the ranges that lie in `keys`, which is not empty.
    pub fn within(&self, keys: &KeyRange) -> Self {
        let mut parts = Self::default();
        let before_end = self.by_start.range::<[u8], _>((Unbounded, Excluded(&keys.end[..]))).rev();
        for (start, deletion) in before_end.take_while(|(_, deletion)| deletion.end > keys.start) {
            parts.add(start.max(&keys.start).clone()..(&deletion.end).min(&keys.end).clone(), deletion.epoch);
        }
        parts
    }

    /// The parts of `keys` that no range covers, in order.
    pub fn gaps(&self, mut keys: KeyRange) -> Vec<KeyRange> {
        let mut gaps = Vec::new();
        for covered in self.within(&keys).ranges() {
            gaps.push(std::mem::replace(&mut keys.start, covered.end)..covered.start);
        }
        gaps.push(keys);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    #[inline]
    pub fn overlaps(&self, keys: &KeyRange) -> bool {
        !self.is_empty() && self.last_before(&keys.end).is_some_and(|(_, last)| last.end > keys.start)
    }

    /// The least covered key from `key` on.
    pub fn first_from(&self, key: &Bytes) -> Option<Bytes> {
        let later = || self.by_start.range::<[u8], _>((Excluded(&key[..]), Unbounded)).next();
        if self.covers(key) { Some(key.clone()) } else { later().map(|(start, _)| start.clone()) }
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
        self.bytes = self.bytes.saturating_sub(start.len() + old.end.len() + Self::OVERHEAD_BYTES);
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
