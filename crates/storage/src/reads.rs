//! Reading an open store under its shared lock. What a read would change waits until that lock is given up.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::background::EventLoop;
use crate::disk::{Patience, Version};
use crate::fetched_rows::FetchedRow;
use crate::keys::{DeletedRanges, KeyRange, copy_range};
use crate::memory::Lookup;
use crate::merge::{Entries, Layer, Merge};
use crate::node::Node;
use crate::state::{OpenStore, State};
use crate::{Direction, Result, StorageError, Visitor};

/// Reads are counted in steps of this many, because all loops share the counter.
const COUNTED_READS: u64 = 16;
/// A scan that has got somewhere is likely to go on, so its fetch reads this many times as far again.
const SCAN_GROWTH: usize = 4;
const SCAN_FETCH_BYTES: Range<usize> = 16 << 10..512 << 10;

/// A lookup that misses the kernel's cache starts the disk, which costs the loop more than all else in a request.
/// While two in three miss, it leaves all to the threads but one in this many, to notice when that ends.
const LOOKUPS_PER_SAMPLE: u8 = 32;
const MOST_COLDNESS: u8 = 16;

/// The reads of one store by one event loop.
pub struct Reads {
    pub store: Arc<OpenStore>,
    pub node: Arc<Node>,
    event_loop: Arc<EventLoop>,
    /// Rows to cache, and ranges that hold nothing but tombstones.
    found: HashMap<Bytes, Option<Bytes>>,
    vacant: Vec<KeyRange>,
    uncounted: u64,
    /// Rises by one with each lookup that misses, and falls by two with each other.
    coldness: u8,
    unsampled: u8,
}

impl Reads {
    pub fn new(store: Arc<OpenStore>, node: Arc<Node>, event_loop: Arc<EventLoop>) -> Self {
        Self {
            store,
            node,
            event_loop,
            found: HashMap::default(),
            vacant: Vec::new(),
            uncounted: 0,
            coldness: 0,
            unsampled: 0,
        }
    }

    #[inline]
    pub fn get(&mut self, state: &State, key: &[u8], patience: Patience) -> Result<Option<Bytes>> {
        self.count();
        match state.memtable.get(key, self.node.clock()) {
            Lookup::Known(value) => Ok(value),
            Lookup::Aging(value) => {
                self.keep(key, Some(value.clone()));
                Ok(Some(value))
            }
            Lookup::OnlyOnDisk => self.get_from_disk(state, key, patience),
        }
    }

    /// Caches the rows that the kernel has, and has the others fetched all at once.
    pub fn prefetch(&mut self, state: &State, keys: &[&[u8]]) {
        state.memtable.prefetch(keys);
        if state.version.runs.is_empty() {
            return;
        }
        for key in keys {
            if state.memtable.lacks(key) && self.node.fetchers.takes_hints() {
                match self.look_up(state, key, Patience::Hasty) {
                    // The read that follows would ask every filter again for a row that is absent.
                    Ok(value) => self.keep(key, value),
                    Err(StorageError::WouldBlock) => self.fetch_row(state, key),
                    // The read that follows meets any real error again.
                    Err(_) => {}
                }
            }
        }
    }

    pub fn scan(
        &mut self,
        state: &State,
        range: Range<&[u8]>,
        direction: Direction,
        patience: Patience,
        visit: &mut Visitor,
    ) -> Result<()> {
        self.count();
        let buffers: Vec<_> = state.memtable.layers().collect();
        let layers = buffers.iter().map(|buffer| buffer as &dyn Layer).chain(state.version.layers());
        let mut merge = Merge::new(layers, copy_range(range), direction, patience);
        match merge.visit(visit) {
            Err(StorageError::WouldBlock) => {
                self.fetch_rows(state, merge.remainder(), direction);
                Err(self.would_block())
            }
            visited => visited.map(|vacant| self.vacant.extend(vacant)),
        }
    }

    #[inline]
    pub fn has_changes(&self) -> bool {
        !self.found.is_empty() || !self.vacant.is_empty()
    }

    /// Makes the changes in a store that has had no write since the reads. Without one, it forgets them.
    #[cold]
    pub fn make_changes(&mut self, state: Option<&mut State>) {
        let (found, vacant) = (self.found.drain(), self.vacant.drain(..));
        let Some(state) = state else { return };
        found.for_each(|(key, value)| state.memtable.cache(&key, value.as_deref(), self.node.clock()));
        // Deleting a range that is empty changes no row, but spares the next scan its tombstones. Without
        // this, popping a queue from its head would take quadratic time.
        vacant.for_each(|range| state.memtable.delete_range(range));
        state.account(&self.node);
    }

    fn get_from_disk(&mut self, state: &State, key: &[u8], patience: Patience) -> Result<Option<Bytes>> {
        if let Some(value) = self.found.get(key) {
            return Ok(value.clone());
        }
        let value = match self.look_up(state, key, Patience::None) {
            Err(StorageError::WouldBlock) if patience.waits() => {
                self.store.note_cold_read();
                state.version.get(key, patience)?
            }
            Err(StorageError::WouldBlock) => {
                self.fetch_row(state, key);
                return Err(self.would_block());
            }
            outcome => outcome?,
        };
        // Work that starts over must not lose again what it has had.
        if value.is_some() || self.store.is_cold() {
            self.keep(key, value.clone());
        }
        Ok(value)
    }

    /// Never waits.
    fn look_up(&mut self, state: &State, key: &[u8], patience: Patience) -> Result<Option<Bytes>> {
        if !self.store.is_cold() {
            return state.version.get(key, patience);
        }
        let fetched = self.node.fetchers.rows.lock().get(subject_of(state, key), &state.version, key);
        match fetched {
            Some(FetchedRow::Value(value)) => return Ok(value),
            Some(FetchedRow::TooLarge) => return state.version.get(key, patience),
            None => self.unsampled = (self.unsampled + 1) % LOOKUPS_PER_SAMPLE,
        }
        if self.coldness > MOST_COLDNESS / 2 && self.unsampled > 0 {
            return Err(StorageError::WouldBlock);
        }
        let value = state.version.get(key, patience);
        self.coldness = match value {
            Err(StorageError::WouldBlock) => MOST_COLDNESS.min(self.coldness + 1),
            _ => self.coldness.saturating_sub(2),
        };
        value
    }

    fn keep(&mut self, key: &[u8], value: Option<Bytes>) {
        if value.as_ref().map_or(0, Bytes::len) <= self.node.budget.largest_cached_row_bytes {
            self.found.insert(Bytes::copy_from_slice(key), value);
        }
    }

    #[inline]
    fn count(&mut self) {
        self.uncounted += 1;
        if self.uncounted == COUNTED_READS {
            self.node.directory.intake.count_reads(std::mem::take(&mut self.uncounted));
        }
    }

    fn would_block(&self) -> StorageError {
        self.store.fetch_failure.lock().take().unwrap_or(StorageError::WouldBlock)
    }

    fn fetch_row(&self, state: &State, key: &[u8]) {
        let (subject, key, fetchers) = (subject_of(state, key), key.to_vec(), self.node.fetchers.clone());
        let budget = self.node.budget;
        self.fetch(state, subject, move |version| {
            let row = match version.get(&key, Patience::Fetching) {
                Ok(Some(value)) if value.len() > budget.largest_cached_row_bytes => FetchedRow::TooLarge,
                Err(StorageError::WouldBlock) => FetchedRow::TooLarge,
                // A copy, because a slice would keep its whole block.
                value => FetchedRow::Value(value?.as_deref().map(Bytes::copy_from_slice)),
            };
            fetchers.rows.lock().insert(subject, version, key, row, budget.fetched_bytes);
            Ok(())
        });
    }

    fn fetch_rows(&self, state: &State, (range, passed_bytes): (KeyRange, usize), direction: Direction) {
        let subject = xxh3_64_with_seed(&range.start, xxh3_64_with_seed(&range.end, state.session.store()));
        let mut left_bytes = match passed_bytes {
            0 => 0,
            _ => (SCAN_GROWTH * passed_bytes).clamp(SCAN_FETCH_BYTES.start, SCAN_FETCH_BYTES.end),
        };
        let deletions: Vec<_> = state.memtable.deletions().into_iter().map(Deletions).collect();
        self.fetch(state, subject ^ direction as u64, move |version| {
            let layers = deletions.iter().map(|layer| layer as &dyn Layer).chain(version.layers());
            let mut rows = Merge::new(layers, range, direction, Patience::Fetching);
            while let Some(left) = rows.next_entry()?.and_then(|entry| left_bytes.checked_sub(entry.bytes()))
            {
                left_bytes = left;
            }
            Ok(())
        });
    }

    fn fetch(
        &self,
        state: &State,
        subject: u64,
        read: impl FnOnce(&Arc<Version>) -> Result<()> + Send + 'static,
    ) {
        self.store.note_cold_read();
        let (store, version) = (self.store.clone(), state.version.clone());
        self.node.fetchers.fetch(&self.event_loop, subject, move || match read(&version) {
            // A fetch stops at a large block.
            Ok(()) | Err(StorageError::WouldBlock | StorageError::Interrupted(_)) => {}
            Err(failure) => *store.fetch_failure.lock() = Some(failure),
        });
    }
}

fn subject_of(state: &State, key: &[u8]) -> u64 {
    xxh3_64_with_seed(key, state.session.store())
}

/// A write buffer without its rows, so that a fetch passes over what the scan does.
struct Deletions(Arc<DeletedRanges>);

impl Layer for Deletions {
    fn entries(&self, _: KeyRange, _: Direction, _: Patience) -> Entries<'_> {
        Box::new(std::iter::empty())
    }

    fn deleted(&self) -> &DeletedRanges {
        &self.0
    }
}
