//! How the memory that storage may use is divided.
//!
//! Six eighths hold rows, filters and indexes. The rest is left for the buffers of background work and
//! for the allocator.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Taken off first, for what does not shrink with the budget: threads and their file buffers.
const FIXED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub struct Budget {
    /// Memtables, filters, open tables and what snapshots pin. Cached rows make way for the others.
    pub resident_bytes: usize,
    /// The parts of that for filters and for index pages. The rest of them are read from their files each time.
    pub filter_bytes: usize,
    pub index_bytes: usize,
    /// One store's write buffer is frozen at this size.
    pub buffer_bytes: usize,
    /// The biggest write buffer is frozen when all together reach this size.
    pub all_buffers_bytes: usize,
    /// Writers are asked to wait when this much is not yet flushed.
    pub backlog_bytes: usize,
    /// How much more on a full disk, where the deletions that make room queue behind the last writes.
    pub full_disk_slack_bytes: usize,
    /// Blocks on their way from the threads that fetch them to the event loops. Rows may take as much again.
    pub fetched_bytes: usize,
    pub chunk_bytes: usize,
    pub largest_cached_row_bytes: usize,
    /// How many flushed deletions a store gathers before it drops the cached rows that they hide.
    pub retired_ranges_bytes: usize,
    pub table_bytes: usize,
    /// A table's writer keeps 8 bytes for each row.
    pub table_rows: usize,
}

impl Budget {
    pub fn new(memory_bytes: usize) -> Self {
        let memory_bytes = memory_bytes.max(64 << 10);
        let eighth = (memory_bytes - FIXED_BYTES.min(memory_bytes / 4)) / 8;
        Self {
            resident_bytes: 6 * eighth,
            filter_bytes: 2 * eighth,
            index_bytes: eighth,
            buffer_bytes: eighth.min(64 << 20),
            all_buffers_bytes: eighth,
            backlog_bytes: 3 * eighth,
            full_disk_slack_bytes: eighth.max(8 << 20),
            fetched_bytes: (eighth / 4).clamp(2 << 20, 16 << 20),
            chunk_bytes: (memory_bytes / 4096).clamp(1 << 10, 64 << 10),
            largest_cached_row_bytes: memory_bytes / 64,
            retired_ranges_bytes: (memory_bytes / 256).min(1 << 20),
            table_bytes: (memory_bytes / 4).min(32 << 20),
            table_rows: memory_bytes / 512,
        }
    }
}

/// Counts bytes that any thread may take and give back.
#[derive(Clone, Default)]
pub struct Meter(Arc<AtomicUsize>);

/// Bytes that count on a [`Meter`] until this is dropped.
pub struct Lease {
    meter: Meter,
    bytes: usize,
}

impl Meter {
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn lease_within(&self, limit_bytes: usize, bytes: usize) -> Option<Lease> {
        (self.bytes() + bytes <= limit_bytes).then(|| self.lease(bytes))
    }

    pub fn lease(&self, bytes: usize) -> Lease {
        self.0.fetch_add(bytes, Relaxed);
        Lease { meter: self.clone(), bytes }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.meter.0.fetch_sub(self.bytes, Relaxed);
    }
}
