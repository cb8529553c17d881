//! A log and stores in memory. Only what is in a [`Disk`] survives a restart.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use storage::{
    Builder, Direction, Effect, Fetches, Inspection, ReadRows, Result, Row, Snapshot, Store, StoreId,
    StoreReader, Stores, Visitor, scan_map,
};
use wal::{Position, ReadLog};

use crate::Recovery;

#[derive(Clone, Default)]
pub struct Disk(Rc<RefCell<Contents>>);

#[derive(Default)]
struct Contents {
    batches: BTreeMap<Position, Bytes>,
    next: Position,
    flushed: BTreeMap<StoreId, Rows>,
}

impl Disk {
    pub fn append(&self, batch: Bytes) -> Position {
        let contents = &mut *self.0.borrow_mut();
        contents.next.offset += 1;
        contents.batches.insert(contents.next, batch);
        contents.next
    }

    /// As if other groups had filled them.
    pub fn skip_segments(&self, segments: u32) {
        self.0.borrow_mut().next.segment += segments;
    }

    pub fn release_before(&self, segment: u32) {
        self.0.borrow_mut().batches.retain(|position, _| position.segment >= segment);
    }

    pub fn lose_last_batch(&self) {
        self.0.borrow_mut().batches.pop_last();
    }

    pub fn replay(&self) -> Recovery {
        let mut recovery = Recovery::default();
        self.0.borrow().batches.iter().for_each(|(position, batch)| recovery.replay(*position, batch));
        recovery
    }
}

impl ReadLog for Disk {
    fn read(&mut self, position: Position) -> Result<Bytes> {
        Ok(self.0.borrow().batches[&position].clone())
    }
}

impl Stores for Disk {
    fn list(&self) -> Result<Vec<StoreId>> {
        Ok(self.0.borrow().flushed.keys().copied().collect())
    }

    fn open(&mut self, id: StoreId) -> Result<Box<dyn Store>> {
        let rows = self.0.borrow_mut().flushed.entry(id).or_default().clone();
        Ok(Box::new(OpenStore { id, rows, disk: self.clone() }))
    }

    fn reader(&mut self, _: StoreId) -> Box<dyn StoreReader> {
        unreachable!("replication makes no local reads")
    }

    fn fetches(&self) -> Fetches {
        Fetches::default()
    }

    fn builder(&mut self, _: StoreId) -> Box<dyn Builder> {
        Box::new(Rows::default())
    }

    fn install(&mut self, id: StoreId, builder: Box<dyn Builder>) -> Result<Box<dyn Store>> {
        self.0.borrow_mut().flushed.insert(id, *(builder as Box<dyn Any>).downcast().unwrap());
        self.open(id)
    }

    fn destroy(&mut self, id: StoreId) -> Result<()> {
        self.0.borrow_mut().flushed.remove(&id);
        Ok(())
    }

    fn poll(&mut self) -> Result<()> {
        Ok(())
    }

    fn is_backlogged(&self) -> bool {
        false
    }
}

/// As of the end of the entry `index`.
#[derive(Clone, Default)]
struct Rows {
    map: BTreeMap<Bytes, Bytes>,
    index: u64,
}

impl ReadRows for Rows {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.map.get(key).cloned())
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        scan_map(&self.map, range, direction, visit);
        Ok(())
    }
}

impl Builder for Rows {
    fn add(&mut self, rows: Vec<Row>) -> Result<()> {
        self.map.extend(rows.into_iter().map(|row| (row.key, row.value)));
        Ok(())
    }

    fn finish(&mut self, index: u64) -> Result<()> {
        self.index = index;
        Ok(())
    }
}

/// Flushes only when asked, and then at once.
struct OpenStore {
    id: StoreId,
    rows: Rows,
    disk: Disk,
}

impl ReadRows for OpenStore {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        self.rows.get(key)
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.rows.scan(range, direction, visit)
    }
}

impl Store for OpenStore {
    fn recently_written(&self, key: &[u8]) -> Option<Bytes> {
        self.rows.map.get(key).cloned()
    }

    fn apply(&mut self, effect: Effect) {
        let (map, own) = (&mut self.rows.map, Bytes::copy_from_slice);
        match effect {
            Effect::Put { key, value } => drop(map.insert(own(key), own(value))),
            Effect::Delete { key } => drop(map.remove(key)),
            Effect::DeleteRange(range) => map.retain(|key, _| !range.contains(&&key[..])),
        }
    }

    fn end_entry(&mut self, index: u64) {
        self.rows.index = index;
    }

    fn flushed_index(&self) -> u64 {
        self.disk.0.borrow().flushed[&self.id].index
    }

    fn request_flush(&mut self) {
        self.disk.0.borrow_mut().flushed.insert(self.id, self.rows.clone());
    }

    fn snapshot(&mut self) -> Snapshot {
        Box::new(self.rows.clone())
    }

    fn inspections(&self) -> Vec<Inspection> {
        Vec::new()
    }

    fn fetches(&self) -> Fetches {
        Fetches::default()
    }

    fn is_cold(&self) -> bool {
        false
    }
}
