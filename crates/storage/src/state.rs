//! One open store, and when it flushes and merges.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use parking_lot::{Mutex, RwLock};

use crate::background::{EventLoop, MERGE_THREADS, Work};
use crate::compaction::{Demand, Planner};
use crate::disk::{Extent, Session, Version};
use crate::keys::copy_range;
use crate::memory::Memtable;
use crate::merge::Layer;
use crate::node::{Node, Usage};
use crate::snapshot::LsmSnapshot;
use crate::space::Space;
use crate::{Effect, MAX_ROW_KEY_BYTES, Result, StorageError};

/// A store counts as cold for this many ticks after a read has needed the disk.
const COLD_TICKS: u8 = 10;

/// A store as all event loops share it. Only its owner changes its rows.
pub struct OpenStore {
    /// `None` once it is closed.
    pub state: Arc<RwLock<Option<State>>>,
    pub owner: Arc<EventLoop>,
    /// A copy of [`State::is_mid_entry`], for readers to wait on without taking the lock from the writer.
    pub is_mid_entry: AtomicBool,
    cold_ticks: AtomicU8,
    /// What a fetch has met. The read that is tried again gets it.
    pub fetch_failure: Mutex<Option<StorageError>>,
}

impl OpenStore {
    pub fn new(state: State) -> Self {
        let (is_mid_entry, fetch_failure) = Default::default();
        Self {
            owner: state.owner.clone(),
            cold_ticks: if state.version.runs.is_empty() { 0 } else { COLD_TICKS }.into(),
            state: Arc::new(RwLock::new(Some(state))),
            is_mid_entry,
            fetch_failure,
        }
    }

    /// For its owner.
    #[inline]
    pub fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(self.state.read().as_ref().expect("only its owner closes a store"))
    }

    /// For its owner.
    #[inline]
    pub fn write<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        change(self.state.write().as_mut().expect("only its owner closes a store"))
    }

    pub fn is_cold(&self) -> bool {
        self.cold_ticks.load(Relaxed) > 0
    }

    pub fn note_cold_read(&self) {
        self.cold_ticks.store(COLD_TICKS, Relaxed);
    }

    pub fn tick(&self, space: &Space, node: &Node) {
        self.cold_ticks.store(self.cold_ticks.load(Relaxed).saturating_sub(1), Relaxed);
        self.write(|state| {
            state.tick(node);
            state.flush_to_free_space(space, node);
        });
    }
}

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
    owner: Arc<EventLoop>,
    accounted: Usage,
    pub ended_index: u64,
    pub is_mid_entry: bool,
    /// Counts the effects, so that a reader can tell whether what it has read is still current.
    pub changes: u64,
    /// What the open entry has written so far.
    entry_bytes: usize,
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
    pub fn new(session: Session, version: Arc<Version>, owner: Arc<EventLoop>, node: &Node) -> Self {
        owner.has_work_changed.store(true, Relaxed);
        node.tick_soon();
        Self {
            memtable: Memtable::new(node.budget, node.background.janitor.clone()),
            session,
            owner,
            accounted: Usage::default(),
            ended_index: version.index,
            version,
            is_mid_entry: false,
            changes: 0,
            entry_bytes: 0,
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
        node.is_awaiting_freeze.store(false, Relaxed);
        self.owner.has_work_changed.store(true, Relaxed);
        node.background.janitor.discard(self);
    }

    /// Returns whether it has taken memory that the node must know of before the entry ends.
    #[inline]
    pub fn apply(&mut self, effect: Effect, node: &Node) -> bool {
        (self.is_mid_entry, self.changes) = (true, self.changes + 1);
        let (key, value) = match effect {
            Effect::Put { key, value } => (key, Some(value)),
            Effect::Delete { key } => (key, None),
            Effect::DeleteRange(range) => {
                self.delete_range(range);
                return false;
            }
        };
        assert!((1..=MAX_ROW_KEY_BYTES).contains(&key.len()), "a row key of {} bytes", key.len());
        self.entry_bytes += key.len() + value.map_or(0, <[u8]>::len);
        self.memtable.write(key, value, node.clock());
        let has_grown = self.memtable.allocated_bytes() != self.accounted.allocated_bytes;
        if has_grown {
            self.account(node);
        }
        has_grown
    }

    fn delete_range(&mut self, range: Range<&[u8]>) {
        if range.start < range.end {
            self.memtable.delete_range(copy_range(range));
        }
    }

    pub fn end_entry(&mut self, index: u64, node: &Node) {
        self.ended_index = index;
        self.is_mid_entry = false;
        self.account(node);
        let bytes = std::mem::take(&mut self.entry_bytes);
        node.directory.intake.add(bytes);
        node.charge_entry(bytes);
        self.wants_flush |= self.memtable.active_bytes() >= node.budget.buffer_bytes;
        self.freeze_if_wanted(node);
        node.tick_soon();
    }

    pub fn snapshot(&mut self, node: &Node) -> LsmSnapshot {
        let buffers = std::iter::once(self.memtable.share_active()).chain(self.memtable.share_frozen());
        let snapshot = LsmSnapshot::new(buffers.collect(), self.version.clone(), &node.snapshots);
        self.account(node);
        snapshot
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
        node.is_awaiting_freeze.store(false, Relaxed);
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
        node.background.submit(&self.session, &self.owner, Work::Flush, move |session| {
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
                node.background.submit(&self.session, &self.owner, Work::Merge(thread), move |session| {
                    session.merge(&step)
                });
            }
        }
        self.merge_stall.is_disk_full &= self.merging.iter().any(Option::is_some);
    }

    pub fn demand(&mut self, space: &Space) -> Demand {
        self.planner.demand(&self.version, space)
    }

    /// Deleted rows keep their space until the deletion is flushed, which would otherwise take more writes.
    fn flush_to_free_space(&mut self, space: &Space, node: &Node) {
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
        self.owner.has_work_changed.store(true, Relaxed);
        // Space comes back a moment later, when the files are deleted.
        node.tick_soon();
        Ok(())
    }

    fn tick(&mut self, node: &Node) {
        if self.flush_stall.tick(node) {
            self.start_flush(node);
        }
        self.merge_stall.tick(node);
    }

    pub fn is_disk_full(&self) -> bool {
        self.flush_stall.is_disk_full || self.merge_stall.is_disk_full
    }
}
