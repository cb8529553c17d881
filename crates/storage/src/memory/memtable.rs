//! Write buffer and row cache at once: one hash index over two arenas.
//!
//! The chunks of written rows are, from old to new: flushed ones that stay as a cache, the frozen buffer
//! and the active buffer. Rows read from disk go to the other arena, so that reads cause no flushes.

use std::hash::BuildHasher;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::fast::RandomState;

use super::arena::{Arena, Chunk, ChunkNumber, Location, Record};
use super::buffer::{Buffer, BufferView, SharedBuffer};
use super::index::Index;
use super::retired::Retired;
use crate::PREFETCHED_KEYS;
use crate::background::Janitor;
use crate::budget::Budget;
use crate::keys::{DeletedRanges, Epoch, KeyRange};
use crate::prefetch::prefetch;

/// Chunk numbers from here on belong to the arena of read rows.
const FIRST_READ_CHUNK: ChunkNumber = 1 << 47;
/// Freeing this much at once takes too long for the event loop.
const SLOW_TO_FREE_BYTES: usize = 1 << 20;
/// How many chunks each range deletion rids of the rows that earlier ones hide.
const PURGED_CHUNKS: usize = 2;
const MAX_PADDING_BYTES: usize = 1024;

pub enum Lookup {
    /// The value, or that there is none.
    Known(Option<Bytes>),
    /// Chunks are evicted oldest first, so a row that is still in use should be cached anew.
    Aging(Bytes),
    OnlyOnDisk,
}

struct Arenas {
    written: Arena,
    read: Arena,
}

impl Arenas {
    #[inline]
    fn of(&self, at: Location) -> &Arena {
        if at.chunk() < FIRST_READ_CHUNK { &self.written } else { &self.read }
    }

    fn of_mut(&mut self, number: ChunkNumber) -> &mut Arena {
        if number < FIRST_READ_CHUNK { &mut self.written } else { &mut self.read }
    }

    #[inline]
    fn holds(&self, at: Location) -> bool {
        at.chunk() >= self.of(at).numbers().start
    }
}

/// Methods take `clock`, the bytes that all memtables of the node have allocated, as the measure of age.
pub struct Memtable {
    arenas: Arenas,
    index: Index,
    hasher: RandomState,
    active: Buffer,
    frozen: Option<Buffer>,
    retired: Retired,
    epoch: Epoch,
    budget: Budget,
    janitor: Janitor,
}

impl Memtable {
    pub fn new(budget: Budget, janitor: Janitor) -> Self {
        let (written, read) =
            (Arena::new(0, budget.chunk_bytes), Arena::new(FIRST_READ_CHUNK, budget.chunk_bytes));
        Self {
            arenas: Arenas { written, read },
            index: Index::default(),
            hasher: RandomState::default(),
            active: Buffer::new(0),
            frozen: None,
            retired: Retired::default(),
            epoch: 0,
            budget,
            janitor,
        }
    }

    pub fn bytes(&self) -> usize {
        let buffers: usize = self.buffers().map(Buffer::overhead_bytes).sum();
        self.arenas.written.bytes()
            + self.arenas.read.bytes()
            + self.index.bytes()
            + self.retired.bytes()
            + buffers
    }

    pub fn allocated_bytes(&self) -> u64 {
        self.arenas.written.allocated_bytes() + self.arenas.read.allocated_bytes()
    }

    pub fn active_bytes(&self) -> usize {
        self.active.bytes()
    }

    pub fn frozen_bytes(&self) -> usize {
        self.frozen.as_ref().map_or(0, Buffer::bytes)
    }

    /// Newest first.
    fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        std::iter::once(&self.active).chain(&self.frozen)
    }

    pub fn layers(&self) -> impl Iterator<Item = BufferView<'_>> {
        self.buffers().map(|buffer| BufferView { arena: &self.arenas.written, buffer })
    }

    #[inline]
    fn find(&self, hash: u64, key: &[u8]) -> Option<Location> {
        self.index.find(hash, |at| self.arenas.holds(at) && self.arenas.of(at).record(at).key == key)
    }

    /// Whether [`Self::get`] would say that the row is only on disk.
    pub fn lacks(&self, key: &[u8]) -> bool {
        self.find(self.hasher.hash_one(key), key).is_none() && !self.deletes_from_disk(key)
    }

    /// Whether the active buffer writes or deletes the key.
    pub fn replaces(&self, key: &[u8]) -> bool {
        let found = self.find(self.hasher.hash_one(key), key);
        found.is_some_and(|at| self.active.chunks.contains(&at.chunk())) || self.active.deleted.covers(key)
    }

    fn deletes_from_disk(&self, key: &[u8]) -> bool {
        self.buffers().any(|buffer| buffer.deleted.covers(key))
    }

    #[inline]
    fn is_hidden(&self, record: Record) -> bool {
        record.epoch < self.epoch
            && (self.retired.hides(record.key, record.epoch)
                || self.buffers().any(|buffer| buffer.deleted.hides(record.key, record.epoch)))
    }

    fn first_unflushed_chunk(&self) -> ChunkNumber {
        self.frozen.as_ref().unwrap_or(&self.active).chunks.start
    }

    fn is_on_disk(&self, number: ChunkNumber) -> bool {
        number < self.first_unflushed_chunk() || number >= FIRST_READ_CHUNK
    }

    #[inline]
    pub fn get(&self, key: &[u8], clock: u64) -> Lookup {
        let Some(at) = self.find(self.hasher.hash_one(key), key) else {
            return if self.deletes_from_disk(key) { Lookup::Known(None) } else { Lookup::OnlyOnDisk };
        };
        let arena = self.arenas.of(at);
        let record = arena.record(at);
        let value = record.value.filter(|_| !self.is_hidden(record)).map(|value| arena.export(at, value));
        let is_old =
            clock.saturating_sub(arena.chunk(at.chunk()).born) > self.budget.resident_bytes as u64 / 2;
        match value {
            Some(value) if is_old && self.is_on_disk(at.chunk()) => Lookup::Aging(value),
            value => Lookup::Known(value),
        }
    }

    /// What the write buffers hide of the rows on disk.
    pub fn deletions(&self) -> Vec<Arc<DeletedRanges>> {
        self.buffers().map(|buffer| buffer.deleted.clone()).filter(|deleted| !deleted.is_empty()).collect()
    }

    pub fn recently_written(&self, key: &[u8]) -> Option<Bytes> {
        let at = self.find(self.hasher.hash_one(key), key).filter(|at| at.chunk() < FIRST_READ_CHUNK)?;
        let record = self.arenas.written.record(at);
        record.value.filter(|_| !self.is_hidden(record)).map(|value| self.arenas.written.export(at, value))
    }

    /// Each step is a loop of its own over independent loads, which the processor then has in flight together.
    pub fn prefetch(&self, keys: &[&[u8]]) {
        for keys in keys.chunks(PREFETCHED_KEYS) {
            let (mut hashes, mut places) = ([0; PREFETCHED_KEYS], [None; PREFETCHED_KEYS]);
            keys.iter().zip(&mut hashes).for_each(|(key, hash)| *hash = self.hasher.hash_one(key));
            for (place, &hash) in places.iter_mut().zip(&hashes[..keys.len()]) {
                *place = self.index.find(hash, |at| self.arenas.holds(at));
            }
            prefetch(places.into_iter().flatten().flat_map(|at| self.arenas.of(at).first_lines(at)));
        }
    }

    /// Keeps a copy of a row that is current on disk, or that there is none.
    pub fn cache(&mut self, key: &[u8], value: Option<&[u8]>, clock: u64) {
        if value.map_or(0, <[u8]>::len) <= self.budget.largest_cached_row_bytes {
            let hash = self.hasher.hash_one(key);
            let old = self.find(hash, key);
            let record = Record { key, value, epoch: self.epoch, padding_bytes: 0 };
            let new = self.arenas.read.append(record, clock);
            self.point_index(hash, old, new);
        }
    }

    #[inline]
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>, clock: u64) {
        let hash = self.hasher.hash_one(key);
        let old = self.find(hash, key);
        let mut record = Record { key, value, epoch: self.epoch, padding_bytes: 0 };
        // A hidden record is not revived, because the buffer's order may have dropped it.
        if let Some(at) = old.filter(|at| self.active.chunks.contains(&at.chunk()))
            && !self.is_hidden(self.arenas.written.record(at))
        {
            if self.arenas.written.overwrite(at, record) {
                return;
            }
            record.padding_bytes = (record.value_bytes() / 4).min(MAX_PADDING_BYTES);
        }
        let new = self.append_to_active(record, clock);
        self.point_index(hash, old, new);
    }

    fn append_to_active(&mut self, record: Record, clock: u64) -> Location {
        let written = &mut self.arenas.written;
        let before = written.capacity_bytes();
        let at = written.append(record, clock);
        self.active.chunk_bytes = self.active.chunk_bytes + written.capacity_bytes() - before;
        self.active.chunks.end = at.chunk() + 1;
        self.active.records += 1;
        at
    }

    fn point_index(&mut self, hash: u64, old: Option<Location>, new: Location) {
        let Some(old) = old else { return self.index.insert(hash, new) };
        self.index.relocate(hash, old, new);
        self.arenas.of_mut(old.chunk()).chunk_mut(old.chunk()).live_rows -= 1;
        self.free_if_unused(old.chunk());
    }

    fn free_if_unused(&mut self, number: ChunkNumber) {
        if self.is_on_disk(number) && self.arenas.of_mut(number).chunk(number).live_rows == 0 {
            let chunk = self.arenas.of_mut(number).take(number);
            self.free(chunk);
        }
    }

    fn free(&self, chunk: Chunk) {
        if chunk.capacity_bytes() >= SLOW_TO_FREE_BYTES {
            self.janitor.discard(chunk);
        }
    }

    pub fn delete_range(&mut self, range: KeyRange) {
        self.epoch += 1;
        Arc::make_mut(&mut self.active.deleted).insert(range, self.epoch);
        for _ in 0..PURGED_CHUNKS {
            let written = self.arenas.written.numbers().start..self.first_unflushed_chunk();
            match self.retired.next_chunk([written, self.arenas.read.numbers()]) {
                Ok(number) => self.purge(number),
                Err(needless) if needless.is_empty() => break,
                Err(needless) => self.janitor.discard(needless),
            }
        }
    }

    /// Drops the rows of a cached chunk that retired deletions hide.
    fn purge(&mut self, number: ChunkNumber) {
        let (records, _) = self.arenas.of(Location::new(number, 0)).records_from(number, 0);
        let hidden = records.filter(|(_, record)| self.retired.hides(record.key, record.epoch));
        let count =
            hidden.filter(|(at, record)| self.index.remove(self.hasher.hash_one(record.key), *at)).count();
        self.arenas.of_mut(number).chunk_mut(number).live_rows -= count;
        self.free_if_unused(number);
    }

    pub fn freeze(&mut self) {
        assert!(self.frozen.is_none(), "one buffer is flushed at a time");
        drop(self.share_active());
        let next = Buffer::new(self.active.chunks.end);
        self.frozen = Some(std::mem::replace(&mut self.active, next));
    }

    /// Seals the active buffer's chunks, so that later writes go to new ones.
    pub fn share_active(&mut self) -> SharedBuffer {
        let before = self.arenas.written.capacity_bytes();
        let shared = self.active.share(&mut self.arenas.written);
        self.active.chunk_bytes -= before - self.arenas.written.capacity_bytes();
        shared
    }

    pub fn share_frozen(&mut self) -> Option<SharedBuffer> {
        self.frozen.as_ref().map(|frozen| frozen.share(&mut self.arenas.written))
    }

    /// Turns the frozen buffer, which is on disk now, into cached rows.
    pub fn retire_frozen(&mut self) {
        let Some(frozen) = self.frozen.take() else { return };
        frozen.chunks.clone().for_each(|number| self.free_if_unused(number));
        self.retired.add(&frozen.deleted, self.budget.retired_ranges_bytes);
        self.janitor.discard(frozen);
    }

    /// The birth and number of the oldest chunk that can be evicted.
    pub fn oldest_cached(&self) -> Option<(u64, ChunkNumber)> {
        let oldest = |arena: &Arena| {
            let number = arena.numbers().next().filter(|&number| self.is_on_disk(number))?;
            Some((arena.chunk(number).born, number))
        };
        [&self.arenas.written, &self.arenas.read].into_iter().filter_map(oldest).min()
    }

    pub fn evict_oldest(&mut self) {
        if let Some(chunk) =
            self.oldest_cached().and_then(|(_, number)| self.arenas.of_mut(number).pop_oldest())
        {
            self.index.expire(chunk.live_rows, |at| self.arenas.holds(at));
            self.free(chunk);
        }
        if !self.retired.is_empty() && self.oldest_cached().is_none() {
            self.janitor.discard(std::mem::take(&mut self.retired));
        }
    }
}
