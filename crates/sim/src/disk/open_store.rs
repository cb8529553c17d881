//! An open store, as its owner and the readers of other workers see it.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use storage::{
    Direction, Effect, Fetches, Hold, Inspection, ReadRows, Result, Snapshot, StorageError, Store, StoreId,
    StoreReader, Visitor,
};

use super::stores::{Frozen, Image, Shelf};
use super::{Damage, OWNERSHIP_ROW, Ownership};

/// A store flushes unasked after one in this many entries, as when its memory is full.
const ENTRIES_PER_OWN_FLUSH: u32 = 200;
/// One in this many readers finds another worker's store in the middle of an entry.
const READERS_PER_BUSY: u32 = 20;
/// A scan passes this many rows for each block that may be cold.
const ROWS_PER_BLOCK: u64 = 8;

/// One worker's way to the rows.
pub(super) struct Access {
    pub id: StoreId,
    pub image: Rc<RefCell<Image>>,
    pub shelf: Shelf,
}

impl Access {
    fn damage(&self) -> Option<(StoreId, Damage)> {
        Some((self.id, *self.shelf.contents().damaged.get(&self.id)?))
    }

    fn reach(&self, key: &[u8], may_wait: bool) -> Result<()> {
        let cache = &mut self.shelf.contents().cache;
        if may_wait {
            cache.wait_for(self.id, key);
        }
        cache.fetch(self.shelf.worker, self.id, key).then_some(()).ok_or(StorageError::WouldBlock)
    }

    fn get(&self, key: &[u8], may_wait: bool) -> Result<Option<Bytes>> {
        self.reach(key, may_wait)?;
        self.shelf.contents().rows_read += 1;
        self.image.borrow().get(key, self.damage())
    }

    fn prefetch(&self, keys: &[&[u8]]) {
        keys.iter().for_each(|key| drop(self.reach(key, false)));
    }

    fn scan(
        &self,
        range: Range<&[u8]>,
        direction: Direction,
        visit: &mut Visitor,
        may_wait: bool,
    ) -> Result<()> {
        let mut reached =
            self.reach(if direction == Direction::Forward { range.start } else { range.end }, may_wait);
        let has_cold_rows = self.shelf.contents().cache.has_cold_rows();
        let counted = &mut |key: &[u8], value: &[u8]| {
            if reached.is_ok()
                && has_cold_rows
                && xxhash_rust::xxh3::xxh3_64(key).is_multiple_of(ROWS_PER_BLOCK)
            {
                reached = self.reach(key, may_wait);
            }
            self.shelf.contents().rows_read += 1;
            reached.is_ok() && visit(key, value)
        };
        self.image.borrow().scan(range, direction, counted, self.damage()).and(reached)
    }
}

/// Implements [`ReadRows`] for a type with a method `access`.
macro_rules! read_rows {
    ($rows:ty) => {
        impl ReadRows for $rows {
            fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
                self.access().get(key, true)
            }

            fn try_get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
                self.access().get(key, false)
            }

            fn prefetch(&self, keys: &[&[u8]]) {
                self.access().prefetch(keys);
            }

            fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
                self.access().scan(range, direction, visit, true)
            }

            fn try_scan(
                &mut self,
                range: Range<&[u8]>,
                direction: Direction,
                visit: &mut Visitor,
            ) -> Result<()> {
                self.access().scan(range, direction, visit, false)
            }
        }
    };
}

read_rows!(OpenStore);
read_rows!(Reader);

pub(super) struct OpenStore(pub Access);

impl OpenStore {
    fn access(&self) -> &Access {
        &self.0
    }
}

impl Store for OpenStore {
    fn recently_written(&self, key: &[u8]) -> Option<Bytes> {
        self.0.image.borrow().rows.get(key).cloned()
    }

    fn apply(&mut self, effect: Effect) {
        let (image, shelf) = (&mut *self.0.image.borrow_mut(), &mut *self.0.shelf.contents());
        assert_eq!(shelf.held_stores, 0, "a worker writes while a reader holds a store");
        image.within_entry = true;
        if let Effect::Put { key: OWNERSHIP_ROW, value } = effect {
            shelf.imports.extend(Ownership::parse(value).import);
        }
        if let Effect::Put { key, .. } | Effect::Delete { key } = effect {
            shelf.cache.write(self.0.id, key);
        }
        let (rows, own) = (&mut image.rows, Bytes::copy_from_slice);
        let size = |key: &[u8], value: &[u8]| (key.len() + value.len()) as i64;
        shelf.grown_bytes += match effect {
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
        let mut image = self.0.image.borrow_mut();
        // Forced voters amend the last entry.
        assert!([index, index - 1].contains(&image.index), "entries are applied one by one");
        (image.index, image.within_entry) = (index, false);
        drop(image);
        if self.0.shelf.contents().rng.u32(..ENTRIES_PER_OWN_FLUSH) == 0 {
            self.request_flush();
        }
    }

    fn flushed_index(&self) -> u64 {
        self.0.shelf.contents().flushed[&self.0.id].index
    }

    fn request_flush(&mut self) {
        let (image, shelf) = (self.0.image.borrow(), &mut *self.0.shelf.contents());
        assert!(!image.within_entry, "a flush within an entry");
        let due_us = shelf.now_us + shelf.rng.u64(shelf.flush_us.clone());
        shelf.flushing.push_back((due_us, self.0.id, image.clone()));
    }

    fn snapshot(&mut self) -> Snapshot {
        assert!(!self.0.image.borrow().within_entry, "a snapshot within an entry");
        Box::new(Frozen { image: self.0.image.borrow().clone(), damage: self.0.damage() })
    }

    fn inspections(&self) -> Vec<Inspection> {
        let damage = self.0.damage();
        vec![Box::new(move || damage.map_or(Ok(0), |(id, damage)| Err(damage.error(id))))]
    }

    fn fetches(&self) -> Fetches {
        self.0.shelf.contents().cache.fetches(self.0.shelf.worker)
    }

    fn is_cold(&self) -> bool {
        self.0.shelf.contents().cache.has_cold_rows()
    }
}

impl Drop for OpenStore {
    fn drop(&mut self) {
        let shelf = &mut *self.0.shelf.contents();
        shelf.open.remove(&self.0.id);
        shelf.last_rows.insert(self.0.id, std::mem::take(&mut self.0.image.borrow_mut().rows));
    }
}

pub(super) struct Reader {
    pub id: StoreId,
    pub shelf: Shelf,
    pub held: Option<Access>,
}

impl Reader {
    fn access(&self) -> &Access {
        self.held.as_ref().expect("a store is read only while it is held")
    }
}

impl StoreReader for Reader {
    fn hold(&mut self) -> Hold {
        let shelf = &mut *self.shelf.contents();
        let Some((owner, image)) = shelf.open.get(&self.id).cloned() else { return Hold::Closed };
        let (index, within_entry) = (image.borrow().index, image.borrow().within_entry);
        if within_entry || (owner != self.shelf.worker && shelf.rng.u32(..READERS_PER_BUSY) == 0) {
            return Hold::Busy;
        }
        shelf.held_stores += 1;
        self.held = Some(Access { id: self.id, image, shelf: self.shelf.clone() });
        Hold::At(index)
    }

    fn release(&mut self) {
        self.shelf.contents().held_stores -= usize::from(self.held.take().is_some());
    }
}
