//! The public face: all stores of a node, and the handle to one.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use bytes::Bytes;

use crate::background::{Background, Event, Threads};
use crate::ballast::Ballast;
use crate::budget::{Budget, Meter};
use crate::builder::LsmBuilder;
use crate::compaction::Demand;
use crate::disk::{DamagedTree, Directory, FileName, Remains, Table, Tree, io_error};
use crate::node::Node;
use crate::space::Space;
use crate::state::State;
use crate::throttle::Throttle;
use crate::{
    Builder, Direction, Effect, Inspection, PREFETCHED_KEYS, ReadRows, Result, Snapshot, StorageError, Store,
    StoreId, Stores, Visitor,
};

/// A node is quiet after this many ticks in a row, each with no more writes than that.
const QUIET_TICKS: u8 = 2;
const QUIET_BYTES: u64 = 64 << 10;

const LEAST_REVIEW_BYTES: u64 = 256 << 10;

/// The stores in one directory. Dropping it gives up unfinished flushes and waits for its threads.
pub struct LsmStores {
    node: Rc<Node>,
    directory: Arc<Directory>,
    trees: BTreeMap<StoreId, Arc<Tree>>,
    damaged: BTreeMap<StoreId, DamagedTree>,
    events: Receiver<Event>,
    failure: Option<StorageError>,
    is_disk_full: bool,
    /// Whether writers would take the room that merges need.
    lacks_reserve: bool,
    ballast: Arc<Ballast>,
    /// The intake at which writers may have come close to the reserve.
    review_at_bytes: u64,
    /// The intake at the last tick.
    ticked_bytes: u64,
    quiet_ticks: u8,
    _threads: Threads,
}

impl LsmStores {
    /// Opens or creates `dir`, which the caller keeps other processes out of.
    ///
    /// All stores together keep within `memory_bytes`, and keep `open_files` open besides one or two for each thread
    /// at work. Background threads call `wake` when [`Stores::poll`] has something to take in.
    pub fn open(
        dir: &Path,
        memory_bytes: usize,
        open_files: usize,
        wake: Arc<dyn Fn() + Send + Sync>,
    ) -> Result<Self> {
        let budget = Budget::new(memory_bytes);
        let (directory, names) = Directory::open(dir, budget, open_files)?;
        let (trees, damaged) = Tree::recover_all(&directory, &names)?;
        let (background, threads, events) =
            Background::start(wake).map_err(io_error("start threads for", dir))?;
        let node = Rc::new(Node {
            budget,
            background,
            stores: RefCell::default(),
            usage: Cell::default(),
            directory: directory.clone(),
            snapshots: Meter::default(),
            is_awaiting_freeze: Cell::new(false),
            has_work_changed: Cell::new(false),
            is_ticking: Cell::new(false),
            throttle: RefCell::new(Throttle::new(2 * budget.buffer_bytes, Instant::now())),
            charged_bytes: Cell::new(0),
        });
        Ok(Self {
            node,
            directory,
            trees,
            damaged,
            events,
            failure: None,
            is_disk_full: false,
            lacks_reserve: false,
            ballast: Arc::new(Ballast::find(dir)),
            review_at_bytes: 0,
            ticked_bytes: 0,
            quiet_ticks: 0,
            _threads: threads,
        })
    }

    /// Whether writes should be refused, because flushes or merges lack room or soon would. They go on as they can.
    pub fn is_disk_full(&self) -> bool {
        self.is_disk_full
    }

    /// When to poll again, if [`Stores::is_backlogged`] holds only to slow writers down.
    pub fn paused_until(&self) -> Option<Instant> {
        self.node.throttle.borrow().paused_until().filter(|_| !self.is_disk_full)
    }

    fn assert_closed(&self, id: StoreId) {
        assert!(!self.node.stores.borrow().contains_key(&id), "store {id} still has a handle");
    }

    /// Makes `tables` the durable state of a store, which need not exist.
    fn replace(&mut self, id: StoreId, index: u64, tables: Vec<Arc<Table>>) -> Result<()> {
        let tree =
            self.trees.get(&id).cloned().unwrap_or_else(|| Arc::new(Tree::new(self.directory.clone(), id)));
        self.node.background.janitor.discard(tree.replace(index, tables)?);
        self.trees.insert(id, tree);
        // Only a table, a filter or a marker has a number. The other names are now the new tree's.
        self.discard_damaged(id, |name| name.number > 0);
        Ok(())
    }

    fn discard_damaged(&mut self, id: StoreId, is_unused: impl Fn(&FileName) -> bool) {
        if let Some(DamagedTree { mut files, .. }) = self.damaged.remove(&id) {
            files.retain(is_unused);
            self.node.background.janitor.discard(Remains(self.directory.clone(), files));
        }
    }

    fn take_in(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Tick => self.tick(),
            Event::Finished { session, outcome, .. } if session.is_over() => {
                self.node.background.janitor.discard(outcome);
            }
            Event::Finished { session, work, outcome } => {
                self.node.stores.borrow()[&session.store()].borrow_mut().finish(work, outcome, &self.node)?;
            }
        }
        Ok(())
    }

    /// Ticks go on until the node is quiet and has room, so an idle one sleeps.
    fn tick(&mut self) {
        let (node, intake_bytes) = (&self.node, self.directory.intake.bytes());
        let is_quiet = intake_bytes - std::mem::replace(&mut self.ticked_bytes, intake_bytes) <= QUIET_BYTES;
        self.quiet_ticks = if is_quiet { self.quiet_ticks.saturating_add(1) } else { 0 };
        node.is_ticking.set(false);
        node.has_work_changed.set(true);
        let space = self.measure_space();
        if self.quiet_ticks < QUIET_TICKS || space.is_short() {
            node.tick_soon();
        }
        if let Some(remains) = self.directory.take_unremoved() {
            node.background.janitor.discard(remains);
            node.tick_soon();
        }
        for mut state in node.stores.borrow().values().map(|state| state.borrow_mut()) {
            state.tick(node);
            state.flush_to_free_space(&space, node);
        }
    }

    fn measure_space(&self) -> Space {
        // If the disk can't be measured, a flush finds out what is wrong with it.
        let free_bytes = self.directory.free_bytes().unwrap_or(u64::MAX);
        let is_quiet = self.quiet_ticks >= QUIET_TICKS || self.is_disk_full;
        let mut space = Space::new(self.node.budget, free_bytes, is_quiet);
        self.node.stores.borrow().values().for_each(|state| space.add(&state.borrow().version));
        space.intake_bytes = self.directory.intake.bytes();
        space.passing_bytes = (self.directory.on_disk.bytes() as u64).saturating_sub(space.file_bytes);
        space
    }

    /// Starts the merges that are due, and decides what writers may do.
    fn review(&mut self) {
        self.node.keep_budget();
        let (space, stores) = (self.measure_space(), self.node.stores.borrow());
        stores.values().for_each(|state| state.borrow_mut().start_merges(&space, &self.node));
        let demands = stores.values().map(|state| state.borrow_mut().demand(&space));
        let Demand { share, slowdown } = demands.fold(Demand::default(), Demand::max);
        self.directory.merge_share.set(share);
        self.node.throttle.borrow_mut().wanted_merge_cost =
            slowdown * self.directory.merge_cost.seconds_per_byte();

        // Writers must not be let in and out at every step.
        let reserve_bytes = space.reserve_bytes() + u64::from(self.lacks_reserve) * space.reserve_bytes() / 2;
        let is_stalled = stores.values().any(|state| state.borrow().is_disk_full());
        let needed_bytes =
            reserve_bytes + self.keep_ballast(&space, is_stalled) + self.node.unflushed_bytes() as u64;
        self.lacks_reserve = space.spare_bytes() < needed_bytes;
        self.is_disk_full = self.lacks_reserve || is_stalled;
        // A write takes room in the log too, and more than its rows.
        let room_bytes = space.spare_bytes().saturating_sub(needed_bytes) / 4;
        self.review_at_bytes = space.intake_bytes + room_bytes.max(LEAST_REVIEW_BYTES);
        if self.is_disk_full {
            self.node.tick_soon();
        }
    }

    /// Gives the ballast up when work can't go on without its room. Returns how much of it is missing.
    fn keep_ballast(&self, space: &Space, is_stalled: bool) -> u64 {
        let (held_bytes, wanted_bytes) = (self.ballast.bytes(), space.ballast_bytes());
        let missing_bytes = wanted_bytes.saturating_sub(held_bytes);
        let has_room = missing_bytes > 0 && space.free_bytes >= missing_bytes + space.reserve_bytes();
        let bytes = match is_stalled || space.is_stuck() {
            true => 0,
            false if has_room || held_bytes > 2 * wanted_bytes => wanted_bytes,
            false => held_bytes,
        };
        if bytes != held_bytes {
            let ballast = self.ballast.clone();
            self.node.background.janitor.run(move || ballast.resize(bytes));
        }
        missing_bytes
    }
}

impl Stores for LsmStores {
    fn list(&self) -> Result<Vec<StoreId>> {
        Ok(self.trees.keys().chain(self.damaged.keys()).copied().collect())
    }

    fn open(&mut self, id: StoreId) -> Result<Box<dyn Store>> {
        self.assert_closed(id);
        if let Some(damaged) = self.damaged.get(&id) {
            return Err(damaged.cause.clone());
        }
        if !self.trees.contains_key(&id) {
            let tree = Tree::new(self.directory.clone(), id);
            match tree.ensure_manifest() {
                // An empty store has nothing to lose, and its first flush tries again.
                Err(error) if error.is_disk_full() => {}
                outcome => outcome?,
            }
            self.trees.insert(id, Arc::new(tree));
        }
        let (session, version) = self.trees[&id].start_session();
        let state = Rc::new(RefCell::new(State::new(session, version, &self.node)));
        self.node.stores.borrow_mut().insert(id, state.clone());
        Ok(Box::new(Handle { state, registration: Registration { id, node: self.node.clone() } }))
    }

    fn builder(&mut self, id: StoreId) -> Box<dyn Builder> {
        Box::new(LsmBuilder::new(self.directory.clone(), id))
    }

    fn install(&mut self, id: StoreId, builder: Box<dyn Builder>) -> Result<Box<dyn Store>> {
        self.assert_closed(id);
        let builder: Box<dyn Any> = builder;
        let mut builder = builder.downcast::<LsmBuilder>().expect("the builder came from these stores");
        let (index, tables) = builder.take_finished(id)?;
        self.replace(id, index, tables)?;
        self.node.background.janitor.discard(builder);
        Stores::open(self, id)
    }

    fn destroy(&mut self, id: StoreId) -> Result<()> {
        self.assert_closed(id);
        if let Some(tree) = self.trees.get(&id) {
            self.node.background.janitor.discard(tree.destroy()?);
            self.trees.remove(&id);
        }
        self.discard_damaged(id, |_| true);
        Ok(())
    }

    fn poll(&mut self) -> Result<()> {
        while self.failure.is_none()
            && let Ok(event) = self.events.try_recv()
        {
            match self.take_in(event) {
                Err(damage) if damage.damaged_store().is_some() => return Err(damage),
                outcome => self.failure = outcome.err(),
            }
        }
        if self.node.has_work_changed.take() || self.directory.intake.bytes() >= self.review_at_bytes {
            self.review();
        }
        self.node.throttle.borrow_mut().poll(Instant::now);
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn is_backlogged(&self) -> bool {
        let slack_bytes = if self.is_disk_full { self.node.budget.full_disk_slack_bytes } else { 0 };
        self.paused_until().is_some()
            || self.node.unflushed_bytes() >= self.node.budget.backlog_bytes + slack_bytes
    }
}

impl Drop for LsmStores {
    fn drop(&mut self) {
        self.trees.values().for_each(|tree| tree.end_session());
    }
}

struct Handle {
    /// First, so that it is dropped before the registration, which then holds the last reference.
    state: Rc<RefCell<State>>,
    registration: Registration,
}

struct Registration {
    id: StoreId,
    node: Rc<Node>,
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(state) = self.node.stores.borrow_mut().remove(&self.id).and_then(Rc::into_inner) {
            state.into_inner().close(&self.node);
        }
    }
}

impl Handle {
    /// Runs something that may take memory, and then keeps the node within its budget.
    #[inline]
    fn with_state<T>(&self, action: impl FnOnce(&mut State, &Node) -> T) -> T {
        let node = &*self.registration.node;
        let mut state = self.state.borrow_mut();
        let result = action(&mut state, node);
        state.account(node);
        drop(state);
        node.keep_budget();
        result
    }
}

impl ReadRows for Handle {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        self.with_state(|state, node| state.get(key, node))
    }

    fn prefetch(&self, keys: &[&[u8]]) {
        // A lone key has nothing to overlap with.
        if keys.len() > 1 {
            // In pieces, so that the budget is kept in between.
            keys.chunks(PREFETCHED_KEYS)
                .for_each(|keys| self.with_state(|state, node| state.prefetch(keys, node)));
        }
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.with_state(|state, _| state.scan(range, direction, visit))
    }
}

impl Store for Handle {
    fn prefetch_writes(&self, keys: &[&[u8]]) {
        self.state.borrow().memtable.prefetch(keys);
    }

    fn recently_written(&self, key: &[u8]) -> Option<Bytes> {
        self.state.borrow().memtable.recently_written(key)
    }

    fn apply(&mut self, effect: Effect) {
        self.with_state(|state, node| state.apply(effect, node));
    }

    fn end_entry(&mut self, index: u64) {
        self.with_state(|state, node| state.end_entry(index, node));
        self.registration.node.charge_entry();
    }

    fn flushed_index(&self) -> u64 {
        self.state.borrow().version.index
    }

    fn request_flush(&mut self) {
        self.with_state(State::request_flush);
    }

    fn snapshot(&mut self) -> Snapshot {
        Box::new(self.with_state(State::snapshot))
    }

    fn inspections(&self) -> Vec<Inspection> {
        let state = self.state.borrow();
        state.session.inspections(&state.version)
    }
}
