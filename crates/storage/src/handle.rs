//! The two ways to an open store: its owner's handle, and the readers of any event loop.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::{ArcRwLockReadGuard, RawRwLock};

use crate::background::EventLoop;
use crate::disk::Patience;
use crate::node::{LOCK_PATIENCE, Node};
use crate::reads::Reads;
use crate::state::{OpenStore, State};
use crate::{
    Direction, Effect, Fetches, Hold, Inspection, PREFETCHED_KEYS, ReadRows, Result, Snapshot, Store,
    StoreId, StoreReader, Visitor,
};

/// Implements [`ReadRows`] for a type with a method `read`, which gives a closure the reads and the state.
macro_rules! read_rows {
    ($rows:ty) => {
        impl ReadRows for $rows {
            fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
                self.read(|reads, state| reads.get(state, key, Patience::Endless))
            }

            fn try_get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
                self.read(|reads, state| reads.get(state, key, Patience::None))
            }

            fn prefetch(&self, keys: &[&[u8]]) {
                // A lone key has nothing to overlap with.
                if keys.len() > 1 {
                    // In pieces, so that the budget is kept in between.
                    keys.chunks(PREFETCHED_KEYS)
                        .for_each(|keys| self.read(|reads, state| reads.prefetch(state, keys)));
                }
            }

            fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
                self.read(|reads, state| reads.scan(state, range, direction, Patience::Endless, visit))
            }

            fn try_scan(
                &mut self,
                range: Range<&[u8]>,
                direction: Direction,
                visit: &mut Visitor,
            ) -> Result<()> {
                self.read(|reads, state| reads.scan(state, range, direction, Patience::None, visit))
            }
        }
    };
}

read_rows!(Handle);
read_rows!(Reader);

pub struct Handle {
    id: StoreId,
    store: Arc<OpenStore>,
    node: Arc<Node>,
    reads: RefCell<Reads>,
}

impl Handle {
    pub fn new(id: StoreId, state: State, node: Arc<Node>) -> Self {
        let store = Arc::new(OpenStore::new(state));
        node.stores.write().insert(id, store.clone());
        let reads = Reads::new(store.clone(), node.clone(), store.owner.clone()).into();
        Self { id, store, node, reads }
    }

    #[inline]
    fn read<T>(&self, read: impl FnOnce(&mut Reads, &State) -> T) -> T {
        let reads = &mut *self.reads.borrow_mut();
        let outcome = self.store.read(|state| read(reads, state));
        if reads.has_changes() {
            self.write(|state, _| reads.make_changes(Some(state)));
        }
        outcome
    }

    /// Runs something that may take memory, and then keeps the node within its budget.
    fn write<T>(&self, change: impl FnOnce(&mut State, &Node) -> T) -> T {
        let outcome = self.store.write(|state| change(state, &self.node));
        self.node.keep_budget();
        outcome
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.node.stores.write().remove(&self.id);
        let state = self.store.state.write().take();
        state.expect("only its owner closes a store").close(&self.node);
        self.store.is_mid_entry.store(false, Relaxed);
    }
}

impl Store for Handle {
    fn prefetch_writes(&self, keys: &[&[u8]]) {
        self.store.read(|state| state.memtable.prefetch(keys));
    }

    fn recently_written(&self, key: &[u8]) -> Option<Bytes> {
        self.store.read(|state| state.memtable.recently_written(key))
    }

    fn apply(&mut self, effect: Effect) {
        if !self.store.is_mid_entry.load(Relaxed) {
            self.store.is_mid_entry.store(true, Relaxed);
        }
        if self.store.write(|state| state.apply(effect, &self.node)) {
            self.node.keep_budget();
        }
    }

    fn end_entry(&mut self, index: u64) {
        self.write(|state, node| {
            state.end_entry(index, node);
            self.store.is_mid_entry.store(false, Relaxed);
        });
    }

    fn flushed_index(&self) -> u64 {
        self.store.read(|state| state.version.index)
    }

    fn request_flush(&mut self) {
        self.write(State::request_flush);
    }

    fn snapshot(&mut self) -> Snapshot {
        Box::new(self.write(State::snapshot))
    }

    fn inspections(&self) -> Vec<Inspection> {
        self.store.read(|state| state.session.inspections(&state.version))
    }

    fn fetches(&self) -> Fetches {
        self.store.owner.fetches.get()
    }

    fn is_cold(&self) -> bool {
        self.store.is_cold()
    }
}

pub struct Reader {
    id: StoreId,
    node: Arc<Node>,
    event_loop: Arc<EventLoop>,
    /// Of the store that was open when it was last held.
    reads: Option<RefCell<Reads>>,
    held: Option<ArcRwLockReadGuard<RawRwLock, Option<State>>>,
}

impl Reader {
    pub fn new(id: StoreId, node: Arc<Node>, event_loop: Arc<EventLoop>) -> Self {
        Self { id, node, event_loop, reads: None, held: None }
    }

    #[inline]
    fn read<T>(&self, read: impl FnOnce(&mut Reads, &State) -> T) -> T {
        let held = self.reads.as_ref().zip(self.held.as_deref().and_then(Option::as_ref));
        let (reads, state) = held.expect("a store is read only while it is held");
        read(&mut reads.borrow_mut(), state)
    }

    /// Every wait has a limit. So readers that hold several stores, in any order, can't deadlock with their writers.
    fn lock(&mut self) -> Hold {
        let Some(reads) = &mut self.reads else { return Hold::Closed };
        let (store, mut since) = (&reads.get_mut().store, None);
        loop {
            if !store.is_mid_entry.load(Relaxed) {
                let Some(guard) = store.state.try_read_arc_for(LOCK_PATIENCE) else { return Hold::Busy };
                let Some(state) = guard.as_ref() else { return Hold::Closed };
                if !state.is_mid_entry {
                    let index = state.ended_index;
                    self.held = Some(guard);
                    return Hold::At(index);
                }
            }
            let is_own = Arc::ptr_eq(&store.owner, &self.event_loop);
            if is_own || since.get_or_insert_with(Instant::now).elapsed() > LOCK_PATIENCE {
                return Hold::Busy;
            }
            std::thread::yield_now();
        }
    }
}

impl StoreReader for Reader {
    fn hold(&mut self) -> Hold {
        assert!(self.held.is_none(), "store {} is held already", self.id);
        match self.lock() {
            Hold::Closed => {
                let store = self.node.stores.read().get(&self.id).cloned();
                self.reads =
                    store.map(|store| Reads::new(store, self.node.clone(), self.event_loop.clone()).into());
                self.lock()
            }
            hold => hold,
        }
    }

    fn release(&mut self) {
        let read_changes = self.held.take().and_then(|guard| Some(guard.as_ref()?.changes));
        if let Some(reads) = self.reads.as_mut().map(RefCell::get_mut).filter(|reads| reads.has_changes()) {
            let mut guard = reads.store.state.try_write_arc_for(LOCK_PATIENCE);
            let state = guard.as_deref_mut().and_then(Option::as_mut);
            reads.make_changes(state.filter(|state| Some(state.changes) == read_changes));
        }
    }
}
