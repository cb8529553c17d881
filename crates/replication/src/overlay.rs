//! The effects that a leader has evaluated but not yet applied.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use ids::{LogIndex, NodeId};
use storage::{Direction, Effect, Impatient, Layer, ReadRows, Result, Visitor};
use xxhash_rust::xxh3::xxh3_64;

use crate::effects::{encode_effect, encode_patch};
use crate::entry::EntryHeader;
use crate::patch::{PATCHED_BYTES, Patch};

/// In an entry of this size, values of this size are held only once: the overlay's are then those of the entry.
const SHARED_ENTRY_BYTES: usize = 4 << 20;
const SHARED_VALUE_BYTES: usize = 1 << 10;
const QUICKLY_FREED_ROWS: usize = 50_000;

/// The effects of one entry.
#[derive(Default)]
struct PendingEntry {
    index: LogIndex,
    layer: Layer,
    bytes: usize,
    written: KeyFilter,
}

impl PendingEntry {
    /// `Some(None)` if it deletes the row.
    fn get(&self, key: &[u8], place: (usize, u64)) -> Option<Option<&Bytes>> {
        (self.written.may_hold(place) || !self.layer.deleted.is_empty()).then(|| self.layer.get(key))?
    }
}

/// Spares most reads the search through a layer's rows.
struct KeyFilter(Box<[u64; Self::WORDS]>);

impl Default for KeyFilter {
    fn default() -> Self {
        Self(Box::new([0; Self::WORDS]))
    }
}

impl KeyFilter {
    const WORDS: usize = 64;

    /// A word, and three bits in it.
    fn place(key: &[u8]) -> (usize, u64) {
        let hash = xxh3_64(key);
        (hash as usize % Self::WORDS, 1 << (hash >> 58) | 1 << (hash >> 52 & 63) | 1 << (hash >> 46 & 63))
    }

    fn insert(&mut self, key: &[u8]) {
        let (word, bits) = Self::place(key);
        self.0[word] |= bits;
    }

    fn may_hold(&self, (word, bits): (usize, u64)) -> bool {
        self.0[word] & bits == bits
    }
}

#[derive(Default)]
pub(crate) struct PendingEffects {
    /// Proposed entries, oldest first.
    sealed: VecDeque<PendingEntry>,
    /// What the next entry will hold.
    open: PendingEntry,
    /// The nodes whose requests have written in the open entry.
    origins: Vec<NodeId>,
    seen: Seen,
}

/// What the evaluation since the last barrier did with the overlay.
#[derive(Clone, Copy, Default)]
pub(crate) struct Seen {
    pub read: bool,
    pub written_bytes: usize,
}

impl PendingEffects {
    pub fn open_bytes(&self) -> usize {
        self.open.bytes
    }

    pub fn has_open_effects(&self) -> bool {
        !self.open.layer.is_empty()
    }

    pub fn sealed_count(&self) -> usize {
        self.sealed.len()
    }

    pub fn total_bytes(&self) -> usize {
        self.open.bytes + self.sealed.iter().map(|pending| pending.bytes).sum::<usize>()
    }

    pub fn take_seen(&mut self) -> Seen {
        std::mem::take(&mut self.seen)
    }

    /// Closes the open layer as entry `index` and returns that entry's data.
    ///
    /// `applied` gives those applied rows that every replica is likely to have at hand. Others are not patched.
    pub fn seal(&mut self, index: LogIndex, time_us: u64, applied: impl Fn(&[u8]) -> Option<Bytes>) -> Bytes {
        let mut pending = PendingEntry { index, ..std::mem::take(&mut self.open) };
        let header = EntryHeader { time_us, origins: std::mem::take(&mut self.origins) };
        let mut data = header.encode(pending.bytes);
        for (start, end) in &pending.layer.deleted {
            encode_effect(&Effect::DeleteRange(&start[..]..&end[..]), &mut data);
        }
        let old_value = |key: &[u8]| {
            let place = KeyFilter::place(key);
            let sealed = self.sealed.iter().rev().find_map(|older| older.get(key, place));
            sealed.map_or_else(|| applied(key), Option::<&Bytes>::cloned)
        };
        // Range deletes come first, and could take the old value away.
        let may_patch = pending.layer.deleted.is_empty();
        let mut moved = Vec::new();
        for (key, value) in &mut pending.layer.rows {
            let Some(value) = value else {
                encode_effect(&Effect::Delete { key }, &mut data);
                continue;
            };
            if may_patch
                && PATCHED_BYTES.contains(&value.len())
                && let Some(patch) = old_value(key).and_then(|old| Patch::between(key, &old, value))
            {
                encode_patch(&patch, &mut data);
                continue;
            }
            encode_effect(&Effect::Put { key, value }, &mut data);
            if pending.bytes >= SHARED_ENTRY_BYTES && value.len() >= SHARED_VALUE_BYTES {
                moved.push((data.len() - std::mem::take(value).len()..data.len(), value));
            }
        }
        // The log counts its entries in memory by their lengths.
        if data.len() < data.capacity() / 2 {
            data = data.as_slice().into();
        }
        let data = Bytes::from(data);
        moved.into_iter().for_each(|(range, value)| *value = data.slice(range));
        self.sealed.push_back(pending);
        data
    }

    /// Call for each entry. Returns its effects if freeing them would hold the event loop up.
    pub fn forget_through(&mut self, applied: LogIndex) -> Option<Layer> {
        let forgotten = std::iter::from_fn(|| self.sealed.pop_front_if(|pending| pending.index <= applied));
        forgotten.last().map(|pending| pending.layer).filter(|layer| layer.rows.len() > QUICKLY_FREED_ROWS)
    }

    fn newest_first(&self) -> impl Iterator<Item = &PendingEntry> {
        [&self.open].into_iter().chain(self.sealed.iter().rev())
    }

    fn change(&mut self, effect: impl FnOnce(&mut Layer) -> usize) {
        let bytes = effect(&mut self.open.layer);
        self.seen.written_bytes += bytes;
        self.open.bytes += bytes;
    }
}

/// A leader's rows as they will be once all that it has evaluated is committed.
pub struct Overlay<'a> {
    pub(crate) pending: &'a mut PendingEffects,
    pub(crate) applied: &'a mut dyn ReadRows,
    /// Of the last entry that was proposed.
    pub(crate) last_index: LogIndex,
    /// See [`storage::Store::is_cold`].
    pub is_cold: bool,
    /// If not, a read that needs the disk fails with [`storage::StorageError::WouldBlock`].
    pub may_wait: bool,
}

impl Overlay<'_> {
    pub fn put(&mut self, key: Bytes, value: Bytes) {
        self.pending.open.written.insert(&key);
        self.pending.change(|layer| layer.write(key, Some(value)));
    }

    pub fn delete(&mut self, key: Bytes) {
        self.pending.open.written.insert(&key);
        self.pending.change(|layer| layer.write(key, None));
    }

    /// For so many rows that they would fill the filter anyway. `None` deletes one.
    pub fn write_many(&mut self, rows: BTreeMap<Bytes, Option<Bytes>>) {
        self.pending.open.written.0.fill(u64::MAX);
        self.pending.change(|layer| layer.write_many(rows));
    }

    pub fn delete_range(&mut self, range: Range<Bytes>) {
        self.pending.change(|layer| layer.delete_range(range));
    }

    /// Says that a request from `node` has written, for the entry's [`EntryHeader`].
    pub fn add_origin(&mut self, node: NodeId) {
        if !self.pending.origins.contains(&node) {
            self.pending.origins.push(node);
        }
    }

    /// The entry that takes writes now.
    pub fn open_index(&self) -> LogIndex {
        self.last_index.next()
    }

    /// The entry that holds, or will hold, the latest write.
    pub fn newest_index(&self) -> LogIndex {
        self.last_index + u64::from(self.pending.has_open_effects())
    }

    /// The size of the effects since the last barrier.
    pub fn written_bytes(&self) -> usize {
        self.pending.seen.written_bytes
    }

    /// Says that the caller read its own cached copy of rows that it may have written.
    pub fn note_cached_read(&mut self) {
        self.pending.seen.read = true;
    }
}

impl ReadRows for Overlay<'_> {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        let place = KeyFilter::place(key);
        let pending = self
            .pending
            .newest_first()
            .find_map(|pending| pending.get(key, place))
            .map(Option::<&Bytes>::cloned);
        self.pending.seen.read |= pending.is_some();
        pending
            .map_or_else(|| if self.may_wait { self.applied.get(key) } else { self.applied.try_get(key) }, Ok)
    }

    fn prefetch(&self, keys: &[&[u8]]) {
        self.applied.prefetch(keys);
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        let layers: Vec<&Layer> = self
            .pending
            .newest_first()
            .map(|pending| &pending.layer)
            .filter(|layer| !layer.is_empty())
            .collect();
        let any_pending = !layers.is_empty();
        let scanned = match self.may_wait {
            true => Layer::scan(&layers, self.applied, range, direction, visit),
            false => Layer::scan(&layers, &mut Impatient(self.applied), range, direction, visit),
        };
        self.pending.seen.read |= any_pending;
        scanned.map(drop)
    }
}

#[cfg(test)]
mod tests;
