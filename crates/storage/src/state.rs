//! One open store on the event loop, and when it flushes and merges.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use crate::background::{MERGE_THREADS, Work};
use crate::compaction::{Demand, Planner};
use crate::disk::{Extent, Patience, Session, Version};
use crate::keys::copy_range;
use crate::memory::{Lookup, Memtable};
use crate::merge::{Layer, Merge};
use crate::node::{Node, Usage};
use crate::snapshot::LsmSnapshot;
use crate::space::Space;
use crate::{Direction, Effect, MAX_ROW_KEY_BYTES, Result, Visitor};

/// A merge may fill the disk before it fails, so it is tried less often than a flush.
const MERGE_RETRY_TICKS: u8 = 5;

/// Background work that met a full disk.
#[derive(Default)]
struct Stall {
    /// Stays set while the work is tried again.
    is_disk_full: bool,
    ticks_to_retry: u8,
}

impl Stall {
    /// Returns whether it is time to try again.
    fn tick(&mut self, node: &Node) -> bool {
        let is_due = self.ticks_to_retry == 1;
        self.ticks_to_retry = self.ticks_to_retry.saturating_sub(1);
        if self.ticks_to_retry > 0 {
            node.tick_soon();
        }
        is_due
    }
}

pub struct State {
    pub memtable: Memtable,
    pub session: Session,
    pub version: Arc<Version>,
    accounted: Usage,
    ended_index: u64,
    is_mid_entry: bool,
    /// The index that the frozen buffer ends at, if there is one.
    frozen_index: Option<u64>,
    wants_flush: bool,
    planner: Planner,
    /// The step that each merge thread was given.
    merging: [Option<Extent>; MERGE_THREADS],
    flush_stall: Stall,
    merge_stall: Stall,
}

impl State {
    pub fn new(session: Session, version: Arc<Version>, node: &Node) -> Self {
        node.has_work_changed.set(true);
        node.tick_soon();
        Self {
            memtable: Memtable::new(node.budget, node.background.janitor.clone()),
            session,
            accounted: Usage::default(),
            ended_index: version.index,
            version,
            is_mid_entry: false,
            frozen_index: None,
            wants_flush: false,
            planner: Planner::new(),
            merging: Default::default(),
            flush_stall: Stall::default(),
            merge_stall: Stall::default(),
        }
    }

    #[inline]
    pub fn account(&mut self, node: &Node) {
        let usage = Usage {
            total_bytes: self.memtable.bytes(),
            active_bytes: self.memtable.active_bytes(),
            frozen_bytes: self.memtable.frozen_bytes(),
            allocated_bytes: self.memtable.allocated_bytes(),
        };
        node.account(std::mem::replace(&mut self.accounted, usage), usage);
    }

    pub fn close(self, node: &Node) {
        self.session.end();
        node.account(
            self.accounted,
            Usage { allocated_bytes: self.accounted.allocated_bytes, ..Usage::default() },
        );
        node.is_awaiting_freeze.set(false);
        node.has_work_changed.set(true);
        node.background.janitor.discard(self);
    }

    #[inline]
    pub fn get(&mut self, key: &[u8], node: &Node) -> Result<Option<Bytes>> {
        node.directory.intake.count_read();
        if let Lookup::Known(value) = self.memtable.get(key, node.clock()) {
            return Ok(value);
        }
        self.fetch(key, Patience::Endless, node)
    }

    /// Caches the rows that the kernel has, and has the disk start on all the others at once.
    pub fn prefetch(&mut self, keys: &[&[u8]], node: &Node) {
        self.memtable.prefetch(keys);
        if !self.version.runs.is_empty() {
            for key in keys {
                if self.memtable.lacks(key) {
                    // The read that follows meets any real error again.
                    let _ = self.fetch(key, Patience::None, node);
                }
            }
        }
    }

    fn fetch(&mut self, key: &[u8], patience: Patience, node: &Node) -> Result<Option<Bytes>> {
        let value = self.version.get(key, patience)?;
        // The read that follows a prefetch would ask every filter again for a row that is absent.
        if value.is_some() || patience == Patience::None {
            self.memtable.cache(key, value.as_deref(), node.clock());
        }
        Ok(value)
    }

    pub fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.session.directory().intake.count_read();
        let buffers: Vec<_> = self.memtable.layers().collect();
        let layers = buffers.iter().map(|buffer| buffer as &dyn Layer).chain(self.version.layers());
        // Deleting a range that is empty changes no row, but spares the next scan its tombstones. Without
        // this, popping a queue from its head would take quadratic time.
        if let Some(vacant) = Merge::new(layers, copy_range(range), direction).visit(visit)? {
            self.memtable.delete_range(vacant);
        }
        Ok(())
    }

    #[inline]
    pub fn apply(&mut self, effect: Effect, node: &Node) {
        self.is_mid_entry = true;
        let (key, value) = match effect {
            Effect::Put { key, value } => (key, Some(value)),
            Effect::Delete { key } => (key, None),
            Effect::DeleteRange(range) => return self.delete_range(range),
        };
        assert!((1..=MAX_ROW_KEY_BYTES).contains(&key.len()), "a row key of {} bytes", key.len());
        self.session.directory().intake.add(key.len() + value.map_or(0, <[u8]>::len));
        self.memtable.write(key, value, node.clock());
    }

    fn delete_range(&mut self, range: Range<&[u8]>) {
        if range.start < range.end {
            self.memtable.delete_range(copy_range(range));
        }
    }

    pub fn end_entry(&mut self, index: u64, node: &Node) {
        self.ended_index = index;
        self.is_mid_entry = false;
        self.wants_flush |= self.memtable.active_bytes() >= node.budget.buffer_bytes;
        self.freeze_if_wanted(node);
        node.tick_soon();
    }

    pub fn snapshot(&mut self, node: &Node) -> LsmSnapshot {
        let buffers = std::iter::once(self.memtable.share_active()).chain(self.memtable.share_frozen());
        LsmSnapshot::new(buffers.collect(), self.version.clone(), &node.snapshots)
    }

    /// Takes effect once no entry is open and no flush is under way.
    pub fn request_flush(&mut self, node: &Node) {
        self.wants_flush = true;
        self.freeze_if_wanted(node);
    }

    fn freeze_if_wanted(&mut self, node: &Node) {
        if !self.wants_flush || self.is_mid_entry || self.frozen_index.is_some() {
            return;
        }
        self.wants_flush = false;
        node.is_awaiting_freeze.set(false);
        if self.memtable.active_bytes() > 0 || self.ended_index != self.version.index {
            self.memtable.freeze();
            self.frozen_index = Some(self.ended_index);
            self.account(node);
            self.start_flush(node);
        }
    }

    fn start_flush(&mut self, node: &Node) {
        let Some((frozen, mut index)) = self.memtable.share_frozen().zip(self.frozen_index) else { return };
        let mut buffers = vec![frozen];
        // What was deleted since the freeze then needs no room. The active buffer is flushed again later.
        if self.flush_stall.is_disk_full && !self.is_mid_entry {
            buffers.insert(0, self.memtable.share_active());
            index = self.ended_index;
            self.account(node);
        }
        let is_oldest = self.version.runs.is_empty();
        node.background.submit(&self.session, Work::Flush, move |session| {
            session.flush(
                &buffers.iter().map(|buffer| buffer as &dyn Layer).collect::<Vec<_>>(),
                buffers.iter().map(|buffer| buffer.bytes()).sum(),
                index,
                is_oldest,
            )
        });
    }

    pub fn start_merges(&mut self, space: &Space, node: &Node) {
        if self.merge_stall.ticks_to_retry > 0 {
            return;
        }
        // Stores begin with different threads, so that two with one step each do not share one.
        for thread in (0..MERGE_THREADS)
            .map(|nth| (self.session.store() as usize % MERGE_THREADS + nth) % MERGE_THREADS)
        {
            if self.merging[thread].is_none() {
                let busy = self.merging.iter().flatten().cloned().collect();
                let Some(step) = self.planner.next(&self.version, space, busy) else {
                    break;
                };
                self.merging[thread] = Some(step.extent.clone());
                node.background
                    .submit(&self.session, Work::Merge(thread), move |session| session.merge(&step));
            }
        }
        self.merge_stall.is_disk_full &= self.merging.iter().any(Option::is_some);
    }

    pub fn demand(&mut self, space: &Space) -> Demand {
        self.planner.demand(&self.version, space)
    }

    /// Deleted rows keep their space until the deletion is flushed, which would otherwise take more writes.
    pub fn flush_to_free_space(&mut self, space: &Space, node: &Node) {
        if self.memtable.active_bytes() > 0 {
            let freed_bytes = self.version.garbage.bytes_under(|key| self.memtable.replaces(key));
            if space.is_worth_a_flush(&self.version, freed_bytes) {
                self.request_flush(node);
            }
        }
    }

    pub fn finish(&mut self, work: Work, outcome: Result<Arc<Version>>, node: &Node) -> Result<()> {
        let janitor = &node.background.janitor;
        let (stall, ticks_to_retry) = match work {
            Work::Flush => {
                node.directory.flush_progress_bytes.store(0, Relaxed);
                (&mut self.flush_stall, 1)
            }
            Work::Merge(thread) => {
                self.merging[thread] = None;
                (&mut self.merge_stall, MERGE_RETRY_TICKS)
            }
        };
        match outcome {
            Ok(mut version) => {
                stall.is_disk_full &= stall.ticks_to_retry > 0;
                if version.sequence > self.version.sequence {
                    std::mem::swap(&mut self.version, &mut version);
                }
                janitor.discard(version);
                if matches!(work, Work::Flush) {
                    self.frozen_index = None;
                    self.memtable.retire_frozen();
                    self.account(node);
                    self.freeze_if_wanted(node);
                }
            }
            Err(error) if error.is_disk_full() => {
                if !stall.is_disk_full {
                    tracing::warn!(%error, "the disk is full: storage retries until there is room");
                }
                *stall = Stall { is_disk_full: true, ticks_to_retry };
            }
            Err(error) => return Err(error),
        }
        node.has_work_changed.set(true);
        // Space comes back a moment later, when the files are deleted.
        node.tick_soon();
        Ok(())
    }

    pub fn tick(&mut self, node: &Node) {
        if self.flush_stall.tick(node) {
            self.start_flush(node);
        }
        self.merge_stall.tick(node);
    }

    pub fn is_disk_full(&self) -> bool {
        self.flush_stall.is_disk_full || self.merge_stall.is_disk_full
    }
}
