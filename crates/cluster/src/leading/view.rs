//! The view through which commands see a leader's draft.

use std::ops::Range;

use bytes::Bytes;
use commands::{Counts, DATABASES, View, rows};
use replication::Draft;
use ring::{Arcs, Point};
use storage::{Direction, ReadRows, StorageError, Visitor};

use super::shard::Shard;

pub(super) struct DraftView<'a, 'b> {
    pub draft: &'a mut Draft<'b>,
    pub shard: &'a mut Shard,
    rng: &'a mut fastrand::Rng,
    now_ms: u64,
    /// A read that failed within a write, which has no way to say so.
    failure: Option<StorageError>,
}

impl<'a, 'b> DraftView<'a, 'b> {
    pub fn new(
        draft: &'a mut Draft<'b>,
        shard: &'a mut Shard,
        rng: &'a mut fastrand::Rng,
        now_ms: u64,
    ) -> Self {
        Self { draft, shard, rng, now_ms, failure: None }
    }

    pub fn finish(self) -> storage::Result<()> {
        self.failure.map_or(Ok(()), Err)
    }

    /// Tells a running move of a change to a row that it has already copied.
    fn follow(&mut self, key: &[u8], value: Option<&[u8]>) {
        if let Some(export) = self.shard.export.as_mut().filter(|export| export.stream.has_copied(key)) {
            match self.draft.get(key) {
                Ok(old) => export.stream.follow(key, old.as_deref(), value),
                Err(failure) => self.failure = Some(failure),
            }
        }
    }
}

impl ReadRows for DraftView<'_, '_> {
    fn get(&mut self, key: &[u8]) -> storage::Result<Option<Bytes>> {
        self.draft.get(key)
    }

    fn scan(
        &mut self,
        range: Range<&[u8]>,
        direction: Direction,
        visit: &mut Visitor,
    ) -> storage::Result<()> {
        self.draft.scan(range, direction, visit)
    }
}

impl View for DraftView<'_, '_> {
    fn put(&mut self, key: Bytes, value: Bytes) {
        self.follow(&key, Some(&value));
        self.draft.put(key, value);
    }

    fn delete(&mut self, key: Bytes) {
        self.follow(&key, None);
        self.draft.delete(key);
    }

    fn delete_range(&mut self, range: Range<Bytes>) {
        if let Some(export) = &mut self.shard.export {
            export.stream.follow_member_range(&range);
        }
        self.draft.delete_range(range);
    }

    fn arcs(&self) -> &Arcs {
        &self.shard.ownership.arcs
    }

    fn counts(&mut self, db: u8) -> Counts {
        self.draft.note_cached_read();
        self.shard.counts[usize::from(db)]
    }

    fn add_counts(&mut self, db: u8, _point: Point, change: Counts) {
        self.shard.counts[usize::from(db)] += change;
    }

    fn flush(&mut self, db: u8) {
        row_ranges(db..db + 1, &self.shard.ownership.arcs).for_each(|range| self.draft.delete_range(range));
        self.shard.counts[usize::from(db)] = Counts::default();
        if let Some(export) = &mut self.shard.export {
            export.stream.follow_flush(db);
        }
    }

    fn note_expiry(&mut self, point: Point, at_ms: u64) {
        self.shard.sweeper.note(point, at_ms);
    }

    fn now_ms(&self) -> u64 {
        self.now_ms
    }

    fn random(&mut self) -> u64 {
        self.rng.u64(..)
    }
}

pub(super) const ALL_DATABASES: Range<u8> = 0..DATABASES as u8;

/// The ranges that hold all rows of some databases at some arcs.
pub(super) fn row_ranges(databases: Range<u8>, arcs: &Arcs) -> impl Iterator<Item = Range<Bytes>> + '_ {
    databases.flat_map(|db| arcs.ranges().flat_map(move |points| rows::ranges(db, points)))
}
