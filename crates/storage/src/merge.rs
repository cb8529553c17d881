//! Reads layers, newest first, as one ordered sequence. Scans, flushes and compaction all use it.

use std::cmp::Ordering;

use bytes::Bytes;

use crate::keys::{DeletedRanges, KeyRange, prefix, successor};
use crate::{Direction, Result, Visitor};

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
    fn entries(&self, range: KeyRange, direction: Direction) -> Entries<'_>;

    /// What this layer hides of the older ones.
    fn deleted(&self) -> &DeletedRanges;
}

struct Cursor<'a> {
    layer: &'a dyn Layer,
    entries: Entries<'a>,
    /// How many of [`Merge::deleted`] belong to newer layers.
    newer_deleted: usize,
    head: Option<Entry>,
    head_prefix: u64,
}

/// Yields the newest entry of each key that no range tombstone hides.
pub struct Merge<'a> {
    range: KeyRange,
    direction: Direction,
    cursors: Vec<Cursor<'a>>,
    deleted: Vec<&'a DeletedRanges>,
    /// The cursors that have a head, with the next to yield last.
    queue: Vec<usize>,
    /// The cursors whose head was used. They move on only when more is asked for, as that may read a block.
    spent: Vec<usize>,
}

impl<'a> Merge<'a> {
    pub fn new(layers: impl Iterator<Item = &'a dyn Layer>, range: KeyRange, direction: Direction) -> Self {
        let mut merge =
            Self { range, direction, cursors: vec![], deleted: vec![], queue: vec![], spent: vec![] };
        for layer in layers {
            let newer_deleted = merge.deleted.len();
            let entries = merge.seek(layer, newer_deleted, merge.range.clone());
            merge.spent.push(merge.cursors.len());
            merge.cursors.push(Cursor { layer, entries, newer_deleted, head: None, head_prefix: 0 });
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
                None => return layer.entries(range, self.direction),
            }
        }
        Box::new(std::iter::empty())
    }

    fn advance(&mut self, at: usize) -> Result<()> {
        let Cursor { layer, newer_deleted, .. } = self.cursors[at];
        while let Some(entry) = self.cursors[at].entries.next().transpose()? {
            if !self.deleted[..newer_deleted].iter().any(|newer| newer.covers(&entry.key)) {
                self.cursors[at].head_prefix = prefix(&entry.key);
                self.cursors[at].head = Some(entry);
                let place =
                    self.queue.partition_point(|&other| self.compare(other, at).then(other.cmp(&at)).is_gt());
                self.queue.insert(place, at);
                break;
            }
            let rest = match self.direction {
                Direction::Forward => entry.key..self.range.end.clone(),
                Direction::Backward => self.range.start.clone()..successor(&entry.key),
            };
            self.cursors[at].entries = self.seek(layer, newer_deleted, rest);
        }
        Ok(())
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
        }
        Ok(self.cursors[newest].head.take())
    }

    /// Visits the rows. If many tombstones came before the first, returns the empty range that they lie in.
    pub fn visit(mut self, visit: &mut Visitor) -> Result<Option<KeyRange>> {
        const MANY_TOMBSTONES: usize = 64;
        let mut tombstones = 0;
        let mut next = self.next_entry()?;
        while next.as_ref().is_some_and(|entry| entry.value.is_none()) {
            tombstones += 1;
            next = self.next_entry()?;
        }
        let vacant = (tombstones >= MANY_TOMBSTONES).then(|| match (&next, self.direction) {
            (None, _) => self.range.clone(),
            (Some(row), Direction::Forward) => self.range.start.clone()..Bytes::copy_from_slice(&row.key),
            (Some(row), Direction::Backward) => successor(&row.key)..self.range.end.clone(),
        });
        while let Some(entry) = next {
            if entry.value.is_some_and(|value| !visit(&entry.key, &value)) {
                break;
            }
            next = self.next_entry()?;
        }
        Ok(vacant)
    }
}
