//! Stores as ordered maps. A crash takes each back to the entry at which it was last flushed.

use std::any::Any;
use std::cell::RefCell;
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
    Builder, Direction, Effect, Inspection, ReadRows, Result, Row, Snapshot, StorageError, Store, StoreId,
    Stores, Visitor,
};

use super::{Damage, OWNERSHIP_ROW, Ownership};

/// A store flushes unasked after one in this many entries, as when its memory is full.
const ENTRIES_PER_OWN_FLUSH: u32 = 200;

pub(crate) type Rows = BTreeMap<Bytes, Bytes>;

/// Rows as of the end of the entry `index`.
#[derive(Clone, Default)]
struct Image {
    rows: Rows,
    index: u64,
}

/// All the stores of a machine.
#[derive(Clone)]
pub(crate) struct Shelf(Rc<RefCell<Contents>>);

struct Contents {
    flushed: BTreeMap<StoreId, Image>,
    /// Flushes end in order, each no sooner than its time.
    flushing: VecDeque<(u64, StoreId, Image)>,
    open: BTreeSet<StoreId>,
    /// It lasts until the store is replaced.
    damaged: BTreeMap<StoreId, Damage>,
    flush_us: RangeInclusive<u64>,
    now_us: u64,
    rng: Rng,
    backlogged: bool,
    /// Shared with builders, which must be `Send`.
    full: Arc<AtomicBool>,
    /// Whether a snapshot fits only where the store has no rows.
    tight: bool,
    installs: u64,
    /// The stores that were destroyed and not installed since, and whether one of those was opened again.
    destroyed: BTreeSet<StoreId>,
    has_reopened_destroyed: bool,
    rows_read: u64,
    /// What applying entries has added to the rows, less what it has removed.
    grown_bytes: i64,
    /// For checks: what each store held when it was last closed, and the moves that any has seen arrive.
    last_rows: BTreeMap<StoreId, Rows>,
    imports: Vec<(u64, Arcs)>,
}

impl Shelf {
    pub fn new(flush_us: RangeInclusive<u64>, rng: Rng) -> Self {
        Self(Rc::new(RefCell::new(Contents {
            flushed: BTreeMap::new(),
            flushing: VecDeque::new(),
            open: BTreeSet::new(),
            damaged: BTreeMap::new(),
            flush_us,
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
        })))
    }

    pub fn set_time(&self, now_us: u64) {
        self.0.borrow_mut().now_us = now_us;
    }

    pub fn set_backlogged(&self, backlogged: bool) {
        self.0.borrow_mut().backlogged = backlogged;
    }

    pub fn set_full(&self, full: bool) {
        self.0.borrow().full.store(full, Ordering::Relaxed);
    }

    pub fn set_tight(&self, tight: bool) {
        self.0.borrow_mut().tight = tight;
    }

    pub fn is_full(&self) -> bool {
        self.0.borrow().full.load(Ordering::Relaxed)
    }

    /// Some of the flushes under way turn out to have ended.
    pub fn crash(&self) {
        let shelf = &mut *self.0.borrow_mut();
        let ended = shelf.rng.usize(0..=shelf.flushing.len());
        shelf.flushed.extend(shelf.flushing.drain(..).take(ended).map(|(_, id, image)| (id, image)));
    }

    /// `nth` counts round the stores, oldest first. Does nothing if there is none.
    pub fn damage(&self, nth: usize, damage: Damage) {
        let shelf = &mut *self.0.borrow_mut();
        let id = shelf.flushed.keys().nth(nth % shelf.flushed.len().max(1));
        shelf.damaged.extend(id.map(|&id| (id, damage)));
    }

    pub fn is_damaged(&self) -> bool {
        !self.0.borrow().damaged.is_empty()
    }

    /// Whether a node has deleted a replica's rows to make room, and was restarted before it had new ones.
    pub fn has_reopened_destroyed(&self) -> bool {
        self.0.borrow().has_reopened_destroyed
    }

    pub fn store_count(&self) -> usize {
        self.0.borrow().flushed.len()
    }

    pub fn rows_read(&self) -> u64 {
        self.0.borrow().rows_read
    }

    pub fn grown_bytes(&self) -> i64 {
        self.0.borrow().grown_bytes
    }

    pub fn installs(&self) -> u64 {
        self.0.borrow().installs
    }

    pub fn last_rows(&self) -> BTreeMap<StoreId, Rows> {
        self.0.borrow().last_rows.clone()
    }

    pub fn imports(&self) -> Vec<(u64, Arcs)> {
        self.0.borrow().imports.clone()
    }
}

impl Stores for Shelf {
    fn list(&self) -> Result<Vec<StoreId>> {
        Ok(self.0.borrow().flushed.keys().copied().collect())
    }

    fn open(&mut self, id: StoreId) -> Result<Box<dyn Store>> {
        let shelf = &mut *self.0.borrow_mut();
        if shelf.damaged.get(&id) == Some(&Damage::Manifest) {
            return Err(Damage::Manifest.error(id));
        }
        shelf.has_reopened_destroyed |= shelf.destroyed.contains(&id);
        assert!(shelf.open.insert(id), "store {id} was opened twice");
        let image = shelf.flushed.entry(id).or_default().clone();
        Ok(Box::new(OpenStore { id, image, within_entry: false, shelf: self.clone() }))
    }

    fn builder(&mut self, id: StoreId) -> Box<dyn Builder> {
        let shelf = self.0.borrow();
        let is_in_the_way = shelf.tight && shelf.flushed.get(&id).is_some_and(|image| image.index > 0);
        let disk_full = if is_in_the_way { Arc::new(true.into()) } else { shelf.full.clone() };
        Box::new(Aside { image: Image::default(), disk_full })
    }

    fn install(&mut self, id: StoreId, builder: Box<dyn Builder>) -> Result<Box<dyn Store>> {
        let built = (builder as Box<dyn Any>).downcast::<Aside>().expect("a builder of this shelf");
        assert!(built.image.index > 0, "store {id} was installed unfinished");
        self.destroy(id)?;
        self.0.borrow_mut().flushed.insert(id, built.image);
        self.0.borrow_mut().installs += 1;
        self.0.borrow_mut().destroyed.remove(&id);
        self.open(id)
    }

    fn destroy(&mut self, id: StoreId) -> Result<()> {
        let shelf = &mut *self.0.borrow_mut();
        assert!(!shelf.open.contains(&id), "store {id} was destroyed while open");
        shelf.flushing.retain(|(_, store, _)| *store != id);
        shelf.flushed.remove(&id);
        shelf.damaged.remove(&id);
        shelf.destroyed.insert(id);
        shelf.last_rows.remove(&id);
        Ok(())
    }

    fn poll(&mut self) -> Result<()> {
        let has_room = !self.is_full();
        let Contents { flushing, flushed, damaged, now_us, .. } = &mut *self.0.borrow_mut();
        while let Some((_, id, image)) = flushing.pop_front_if(|(due_us, ..)| has_room && due_us <= now_us) {
            if damaged.get(&id) == Some(&Damage::HiddenRows) {
                return Err(Damage::HiddenRows.error(id));
            }
            flushed.insert(id, image);
        }
        Ok(())
    }

    fn is_backlogged(&self) -> bool {
        self.0.borrow().backlogged
    }
}

struct OpenStore {
    id: StoreId,
    image: Image,
    within_entry: bool,
    shelf: Shelf,
}

impl OpenStore {
    fn damage(&self) -> Option<(StoreId, Damage)> {
        Some((self.id, *self.shelf.0.borrow().damaged.get(&self.id)?))
    }
}

impl Store for OpenStore {
    fn recently_written(&self, key: &[u8]) -> Option<Bytes> {
        self.image.rows.get(key).cloned()
    }

    fn apply(&mut self, effect: Effect) {
        self.within_entry = true;
        if let Effect::Put { key: OWNERSHIP_ROW, value } = effect {
            self.shelf.0.borrow_mut().imports.extend(Ownership::parse(value).import);
        }
        let (rows, own) = (&mut self.image.rows, Bytes::copy_from_slice);
        let size = |key: &[u8], value: &[u8]| (key.len() + value.len()) as i64;
        self.shelf.0.borrow_mut().grown_bytes += match effect {
            Effect::Put { key, value } => {
                size(key, value) - rows.insert(own(key), own(value)).map_or(0, |old| size(key, &old))
            }
            Effect::Delete { key } => -rows.remove(key).map_or(0, |old| size(key, &old)),
            Effect::DeleteRange(range) => {
                let removed = rows.extract_if(own(range.start)..own(range.end), |_, _| true);
                -removed.map(|(key, old)| size(&key, &old)).sum::<i64>()
            }
        };
    }

    fn end_entry(&mut self, index: u64) {
        // Forced voters amend the last entry.
        assert!([index, index - 1].contains(&self.image.index), "entries are applied one by one");
        (self.image.index, self.within_entry) = (index, false);
        if self.shelf.0.borrow_mut().rng.u32(..ENTRIES_PER_OWN_FLUSH) == 0 {
            self.request_flush();
        }
    }

    fn flushed_index(&self) -> u64 {
        self.shelf.0.borrow().flushed[&self.id].index
    }

    fn request_flush(&mut self) {
        assert!(!self.within_entry, "a flush within an entry");
        let shelf = &mut *self.shelf.0.borrow_mut();
        let due_us = shelf.now_us + shelf.rng.u64(shelf.flush_us.clone());
        shelf.flushing.push_back((due_us, self.id, self.image.clone()));
    }

    fn snapshot(&mut self) -> Snapshot {
        assert!(!self.within_entry, "a snapshot within an entry");
        Box::new(Frozen { image: self.image.clone(), damage: self.damage() })
    }

    fn inspections(&self) -> Vec<Inspection> {
        let damage = self.damage();
        vec![Box::new(move || damage.map_or(Ok(0), |(id, damage)| Err(damage.error(id))))]
    }
}

impl Drop for OpenStore {
    fn drop(&mut self) {
        let shelf = &mut *self.shelf.0.borrow_mut();
        shelf.open.remove(&self.id);
        shelf.last_rows.insert(self.id, std::mem::take(&mut self.image.rows));
    }
}

impl ReadRows for OpenStore {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        self.shelf.0.borrow_mut().rows_read += 1;
        self.image.get(key, self.damage())
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        let counted = &mut |key: &[u8], value: &[u8]| {
            self.shelf.0.borrow_mut().rows_read += 1;
            visit(key, value)
        };
        self.image.scan(range, direction, counted, self.damage())
    }
}

struct Frozen {
    image: Image,
    damage: Option<(StoreId, Damage)>,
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
    fn get(&self, key: &[u8], damage: Option<(StoreId, Damage)>) -> Result<Option<Bytes>> {
        check(key, damage).map(|()| self.rows.get(key).cloned())
    }

    fn scan(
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
