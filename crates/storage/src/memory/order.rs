//! The key order of a write buffer, worked out only when and where it is read.
//!
//! This is a quicksort that is put off: a read halves the partition that it falls in until that is
//! small, and sorts only that one.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};

use bytes::Bytes;

use super::arena::{Arena, ChunkNumber, Location};
use crate::Direction;
use crate::keys::{DeletedRanges, KeyRange, empty_key, prefix};

const SORTED_PARTITION_ROWS: usize = 128;

#[derive(Clone, Copy)]
struct Item {
    /// Settles most comparisons without a visit to the record.
    prefix: u64,
    location: Location,
}

impl Item {
    #[inline]
    fn compare(&self, other: &Self, arena: &Arena) -> Ordering {
        let key = |item: &Self| arena.record(item.location).key;
        self.prefix.cmp(&other.prefix).then_with(|| key(self).cmp(key(other)))
    }

    fn is_below(&self, key: &[u8], arena: &Arena) -> bool {
        self.prefix.cmp(&prefix(key)).then_with(|| arena.record(self.location).key.cmp(key)).is_lt()
    }
}

#[derive(Default)]
struct Partition {
    items: Vec<Item>,
    /// This many items at the front are in order, one for each key.
    sorted: usize,
}

impl Partition {
    fn sort(&mut self, arena: &Arena) {
        if self.sorted < self.items.len() {
            self.items.sort_by(|a, b| a.compare(b, arena).then(b.location.cmp(&a.location)));
            self.items.dedup_by(|older, newer| older.compare(newer, arena).is_eq());
            self.sorted = self.items.len();
        }
    }

    /// Moves the upper half out, and returns it with its least key.
    fn split(&mut self, arena: &Arena) -> Option<(Bytes, Self)> {
        let middle = self.items.len() / 2;
        let (_, &mut pivot, _) = self.items.select_nth_unstable_by(middle, |a, b| a.compare(b, arena));
        let mut upper = self.items.split_off(middle);
        upper.extend(self.items.extract_if(.., |item| item.compare(&pivot, arena).is_eq()));
        self.sorted = 0;
        if self.items.is_empty() {
            // Half the items are versions of the least key, and only sorting gets rid of those.
            self.items = upper;
            self.sort(arena);
            return None;
        }
        self.items.shrink_to_fit();
        Some((Bytes::copy_from_slice(arena.record(pivot.location).key), Self { items: upper, sorted: 0 }))
    }
}

pub struct Order {
    /// By their lower bounds. The first has the empty key.
    partitions: BTreeMap<Bytes, Partition>,
    /// The chunk and offset of the first record that is in no partition.
    unread: (ChunkNumber, usize),
}

impl Order {
    pub fn new(first_chunk: ChunkNumber) -> Self {
        Self { partitions: BTreeMap::new(), unread: (first_chunk, 0) }
    }

    /// Takes in the records that were appended since the last call.
    pub fn catch_up(&mut self, arena: &Arena, end: ChunkNumber) {
        self.partitions.entry(empty_key()).or_default();
        for number in self.unread.0..end {
            let offset = if number == self.unread.0 { self.unread.1 } else { 0 };
            let (records, end_offset) = arena.records_from(number, offset);
            for (location, record) in records {
                let (_, partition) = self.last_partition(Included(record.key));
                partition.items.push(Item { prefix: prefix(record.key), location });
            }
            self.unread = (number, end_offset);
        }
    }

    fn last_partition(&mut self, up_to: std::ops::Bound<&[u8]>) -> (&Bytes, &mut Partition) {
        let mut candidates = self.partitions.range_mut::<[u8], _>((Unbounded, up_to));
        candidates.next_back().expect("the first partition starts at the empty key")
    }

    /// Cuts one partition's part off the near end of `range`, and returns its records, nearest last.
    pub fn take_batch(
        &mut self,
        arena: &Arena,
        deleted: &DeletedRanges,
        range: &mut KeyRange,
        direction: Direction,
    ) -> Vec<Location> {
        let is_forward = direction == Direction::Forward;
        let near_end = if is_forward { Included(&range.start[..]) } else { Excluded(&range.end[..]) };
        let (lower_bound, partition) = loop {
            let (lower_bound, partition) = self.last_partition(near_end);
            if partition.items.len() <= SORTED_PARTITION_ROWS {
                break (lower_bound.clone(), partition);
            }
            if let Some((key, upper)) = partition.split(arena) {
                self.partitions.insert(key, upper);
            }
        };
        partition.sort(arena);
        let position = |key| partition.items.partition_point(|item| item.is_below(key, arena));
        let wanted = &partition.items[position(&range.start)..position(&range.end)];
        let mut batch: Vec<_> = wanted.iter().map(|item| item.location).collect();

        let is_visible = |location: &Location| {
            let record = arena.record(*location);
            !deleted.hides(record.key, record.epoch)
        };
        if !deleted.is_empty() && !batch.iter().all(is_visible) {
            batch.retain(is_visible);
            partition.items.retain(|item| is_visible(&item.location));
            partition.sorted = partition.items.len();
        }
        if partition.items.is_empty() && !lower_bound.is_empty() {
            self.partitions.remove(&lower_bound);
        }

        if is_forward {
            batch.reverse();
            let next = self.partitions.range::<Bytes, _>((Excluded(&lower_bound), Unbounded)).next();
            range.start = next.map_or(&range.end, |(key, _)| key).clone();
        } else {
            range.end = lower_bound;
        }
        batch
    }
}
