//! What the open stores share on the event loop: the memory budget, the background threads and the throttle.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::StoreId;
use crate::background::Background;
use crate::budget::{Budget, Meter};
use crate::disk::Directory;
use crate::state::State;
use crate::throttle::Throttle;

/// The memory of one memtable, or of all.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub total_bytes: usize,
    pub active_bytes: usize,
    pub frozen_bytes: usize,
    /// Never falls, so it serves as the clock by which cached rows age.
    pub allocated_bytes: u64,
}

pub struct Node {
    pub budget: Budget,
    pub background: Background,
    pub stores: RefCell<BTreeMap<StoreId, Rc<RefCell<State>>>>,
    pub usage: Cell<Usage>,
    pub directory: Arc<Directory>,
    pub snapshots: Meter,
    /// Whether the biggest write buffer was asked to freeze and has not yet.
    pub is_awaiting_freeze: Cell<bool>,
    /// Whether the background work of some store has changed since the last poll.
    pub has_work_changed: Cell<bool>,
    /// Whether a tick is on its way.
    pub is_ticking: Cell<bool>,
    pub throttle: RefCell<Throttle>,
    /// The intake as of the last entry's end.
    pub charged_bytes: Cell<u64>,
}

impl Node {
    #[inline]
    pub fn clock(&self) -> u64 {
        self.usage.get().allocated_bytes
    }

    #[inline]
    pub fn account(&self, old: Usage, new: Usage) {
        let all = self.usage.get();
        self.usage.set(Usage {
            total_bytes: all.total_bytes + new.total_bytes - old.total_bytes,
            active_bytes: all.active_bytes + new.active_bytes - old.active_bytes,
            frozen_bytes: all.frozen_bytes + new.frozen_bytes - old.frozen_bytes,
            allocated_bytes: all.allocated_bytes + new.allocated_bytes - old.allocated_bytes,
        });
    }

    #[inline]
    pub fn tick_soon(&self) {
        if !self.is_ticking.replace(true) {
            self.background.tick_soon();
        }
    }

    pub fn unflushed_bytes(&self) -> usize {
        let usage = self.usage.get();
        usage.active_bytes + usage.frozen_bytes
    }

    /// Makes writers pay for the entry that has just ended, if flushes or merges are behind.
    #[inline]
    pub fn charge_entry(&self) {
        let intake_bytes = self.directory.intake.bytes();
        let bytes = intake_bytes - self.charged_bytes.replace(intake_bytes);
        let (flush_cost, mut throttle) = (self.flush_cost(), self.throttle.borrow_mut());
        if flush_cost > 0.0 || !throttle.is_off() {
            throttle.charge(bytes, flush_cost, Instant::now());
        }
    }

    /// While flushes keep up, the rows that they have yet to write fit one set of buffers. With half as much
    /// again, writers would meet [`Budget::backlog_bytes`]. Halfway there they are as slow as the flush.
    fn flush_cost(&self) -> f64 {
        let usual_bytes = self.budget.all_buffers_bytes as f64;
        let excess_bytes = self.unflushed_bytes() as f64 - usual_bytes;
        if excess_bytes <= 0.0 {
            return 0.0;
        }
        let progress_bytes = self.directory.flush_progress_bytes.load(Relaxed) as f64;
        let slowdown = 4.0 * (excess_bytes - progress_bytes) / usual_bytes;
        slowdown.clamp(0.0, 4.0) * self.directory.flush_cost.seconds_per_byte()
    }

    /// Evicts and flushes as the budget demands. Passes over a store that is in the middle of a scan.
    #[inline]
    pub fn keep_budget(&self) {
        while self.resident_bytes() > self.budget.resident_bytes && self.evict_oldest() {}
        if self.usage.get().active_bytes >= self.budget.all_buffers_bytes && !self.is_awaiting_freeze.get() {
            self.flush_biggest();
        }
    }

    fn resident_bytes(&self) -> usize {
        let Directory { resident, index_pages, .. } = &*self.directory;
        self.usage.get().total_bytes + resident.bytes() + index_pages.bytes() + self.snapshots.bytes()
    }

    #[cold]
    fn evict_oldest(&self) -> bool {
        let stores = self.stores.borrow();
        let states = stores.values().filter_map(|state| state.try_borrow_mut().ok());
        let cached = states.filter_map(|state| Some((state.memtable.oldest_cached()?, state)));
        let Some((_, mut state)) = cached.min_by_key(|(oldest, _)| *oldest) else { return false };
        state.memtable.evict_oldest();
        state.account(self);
        true
    }

    #[cold]
    fn flush_biggest(&self) {
        let stores = self.stores.borrow();
        let states = stores.values().filter_map(|state| state.try_borrow_mut().ok());
        if let Some(mut state) = states.max_by_key(|state| state.memtable.active_bytes()) {
            self.is_awaiting_freeze.set(true);
            state.request_flush(self);
        }
    }
}
