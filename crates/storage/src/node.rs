//! What the open stores share on the event loop: the memory budget and the background threads.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use crate::StoreId;
use crate::background::Background;
use crate::budget::{Budget, Meter};
use crate::state::State;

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
    pub tables: Meter,
    pub index_pages: Meter,
    pub snapshots: Meter,
    /// Whether the biggest write buffer was asked to freeze and has not yet.
    pub is_awaiting_freeze: Cell<bool>,
    /// Whether the background work of some store has changed since the last poll.
    pub has_work_changed: Cell<bool>,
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

    /// Evicts and flushes as the budget demands. Passes over a store that is in the middle of a scan.
    #[inline]
    pub fn keep_budget(&self) {
        while self.resident_bytes() > self.budget.resident_bytes && self.evict_oldest() {}
        if self.usage.get().active_bytes >= self.budget.all_buffers_bytes && !self.is_awaiting_freeze.get() {
            self.flush_biggest();
        }
    }

    fn resident_bytes(&self) -> usize {
        self.usage.get().total_bytes + self.tables.bytes() + self.index_pages.bytes() + self.snapshots.bytes()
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
