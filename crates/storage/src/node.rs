//! What the stores of a node share: the memory budget, the background threads and the throttle.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use crate::StoreId;
use crate::background::Background;
use crate::budget::{Budget, Meter};
use crate::disk::Directory;
use crate::fetch::Fetchers;
use crate::state::{OpenStore, State};
use crate::throttle::Throttle;

/// How long an event loop waits for a store that another one is using.
pub const LOCK_PATIENCE: Duration = Duration::from_millis(1);

/// The memory of one memtable.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub total_bytes: usize,
    pub active_bytes: usize,
    pub frozen_bytes: usize,
    /// Never falls, so the sum over all serves as the clock by which cached rows age.
    pub allocated_bytes: u64,
}

/// On a cache line of its own, because it changes with every entry.
#[derive(Default)]
#[repr(align(64))]
struct TotalUsage {
    total_bytes: AtomicUsize,
    active_bytes: AtomicUsize,
    frozen_bytes: AtomicUsize,
}

pub struct Node {
    pub budget: Budget,
    pub background: Background,
    pub fetchers: Arc<Fetchers>,
    pub stores: RwLock<BTreeMap<StoreId, Arc<OpenStore>>>,
    usage: TotalUsage,
    clock: AtomicU64,
    pub directory: Arc<Directory>,
    pub snapshots: Meter,
    /// Whether the biggest write buffer was asked to freeze and has not yet.
    pub is_awaiting_freeze: AtomicBool,
    /// Whether a tick is on its way.
    pub is_ticking: AtomicBool,
    throttle: Mutex<Throttle>,
    /// Spares most calls the throttle's lock.
    is_throttle_on: AtomicBool,
}

impl Node {
    pub fn new(directory: Arc<Directory>, background: Background, fetchers: Arc<Fetchers>) -> Self {
        let budget = directory.budget;
        let (stores, usage, clock, snapshots, is_awaiting_freeze, is_ticking, is_throttle_on) =
            Default::default();
        Self {
            budget,
            background,
            fetchers,
            stores,
            usage,
            clock,
            directory,
            snapshots,
            is_awaiting_freeze,
            is_ticking,
            throttle: Mutex::new(Throttle::new(2 * budget.buffer_bytes, Instant::now())),
            is_throttle_on,
        }
    }

    #[inline]
    pub fn clock(&self) -> u64 {
        self.clock.load(Relaxed)
    }

    pub fn account(&self, old: Usage, new: Usage) {
        let change = |total: &AtomicUsize, old: usize, new: usize| {
            if new != old {
                total.fetch_add(new.wrapping_sub(old), Relaxed);
            }
        };
        change(&self.usage.total_bytes, old.total_bytes, new.total_bytes);
        change(&self.usage.active_bytes, old.active_bytes, new.active_bytes);
        change(&self.usage.frozen_bytes, old.frozen_bytes, new.frozen_bytes);
        if new.allocated_bytes != old.allocated_bytes {
            self.clock.fetch_add(new.allocated_bytes - old.allocated_bytes, Relaxed);
        }
    }

    #[inline]
    pub fn tick_soon(&self) {
        if !self.is_ticking.load(Relaxed) && !self.is_ticking.swap(true, Relaxed) {
            self.background.tick_soon();
        }
    }

    pub fn unflushed_bytes(&self) -> usize {
        self.usage.active_bytes.load(Relaxed) + self.usage.frozen_bytes.load(Relaxed)
    }

    /// Makes writers pay for an entry that has just ended, if flushes or merges are behind.
    #[inline]
    pub fn charge_entry(&self, bytes: usize) {
        let flush_cost = self.flush_cost();
        if flush_cost > 0.0 || self.is_throttle_on.load(Relaxed) {
            self.with_throttle(|throttle| throttle.charge(bytes as u64, flush_cost, Instant::now()));
        }
    }

    pub fn set_merge_cost(&self, seconds_per_byte: f64) {
        self.with_throttle(|throttle| throttle.wanted_merge_cost = seconds_per_byte);
    }

    pub fn poll_throttle(&self) {
        if self.is_throttle_on.load(Relaxed) {
            self.with_throttle(|throttle| throttle.poll(Instant::now));
        }
    }

    pub fn paused_until(&self) -> Option<Instant> {
        self.is_throttle_on.load(Relaxed).then(|| self.throttle.lock().paused_until())?
    }

    fn with_throttle(&self, change: impl FnOnce(&mut Throttle)) {
        let mut throttle = self.throttle.lock();
        change(&mut throttle);
        self.is_throttle_on.store(!throttle.is_off() || throttle.paused_until().is_some(), Relaxed);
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

    /// Evicts and flushes as the budget demands, in any loop's stores. Passes over those that are in use.
    #[inline]
    pub fn keep_budget(&self) {
        while self.resident_bytes() > self.budget.resident_bytes && self.evict_oldest() {}
        if self.usage.active_bytes.load(Relaxed) >= self.budget.all_buffers_bytes
            && !self.is_awaiting_freeze.load(Relaxed)
        {
            self.flush_biggest();
        }
    }

    fn resident_bytes(&self) -> usize {
        let Directory { resident, index_pages, .. } = &*self.directory;
        self.usage.total_bytes.load(Relaxed) + resident.bytes() + index_pages.bytes() + self.snapshots.bytes()
    }

    #[cold]
    fn evict_oldest(&self) -> bool {
        let age = |state: &State| state.memtable.oldest_cached().map(std::cmp::Reverse);
        self.change_greatest(age, |state| {
            state.memtable.evict_oldest();
            state.account(self);
        })
    }

    #[cold]
    fn flush_biggest(&self) {
        self.change_greatest(
            |state| Some(state.memtable.active_bytes()),
            |state| {
                if !self.is_awaiting_freeze.swap(true, Relaxed) {
                    state.request_flush(self);
                }
            },
        );
    }

    /// Returns whether there was a store to change.
    fn change_greatest<K: Ord>(
        &self,
        rank: impl Fn(&State) -> Option<K>,
        change: impl FnOnce(&mut State),
    ) -> bool {
        let stores = self.stores.read();
        let ranked =
            stores.values().filter_map(|store| Some((rank(store.state.try_read()?.as_ref()?)?, store)));
        let Some(store) = ranked.max_by(|a, b| a.0.cmp(&b.0)).map(|(_, store)| store.clone()) else {
            return false;
        };
        drop(stores);
        store.state.try_write_for(LOCK_PATIENCE).and_then(|mut state| state.as_mut().map(change)).is_some()
    }
}
