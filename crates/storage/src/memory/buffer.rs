//! The writes between two freezes, seen as a layer.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::arena::{Arena, ChunkNumber};
use super::order::Order;
use crate::Direction;
use crate::disk::Patience;
use crate::keys::{DeletedRanges, KeyRange};
use crate::merge::{Entries, Layer};

/// What each record may come to cost in the orders of the event loop and of the flush.
const ORDER_BYTES_PER_RECORD: usize = 48;
const PREFETCHED_RECORDS: usize = 8;

pub struct Buffer {
    pub chunks: Range<ChunkNumber>,
    pub deleted: Arc<DeletedRanges>,
    pub records: usize,
    pub chunk_bytes: usize,
    order: Mutex<Order>,
}

impl Buffer {
    pub fn new(first_chunk: ChunkNumber) -> Self {
        let order = Mutex::new(Order::new(first_chunk));
        Self { chunks: first_chunk..first_chunk, deleted: Arc::default(), records: 0, chunk_bytes: 0, order }
    }

    /// The memory taken outside the arena.
    pub fn overhead_bytes(&self) -> usize {
        self.records * ORDER_BYTES_PER_RECORD + self.deleted.bytes()
    }

    pub fn bytes(&self) -> usize {
        self.chunk_bytes + self.overhead_bytes()
    }

    pub fn share(&self, arena: &mut Arena) -> SharedBuffer {
        let order = Mutex::new(Order::new(self.chunks.start));
        let buffer = Self { chunks: self.chunks.clone(), deleted: self.deleted.clone(), order, ..*self };
        SharedBuffer { arena: arena.share_chunks(self.chunks.clone()), buffer }
    }

    fn entries<'a>(&'a self, arena: &'a Arena, mut range: KeyRange, direction: Direction) -> Entries<'a> {
        self.order.lock().catch_up(arena, self.chunks.end);
        let mut batch = Vec::new();
        Box::new(std::iter::from_fn(move || {
            while batch.is_empty() && range.start < range.end {
                batch = self.order.lock().take_batch(arena, &self.deleted, &mut range, direction);
            }
            if batch.len().is_multiple_of(PREFETCHED_RECORDS) {
                arena.prefetch(&batch[batch.len().saturating_sub(PREFETCHED_RECORDS)..]);
            }
            batch.pop().map(|location| Ok(arena.entry(location)))
        }))
    }
}

/// A buffer of the memtable, with the arena that holds its records.
pub struct BufferView<'a> {
    pub arena: &'a Arena,
    pub buffer: &'a Buffer,
}

impl Layer for BufferView<'_> {
    fn entries(&self, range: KeyRange, direction: Direction, _: Patience) -> Entries<'_> {
        self.buffer.entries(self.arena, range, direction)
    }

    fn deleted(&self) -> &DeletedRanges {
        &self.buffer.deleted
    }
}

/// A buffer as of one instant, for another thread, which also does the sorting.
pub struct SharedBuffer {
    arena: Arena,
    buffer: Buffer,
}

impl SharedBuffer {
    pub fn bytes(&self) -> usize {
        self.arena.bytes() + self.buffer.overhead_bytes()
    }
}

impl Layer for SharedBuffer {
    fn entries(&self, range: KeyRange, direction: Direction, _: Patience) -> Entries<'_> {
        self.buffer.entries(&self.arena, range, direction)
    }

    fn deleted(&self) -> &DeletedRanges {
        &self.buffer.deleted
    }
}
