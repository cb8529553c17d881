//! The public face: the stores of a node, as one event loop uses them.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use parking_lot::Mutex;

use crate::background::{Background, Event, EventLoop, Threads, Wake};
use crate::budget::Budget;
use crate::builder::LsmBuilder;
use crate::disk::{DamagedTree, Directory, FileName, Remains, Table, Tree, io_error};
use crate::fetch::Fetchers;
use crate::handle::{Handle, Reader};
use crate::node::Node;
use crate::space_watch::SpaceWatch;
use crate::state::{OpenStore, State};
use crate::{Builder, Fetches, Result, StorageError, Store, StoreId, StoreReader, Stores};

/// A node is quiet after this many ticks in a row, each with no more writes than that.
const QUIET_TICKS: u8 = 2;
const QUIET_BYTES: u64 = 64 << 10;

/// The stores in one directory. Dropping the last one gives up unfinished flushes and waits for the threads.
pub struct LsmStores {
    node: Arc<Node>,
    event_loop: Arc<EventLoop>,
    events: Receiver<Event>,
    failure: Option<StorageError>,
    /// The intake at the last tick.
    ticked_bytes: u64,
    quiet_ticks: u8,
    pressure: Pressure,
    shared: Arc<Shared>,
}

struct Shared {
    trees: Mutex<BTreeMap<StoreId, Arc<Tree>>>,
    damaged: Mutex<BTreeMap<StoreId, DamagedTree>>,
    space: Arc<SpaceWatch>,
    fetchers: Arc<Fetchers>,
    _threads: Threads,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.trees.get_mut().values().for_each(|tree| tree.end_session());
        self.fetchers.stop();
    }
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
        let (directory, names) = Directory::open(dir, Budget::new(memory_bytes), open_files)?;
        let (trees, damaged) = Tree::recover_all(&directory, &names)?;
        let (background, _threads) = Background::start().map_err(io_error("start threads for", dir))?;
        let fetchers = Fetchers::start().map_err(io_error("start threads for", dir))?;
        let node = Arc::new(Node::new(directory, background, fetchers.clone()));
        let (trees, damaged, space) = (trees.into(), damaged.into(), Arc::new(SpaceWatch::new(dir)));
        Ok(Self::for_loop(node, Arc::new(Shared { trees, damaged, space, fetchers, _threads }), wake))
    }

    /// The same stores, for another event loop.
    pub fn share(&self, wake: Arc<dyn Fn() + Send + Sync>) -> Self {
        Self::for_loop(self.node.clone(), self.shared.clone(), wake)
    }

    fn for_loop(node: Arc<Node>, shared: Arc<Shared>, wake: Wake) -> Self {
        let (event_loop, events) = node.background.add_loop(wake);
        let pressure = Pressure { node: node.clone(), space: shared.space.clone() };
        Self { node, event_loop, events, failure: None, ticked_bytes: 0, quiet_ticks: 0, pressure, shared }
    }

    /// It stays up to date.
    pub fn pressure(&self) -> &Pressure {
        &self.pressure
    }

    fn assert_closed(&self, id: StoreId) {
        assert!(!self.node.stores.read().contains_key(&id), "store {id} still has a handle");
    }

    fn tree(&self, id: StoreId) -> Option<Arc<Tree>> {
        self.shared.trees.lock().get(&id).cloned()
    }

    fn own_stores(&self) -> Vec<(StoreId, Arc<OpenStore>)> {
        let stores = self.node.stores.read();
        let own = stores.iter().filter(|(_, store)| Arc::ptr_eq(&store.owner, &self.event_loop));
        own.map(|(&id, store)| (id, store.clone())).collect()
    }

    /// Makes `tables` the durable state of a store, which need not exist.
    fn replace(&mut self, id: StoreId, index: u64, tables: Vec<Arc<Table>>) -> Result<()> {
        let tree = self.tree(id).unwrap_or_else(|| Arc::new(Tree::new(self.node.directory.clone(), id)));
        self.node.background.janitor.discard(tree.replace(index, tables)?);
        self.shared.trees.lock().insert(id, tree);
        // Only a table, a filter or a marker has a number. The other names are now the new tree's.
        self.discard_damaged(id, |name| name.number > 0);
        Ok(())
    }

    fn discard_damaged(&mut self, id: StoreId, is_unused: impl Fn(&FileName) -> bool) {
        if let Some(DamagedTree { mut files, .. }) = self.shared.damaged.lock().remove(&id) {
            files.retain(is_unused);
            self.node.background.janitor.discard(Remains(self.node.directory.clone(), files));
        }
    }

    fn take_in(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Tick => self.tick(),
            Event::Finished { session, outcome, .. } if session.is_over() => {
                self.node.background.janitor.discard(outcome);
            }
            Event::Finished { session, work, outcome } => {
                let store = self.node.stores.read()[&session.store()].clone();
                store.write(|state| state.finish(work, outcome, &self.node))?;
            }
        }
        Ok(())
    }

    /// Ticks go on until the node is quiet and has room, so an idle one sleeps.
    fn tick(&mut self) {
        let (node, intake_bytes) = (&self.node, self.node.directory.intake.bytes());
        let is_quiet = intake_bytes - std::mem::replace(&mut self.ticked_bytes, intake_bytes) <= QUIET_BYTES;
        self.quiet_ticks = if is_quiet { self.quiet_ticks.saturating_add(1) } else { 0 };
        node.is_ticking.store(false, Relaxed);
        self.event_loop.has_work_changed.store(true, Relaxed);
        let own = self.own_stores();
        let space = self.shared.space.measure(&own, self.is_quiet(), node);
        if !self.is_quiet() || space.is_short() || own.iter().any(|(_, store)| store.is_cold()) {
            node.tick_soon();
        }
        if let Some(remains) = node.directory.take_unremoved() {
            node.background.janitor.discard(remains);
            node.tick_soon();
        }
        own.iter().for_each(|(_, store)| store.tick(&space, node));
    }

    fn is_quiet(&self) -> bool {
        self.quiet_ticks >= QUIET_TICKS
    }
}

impl Stores for LsmStores {
    fn list(&self) -> Result<Vec<StoreId>> {
        Ok(self.shared.trees.lock().keys().chain(self.shared.damaged.lock().keys()).copied().collect())
    }

    fn open(&mut self, id: StoreId) -> Result<Box<dyn Store>> {
        self.assert_closed(id);
        if let Some(damaged) = self.shared.damaged.lock().get(&id) {
            return Err(damaged.cause.clone());
        }
        let tree = match self.tree(id) {
            Some(tree) => tree,
            None => {
                let tree = Tree::new(self.node.directory.clone(), id);
                match tree.ensure_manifest() {
                    // An empty store has nothing to lose, and its first flush tries again.
                    Err(error) if error.is_disk_full() => {}
                    outcome => outcome?,
                }
                self.shared.trees.lock().entry(id).or_insert(Arc::new(tree)).clone()
            }
        };
        let (session, version) = tree.start_session();
        let state = State::new(session, version, self.event_loop.clone(), &self.node);
        Ok(Box::new(Handle::new(id, state, self.node.clone())))
    }

    fn reader(&mut self, id: StoreId) -> Box<dyn StoreReader> {
        Box::new(Reader::new(id, self.node.clone(), self.event_loop.clone()))
    }

    fn fetches(&self) -> Fetches {
        self.event_loop.fetches.get()
    }

    fn builder(&mut self, id: StoreId) -> Box<dyn Builder> {
        Box::new(LsmBuilder::new(self.node.directory.clone(), id))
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
        if let Some(tree) = self.tree(id) {
            self.node.background.janitor.discard(tree.destroy()?);
            self.shared.trees.lock().remove(&id);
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
        self.node.keep_budget();
        let has_work_changed = &self.event_loop.has_work_changed;
        if (has_work_changed.load(Relaxed) && has_work_changed.swap(false, Relaxed))
            || self.shared.space.is_review_due(&self.node)
        {
            self.shared.space.review(&self.own_stores(), self.is_quiet(), &self.node);
            // They may wait for the backlog to end.
            self.node.background.wake_others(&self.event_loop);
        }
        self.node.poll_throttle();
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn is_backlogged(&self) -> bool {
        self.pressure.is_backlogged()
    }
}

/// What holds the writers of a node back.
#[derive(Clone)]
pub struct Pressure {
    node: Arc<Node>,
    space: Arc<SpaceWatch>,
}

impl Pressure {
    /// Whether writes should be refused, because flushes or merges lack room or soon would. They go on as they can.
    pub fn is_disk_full(&self) -> bool {
        self.space.is_disk_full()
    }

    /// When to poll again, if [`Self::is_backlogged`] holds only to slow writers down.
    pub fn paused_until(&self) -> Option<Instant> {
        self.node.paused_until().filter(|_| !self.is_disk_full())
    }

    /// See [`Stores::is_backlogged`].
    pub fn is_backlogged(&self) -> bool {
        let slack_bytes = if self.is_disk_full() { self.node.budget.full_disk_slack_bytes } else { 0 };
        self.paused_until().is_some()
            || self.node.unflushed_bytes() >= self.node.budget.backlog_bytes + slack_bytes
    }
}
