//! The rows that a transaction has fetched. They are locked, so they stay true.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Bound, Range};

use bytes::Bytes;
use foldhash::fast::FixedState;
use storage::key_after;

/// Past this, all is dropped and fetched again as it is needed.
const CACHE_BYTES: usize = 32 << 20;
const ROW_OVERHEAD_BYTES: usize = 128;

#[derive(Default)]
pub(super) struct RowCache {
    /// Those that were fetched by their keys. `None` for one that does not exist.
    single: HashMap<Bytes, Option<Bytes>, FixedState>,
    /// Those that came in pages.
    rows: BTreeMap<Bytes, Bytes>,
    /// Ranges whose every row is in `rows`, by start. They neither overlap nor touch.
    complete: BTreeMap<Bytes, Bytes>,
    bytes: usize,
    has_overflowed: bool,
}

impl RowCache {
    /// Call before a fetch, so that what the fetch brings is there afterwards.
    pub fn make_room(&mut self) {
        if self.is_full() {
            *self = Self { has_overflowed: true, ..Self::default() };
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes > resp::size_limit(CACHE_BYTES)
    }

    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    pub fn insert(&mut self, key: Bytes, value: Option<Bytes>) {
        self.bytes += ROW_OVERHEAD_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len);
        self.single.insert(key, value);
    }

    /// `rows` are the first of `range`, or all of it if the page `is_last`.
    pub fn insert_page(
        &mut self,
        mut range: Range<Bytes>,
        rows: Vec<(Bytes, Bytes)>,
        backward: bool,
        is_last: bool,
    ) {
        match rows.last().filter(|_| !is_last) {
            Some((key, _)) if backward => range.start = key.clone(),
            Some((key, _)) => range.end = key_after(key).into(),
            None => {}
        }
        self.bytes +=
            rows.iter().map(|(key, value)| ROW_OVERHEAD_BYTES + key.len() + value.len()).sum::<usize>();
        self.rows.extend(rows);
        self.mark_complete(range);
    }

    fn mark_complete(&mut self, mut range: Range<Bytes>) {
        self.bytes += ROW_OVERHEAD_BYTES;
        while let Some(touching) =
            self.last_range(Bound::Included(&range.end)).filter(|known| known.end >= range.start)
        {
            self.complete.remove(&touching.start);
            range = range.start.min(touching.start)..range.end.max(touching.end);
        }
        self.complete.insert(range.start, range.end);
    }

    /// `None` if the row must be fetched.
    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.single.get(key).cloned().or_else(|| self.complete_from(key).map(|_| self.rows.get(key).cloned()))
    }

    /// How far all rows are known from `key` upwards, if at all.
    pub fn complete_from(&self, key: &[u8]) -> Option<Bytes> {
        self.last_range(Bound::Included(key)).map(|known| known.end).filter(|end| **end > *key)
    }

    /// How far all rows are known from below `end` downwards, if at all.
    pub fn complete_below(&self, end: &[u8]) -> Option<Bytes> {
        self.last_range(Bound::Excluded(end)).filter(|known| *known.end >= *end).map(|known| known.start)
    }

    pub fn range(&self, range: &Range<Bytes>) -> impl DoubleEndedIterator<Item = (&Bytes, &Bytes)> {
        self.rows.range(range.clone())
    }

    fn last_range(&self, start_within: Bound<&[u8]>) -> Option<Range<Bytes>> {
        let (start, end) = self.complete.range::<[u8], _>((Bound::Unbounded, start_within)).next_back()?;
        Some(start.clone()..end.clone())
    }
}
