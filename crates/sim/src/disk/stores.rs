//! Stores as ordered maps. A crash takes each back to the entry at which it was last flushed.

use std::any::Any;
use std::cell::{RefCell, RefMut};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::ErrorKind;
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use fastrand::Rng;
use ring::Arcs;
use storage::{
    Builder, Direction, Fetches, ReadRows, Result, Row, StorageError, Store, StoreId, StoreReader, Stores,
    Visitor,
};

use super::Damage;
use super::cache::Cache;
use super::open_store::{Access, OpenStore, Reader};
use crate::Tuning;

pub(crate) type Rows = BTreeMap<Bytes, Bytes>;

/// Rows as of the end of the entry `index`.
#[derive(Clone, Default)]
pub(super) struct Image {
    pub rows: Rows,
    pub index: u64,
    pub within_entry: bool,
}

/// All the stores of a machine, as one of its workers uses them.
#[derive(Clone)]
pub(crate) struct Shelf {
    contents: Rc<RefCell<Contents>>,
    pub(super) worker: usize,
}

pub(super) struct Contents {
    pub cache: Cache,
    pub flushed: BTreeMap<StoreId, Image>,
    /// Flushes end in order, each no sooner than its time.
    pub flushing: VecDeque<(u64, StoreId, Image)>,
    /// Each with its owner.
    pub open: BTreeMap<StoreId, (usize, Rc<RefCell<Image>>)>,
    pub held_stores: usize,
    /// The stores in which a flush has met damage, of which their owners have yet to hear.
    failed_flushes: Vec<StoreId>,
    /// It lasts until the store is replaced.
    pub damaged: BTreeMap<StoreId, Damage>,
    pub flush_us: RangeInclusive<u64>,
    pub now_us: u64,
    pub rng: Rng,
    backlogged: bool,
    /// Shared with builders, which must be `Send`.
    full: Arc<AtomicBool>,
    /// Whether a snapshot fits only where the store has no rows.
    tight: bool,
    installs: u64,
    /// The stores that were destroyed and not installed since, and whether one of those was opened again.
    destroyed: BTreeSet<StoreId>,
    has_reopened_destroyed: bool,
    pub rows_read: u64,
    /// What applying entries has added to the rows, less what it has removed.
    pub grown_bytes: i64,
    /// For checks: what each store held when it was last closed, and the moves that any has seen arrive.
    pub last_rows: BTreeMap<StoreId, Rows>,
    pub imports: Vec<(u64, Arcs)>,
}

impl Shelf {
    pub fn new(tuning: &Tuning, mut rng: Rng) -> Self {
        let contents = Contents {
            cache: Cache::new(tuning.cold_percent, tuning.fetch_us.clone(), rng.fork()),
            flushed: BTreeMap::new(),
            flushing: VecDeque::new(),
            open: BTreeMap::new(),
            held_stores: 0,
            failed_flushes: Vec::new(),
            damaged: BTreeMap::new(),
            flush_us: tuning.job_us.clone(),
            now_us: 0,
            rng,
            backlogged: false,
            full: Arc::default(),
            tight: false,
            installs: 0,
            destroyed: BTreeSet::new(),
            has_reopened_destroyed: false,
            rows_read: 0,
            grown_bytes: 0,
            last_rows: BTreeMap::new(),
            imports: Vec::new(),
        };
        Self { contents: Rc::new(RefCell::new(contents)), worker: 0 }
    }

    pub fn for_worker(&self, worker: usize) -> Self {
        Self { worker, ..self.clone() }
    }

    pub(super) fn contents(&self) -> RefMut<'_, Contents> {
        self.contents.borrow_mut()
    }

    /// When the worker must be woken, because a fetch of its ends.
    pub fn next_fetch_us(&self, worker: usize) -> Option<u64> {
        self.contents().cache.next_fetch_us(worker)
    }

    /// How often a worker has met what is only on disk: how often it waited, and how often it did not.
    pub fn cold_reads(&self) -> (u64, u64) {
        let cache = &self.contents().cache;
        (cache.waits, cache.misses)
    }

    pub fn evict(&self) {
        self.contents().cache.evict();
    }

    pub fn set_time(&self, now_us: u64) {
        self.contents().now_us = now_us;
        self.contents().cache.set_time(now_us);
    }

    pub fn set_backlogged(&self, backlogged: bool) {
        self.contents().backlogged = backlogged;
    }

    pub fn set_full(&self, full: bool) {
        self.contents().full.store(full, Ordering::Relaxed);
    }

    pub fn set_tight(&self, tight: bool) {
        self.contents().tight = tight;
    }

    pub fn is_full(&self) -> bool {
        self.contents().full.load(Ordering::Relaxed)
    }

    /// Some of the flushes under way turn out to have ended.
    pub fn crash(&self) {
        let shelf = &mut *self.contents();
        shelf.cache.crash();
        shelf.failed_flushes.clear();
        let ended = shelf.rng.usize(0..=shelf.flushing.len());
        shelf.flushed.extend(shelf.flushing.drain(..).take(ended).map(|(_, id, image)| (id, image)));
    }

    /// `nth` counts round the stores, oldest first. Does nothing if there is none.
    pub fn damage(&self, nth: usize, damage: Damage) {
        let shelf = &mut *self.contents();
        let id = shelf.flushed.keys().nth(nth % shelf.flushed.len().max(1));
        shelf.damaged.extend(id.map(|&id| (id, damage)));
    }

    pub fn is_damaged(&self) -> bool {
        !self.contents().damaged.is_empty()
    }

    /// Whether a node has deleted a replica's rows to make room, and was restarted before it had new ones.
    pub fn has_reopened_destroyed(&self) -> bool {
        self.contents().has_reopened_destroyed
    }

    pub fn store_count(&self) -> usize {
        self.contents().flushed.len()
    }

    pub fn rows_read(&self) -> u64 {
        self.contents().rows_read
    }

    pub fn grown_bytes(&self) -> i64 {
        self.contents().grown_bytes
    }

    pub fn installs(&self) -> u64 {
        self.contents().installs
    }

    pub fn last_rows(&self) -> BTreeMap<StoreId, Rows> {
        self.contents().last_rows.clone()
    }

    pub fn imports(&self) -> Vec<(u64, Arcs)> {
        self.contents().imports.clone()
    }
}

impl Stores for Shelf {
    fn list(&self) -> Result<Vec<StoreId>> {
        Ok(self.contents().flushed.keys().copied().collect())
    }

    fn open(&mut self, id: StoreId) -> Result<Box<dyn Store>> {
        let shelf = &mut *self.contents();
        if shelf.damaged.get(&id) == Some(&Damage::Manifest) {
            return Err(Damage::Manifest.error(id));
        }
        shelf.has_reopened_destroyed |= shelf.destroyed.contains(&id);
        let image = Rc::new(RefCell::new(shelf.flushed.entry(id).or_default().clone()));
        assert!(shelf.open.insert(id, (self.worker, image.clone())).is_none(), "store {id} was opened twice");
        Ok(Box::new(OpenStore(Access { id, image, shelf: self.clone() })))
    }

    fn reader(&mut self, id: StoreId) -> Box<dyn StoreReader> {
        Box::new(Reader { id, shelf: self.clone(), held: None })
    }

    fn fetches(&self) -> Fetches {
        self.contents().cache.fetches(self.worker)
    }

    fn builder(&mut self, id: StoreId) -> Box<dyn Builder> {
        let shelf = self.contents();
        let is_in_the_way = shelf.tight && shelf.flushed.get(&id).is_some_and(|image| image.index > 0);
        let disk_full = if is_in_the_way { Arc::new(true.into()) } else { shelf.full.clone() };
        Box::new(Aside { image: Image::default(), disk_full })
    }

    fn install(&mut self, id: StoreId, builder: Box<dyn Builder>) -> Result<Box<dyn Store>> {
        let built = (builder as Box<dyn Any>).downcast::<Aside>().expect("a builder of this shelf");
        assert!(built.image.index > 0, "store {id} was installed unfinished");
        self.destroy(id)?;
        self.contents().flushed.insert(id, built.image);
        self.contents().installs += 1;
        self.contents().destroyed.remove(&id);
        self.open(id)
    }

    fn destroy(&mut self, id: StoreId) -> Result<()> {
        let shelf = &mut *self.contents();
        assert!(!shelf.open.contains_key(&id), "store {id} was destroyed while open");
        shelf.flushing.retain(|(_, store, _)| *store != id);
        shelf.flushed.remove(&id);
        shelf.damaged.remove(&id);
        shelf.failed_flushes.retain(|store| *store != id);
        shelf.destroyed.insert(id);
        shelf.last_rows.remove(&id);
        Ok(())
    }

    fn poll(&mut self) -> Result<()> {
        let has_room = !self.is_full();
        let Contents { flushing, flushed, damaged, now_us, cache, open, failed_flushes, .. } =
            &mut *self.contents();
        while let Some((_, id, image)) = flushing.pop_front_if(|(due_us, ..)| has_room && due_us <= now_us) {
            if damaged.get(&id) == Some(&Damage::HiddenRows) {
                failed_flushes.push(id);
            } else {
                flushed.insert(id, image);
                cache.evict();
            }
        }
        let is_own = |id: &mut StoreId| open.get(id).is_none_or(|(owner, _)| *owner == self.worker);
        failed_flushes.extract_if(.., is_own).next().map_or(Ok(()), |id| Err(Damage::HiddenRows.error(id)))
    }

    fn is_backlogged(&self) -> bool {
        self.contents().backlogged
    }
}

pub(super) struct Frozen {
    pub image: Image,
    pub damage: Option<(StoreId, Damage)>,
}

impl ReadRows for Frozen {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        self.image.get(key, self.damage)
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.image.scan(range, direction, visit, self.damage)
    }
}

impl Image {
    pub fn get(&self, key: &[u8], damage: Option<(StoreId, Damage)>) -> Result<Option<Bytes>> {
        check(key, damage).map(|()| self.rows.get(key).cloned())
    }

    pub fn scan(
        &self,
        range: Range<&[u8]>,
        direction: Direction,
        visit: &mut Visitor,
        damage: Option<(StoreId, Damage)>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        storage::scan_map(&self.rows, range, direction, &mut |key, value| {
            outcome = check(key, damage);
            outcome.is_ok() && visit(key, value)
        });
        outcome
    }
}

fn check(key: &[u8], damage: Option<(StoreId, Damage)>) -> Result<()> {
    damage.filter(|(_, damage)| damage.spoils(key)).map_or(Ok(()), |(id, damage)| Err(damage.error(id)))
}

struct Aside {
    image: Image,
    disk_full: Arc<AtomicBool>,
}

impl Builder for Aside {
    fn add(&mut self, rows: Vec<Row>) -> Result<()> {
        if self.disk_full.load(Ordering::Relaxed) {
            let cause = Arc::new(ErrorKind::StorageFull.into());
            return Err(StorageError::Io { action: "write", path: "snapshot".into(), cause });
        }
        for Row { key, value } in rows {
            assert!(self.image.rows.last_key_value().is_none_or(|(last, _)| *last < key), "keys must rise");
            self.image.rows.insert(key, value);
        }
        Ok(())
    }

    fn finish(&mut self, index: u64) -> Result<()> {
        self.image.index = index;
        Ok(())
    }
}
