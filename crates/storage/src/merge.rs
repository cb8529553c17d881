//! Reads layers, newest first, as one ordered sequence. Scans, flushes and compaction all use it.

use std::cmp::Ordering;

use bytes::Bytes;

use crate::disk::Patience;
use crate::keys::{DeletedRanges, KeyRange, prefix, successor};
use crate::{Direction, Result, Visitor};

/// Rows above this size wait for their turn in memory only while all waiting rows take less than that.
const LARGE_ROW_BYTES: usize = 64 << 10;
const MAX_WAITING_BYTES: usize = 1 << 20;

/// A row, or without a value the tombstone of one.
pub struct Entry {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

impl Entry {
    pub fn bytes(&self) -> usize {
        self.key.len() + self.value.as_ref().map_or(0, Bytes::len)
    }
}

pub type Entries<'a> = Box<dyn Iterator<Item = Result<Entry>> + 'a>;

/// A write buffer or a run.
pub trait Layer {
    /// At most one entry for each key in `range`, which is not empty.
    fn entries(&self, range: KeyRange, direction: Direction, patience: Patience) -> Entries<'_>;

    /// What this layer hides of the older ones.
    fn deleted(&self) -> &DeletedRanges;

    /// Whether its entries take memory only while they are held.
    fn is_on_disk(&self) -> bool {
        false
    }
}

struct Cursor<'a> {
    layer: &'a dyn Layer,
    entries: Entries<'a>,
    /// How many of [`Merge::deleted`] belong to newer layers.
    newer_deleted: usize,
    head: Option<Entry>,
    head_prefix: u64,
    /// Whether the head is only a key, and `entries` starts with its row again.
    is_rewound: bool,
    /// The hidden key from which it last sought on.
    skipped_from: Option<Bytes>,
}

/// Yields the newest entry of each key that no range tombstone hides.
pub struct Merge<'a> {
    range: KeyRange,
    direction: Direction,
    patience: Patience,
    /// The last entry that [`Self::visit`] has passed, and the size of all that it has.
    passed: (Option<Bytes>, usize),
    cursors: Vec<Cursor<'a>>,
    deleted: Vec<&'a DeletedRanges>,
    /// The cursors that have a head, with the next to yield last.
    queue: Vec<usize>,
    /// The cursors whose head was used. They move on only when more is asked for, as that may read a block.
    spent: Vec<usize>,
}

impl<'a> Merge<'a> {
    pub fn new(
        layers: impl Iterator<Item = &'a dyn Layer>,
        range: KeyRange,
        direction: Direction,
        patience: Patience,
    ) -> Self {
        let (passed, cursors, deleted, queue, spent) = Default::default();
        let mut merge = Self { range, direction, patience, passed, cursors, deleted, queue, spent };
        for layer in layers {
            let newer_deleted = merge.deleted.len();
            let entries = merge.seek(layer, newer_deleted, merge.range.clone());
            merge.spent.push(merge.cursors.len());
            merge.cursors.push(Cursor {
                layer,
                entries,
                newer_deleted,
                head: None,
                head_prefix: 0,
                is_rewound: false,
                skipped_from: None,
            });
            if !layer.deleted().is_empty() {
                merge.deleted.push(layer.deleted());
            }
        }
        merge
    }

    /// Opens a layer at the first key of `range` that newer layers do not hide.
    fn seek(&self, layer: &'a dyn Layer, newer_deleted: usize, mut range: KeyRange) -> Entries<'a> {
        while range.start < range.end {
            let mut newer = self.deleted[..newer_deleted].iter();
            let (skip, edge) = match self.direction {
                Direction::Forward => (newer.find_map(|it| it.skip_forward(&range.start)), &mut range.start),
                Direction::Backward => (newer.find_map(|it| it.skip_backward(&range.end)), &mut range.end),
            };
            match skip {
                Some(key) => *edge = key.clone(),
                None => return layer.entries(range, self.direction, self.patience),
            }
        }
        Box::new(std::iter::empty())
    }

    fn advance(&mut self, at: usize) -> Result<()> {
        let newer_deleted = self.cursors[at].newer_deleted;
        while let Some(entry) = self.cursors[at].entries.next().transpose()? {
            if !self.deleted[..newer_deleted].iter().any(|newer| newer.covers(&entry.key)) {
                let is_large = entry.bytes() > LARGE_ROW_BYTES;
                self.cursors[at].head_prefix = prefix(&entry.key);
                self.cursors[at].head = Some(entry);
                let place =
                    self.queue.partition_point(|&other| self.compare(other, at).then(other.cmp(&at)).is_gt());
                self.queue.insert(place, at);
                if is_large {
                    self.release_large_rows();
                }
                break;
            }
            // Only a damaged block has keys out of order. Seeking from one would go round in circles.
            let onward =
                if self.direction == Direction::Forward { Ordering::Greater } else { Ordering::Less };
            if self.cursors[at].skipped_from.as_ref().is_none_or(|last| entry.key.cmp(last) == onward) {
                self.cursors[at].skipped_from = Some(Bytes::copy_from_slice(&entry.key));
                self.resume_at(at, &entry.key, true);
            }
        }
        Ok(())
    }

    /// Has a cursor go on from `key`, and lets go of the block that it held.
    fn resume_at(&mut self, at: usize, key: &[u8], is_included: bool) {
        let Cursor { layer, newer_deleted, .. } = self.cursors[at];
        let is_forward = self.direction == Direction::Forward;
        let edge = if is_included == is_forward { Bytes::copy_from_slice(key) } else { successor(key) };
        let rest = if is_forward { edge..self.range.end.clone() } else { self.range.start.clone()..edge };
        self.cursors[at].entries = self.seek(layer, newer_deleted, rest);
    }

    /// Otherwise a merge would hold a large row of every run. Those that come last are dropped, and read again.
    #[cold]
    fn release_large_rows(&mut self) {
        let mut waiting_bytes = 0;
        for place in (0..self.queue.len().saturating_sub(1)).rev() {
            let at = self.queue[place];
            let Cursor { head, layer, .. } = &mut self.cursors[at];
            let Some(row) = head.as_mut().filter(|row| row.bytes() > LARGE_ROW_BYTES && layer.is_on_disk())
            else {
                continue;
            };
            waiting_bytes += row.bytes();
            if waiting_bytes > MAX_WAITING_BYTES {
                let key = Bytes::copy_from_slice(&row.key);
                *row = Entry { key: key.clone(), value: None };
                self.cursors[at].is_rewound = true;
                self.resume_at(at, &key, true);
            }
        }
    }

    /// Orders the heads of two cursors in the direction of the merge.
    fn compare(&self, left: usize, right: usize) -> Ordering {
        let key = |at: usize| self.cursors[at].head.as_ref().map(|head| &head.key);
        let by_prefix = self.cursors[left].head_prefix.cmp(&self.cursors[right].head_prefix);
        let order = by_prefix.then_with(|| key(left).cmp(&key(right)));
        if self.direction == Direction::Forward { order } else { order.reverse() }
    }

    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        while let Some(at) = self.spent.pop() {
            self.advance(at)?;
        }
        let Some(newest) = self.queue.pop() else { return Ok(None) };
        self.spent.push(newest);
        while let Some(&older) = self.queue.last().filter(|&&older| self.compare(older, newest).is_eq()) {
            self.queue.pop();
            self.spent.push(older);
            if std::mem::take(&mut self.cursors[older].is_rewound)
                && let Some(head) = self.cursors[older].head.take()
            {
                self.resume_at(older, &head.key, false);
            }
        }
        let cursor = &mut self.cursors[newest];
        let head = cursor.head.take();
        if std::mem::take(&mut cursor.is_rewound) { cursor.entries.next().transpose() } else { Ok(head) }
    }

    /// Whether the last entry came from the last layer.
    pub fn was_from_oldest(&self) -> bool {
        self.spent.first() == Some(&(self.cursors.len() - 1))
    }

    /// Visits the rows. If many tombstones came before the first, returns the empty range that they lie in.
    pub fn visit(&mut self, visit: &mut Visitor) -> Result<Option<KeyRange>> {
        const MANY_TOMBSTONES: usize = 64;
        let mut tombstones = 0;
        let mut next = self.next_entry()?;
        while let Some(tombstone) = next.take_if(|entry| entry.value.is_none()) {
            tombstones += 1;
            next = self.pass(tombstone)?;
        }
        let vacant = (tombstones >= MANY_TOMBSTONES).then(|| match (&next, self.direction) {
            (None, _) => self.range.clone(),
            (Some(row), Direction::Forward) => self.range.start.clone()..Bytes::copy_from_slice(&row.key),
            (Some(row), Direction::Backward) => successor(&row.key)..self.range.end.clone(),
        });
        while let Some(entry) = next {
            if entry.value.as_ref().is_some_and(|value| !visit(&entry.key, value)) {
                break;
            }
            next = self.pass(entry)?;
        }
        Ok(vacant)
    }

    /// After a visit that failed: the keys that it has not reached, and the size of the entries that it has.
    pub fn remainder(self) -> (KeyRange, usize) {
        let rest = match (self.passed.0, self.direction) {
            (None, _) => self.range,
            (Some(key), Direction::Forward) => successor(&key)..self.range.end,
            (Some(key), Direction::Backward) => self.range.start..Bytes::copy_from_slice(&key),
        };
        (rest, self.passed.1)
    }

    #[inline]
    fn pass(&mut self, entry: Entry) -> Result<Option<Entry>> {
        let (bytes, key) = (entry.bytes(), { entry }.key);
        // A large row's key would keep its whole block in memory.
        let key = if bytes > LARGE_ROW_BYTES { Bytes::copy_from_slice(&{ key }) } else { key };
        self.passed = (Some(key), self.passed.1 + bytes);
        self.next_entry()
    }
}
