//! Opens the log and the stores as a node does, and holds what they show against the model.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use storage::{Direction, LsmStores, Store, StoreId, Stores};
use wal::{LogWriter, Position};

use super::model::{self, Batch, Entry, KEYS, Promises};

/// So little that a few entries fill a memtable, and a merge writes many tables.
const MEMORY_BYTES: usize = 256 << 10;
const OPEN_TABLES: usize = 64;
/// Scans see every row. Lookups also try the filters, with every so many keys.
const LOOKUP_STEP: usize = 7;

pub type OpenStores = BTreeMap<StoreId, Box<dyn Store>>;
pub type Batches = VecDeque<(Position, Batch)>;

/// Each store must open exactly at the end of an entry, and no earlier than it has promised.
pub fn open_stores(dir: &Path, seed: u64, promises: &Promises) -> Result<(LsmStores, OpenStores)> {
    let thread = std::thread::current();
    let mut engine =
        LsmStores::open(&dir.join("stores"), MEMORY_BYTES, OPEN_TABLES, Arc::new(move || thread.unpark()))?;
    for id in engine.list()? {
        ensure!(
            promises.stores.contains_key(&id) || promises.doomed == Some(id),
            "destroyed store {id} is back"
        );
        // Also a doomed store must be whole or gone.
        Stores::open(&mut engine, id)?;
    }
    let mut stores = OpenStores::new();
    for (&id, progress) in &promises.stores {
        let mut store = Stores::open(&mut engine, id)?;
        let (index, promised) = (store.flushed_index(), progress.flushed_index);
        ensure!(index >= promised, "store {id} opens at entry {index}, but had flushed {promised}");
        store.inspections().into_iter().try_for_each(|inspect| inspect().map(drop))?;
        compare(&mut *store, seed, id, index)?;
        stores.insert(id, store);
    }
    Ok((engine, stores))
}

/// It must hold every batch that was acknowledged and not released, and at most one more.
pub fn open_log(dir: &Path, promises: &Promises) -> Result<(LogWriter, Batches)> {
    let mut replayed = Vec::new();
    let (log, _) = wal::open(&dir.join("log"), &mut |position, bytes| {
        replayed.push((position, bytes));
        Ok(())
    })?;
    let mut batches = Batches::new();
    for (position, bytes) in replayed {
        let (batch, padding): (Batch, _) = postcard::take_from_bytes(&bytes)?;
        ensure!(padding == batch.padding(), "batch {} has changed", batch.number);
        batches.push_back((position, batch));
    }
    let numbers: Vec<_> = batches.iter().map(|(_, batch)| batch.number).collect();
    let (first, last) = (promises.first_batch.max(1), promises.last_batch);
    let is_whole = numbers.is_sorted_by(|earlier, later| earlier + 1 == *later)
        && numbers.first().is_none_or(|&found| found <= first)
        && (last..=last + 1).contains(numbers.last().unwrap_or(&0));
    ensure!(is_whole, "the log has batches {numbers:?}, but had promised {first} to {last}");
    Ok((log, batches))
}

/// Brings the stores up to the end of the log. All that they and the log then hold is promised.
pub fn replay(batches: &Batches, stores: &mut OpenStores, seed: u64, promises: &mut Promises) -> Result<()> {
    for (&id, store) in stores {
        let mut index = store.flushed_index();
        for entry in batches.iter().flat_map(|(_, batch)| &batch.entries) {
            if entry.store == id && entry.index > index {
                index += 1;
                ensure!(*entry == Entry::of(seed, id, index), "the log lacks entry {index} of store {id}");
                entry.apply(&mut **store);
            }
        }
        let progress = promises.stores.entry(id).or_default();
        ensure!(
            index >= progress.logged_index,
            "store {id} ends at entry {index}, before {}",
            progress.logged_index
        );
        progress.logged_index = index;
        compare(&mut **store, seed, id, index).context("after the replay")?;
    }
    promises.last_batch = batches.back().map_or(0, |(_, batch)| batch.number);
    Ok(())
}

pub fn compare(store: &mut dyn Store, seed: u64, id: StoreId, index: u64) -> Result<()> {
    let (expected, mut found) = (model::rows(seed, id, index), Vec::new());
    store.scan(&[]..&[0xff], Direction::Forward, &mut |key, value| {
        found.push((key.to_vec(), value.to_vec()));
        true
    })?;
    let (count, is_same) = (found.len(), found.iter().map(|(key, value)| (key, value)).eq(&expected));
    ensure!(
        is_same,
        "store {id} at entry {index} differs: it has {count} rows, the model {}",
        expected.len()
    );
    for key in (index as usize % LOOKUP_STEP..KEYS).step_by(LOOKUP_STEP).map(model::key) {
        let is_same = store.get(&key)?.as_deref() == expected.get(&key).map(Vec::as_slice);
        ensure!(is_same, "store {id} at entry {index} differs in {}", key.escape_ascii());
    }
    Ok(())
}
