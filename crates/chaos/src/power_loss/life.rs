//! One process that uses the engine and the log as a node does, from its recovery until it ends.
//!
//! It is not the process that serves the disk, so it can be killed at any point, with no chance to tidy up.

use std::path::PathBuf;
use std::time::Duration;
use std::{process, thread};

use anyhow::Result;
use bytes::Bytes;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use storage::{LsmStores, Row, StorageError, StoreId, Stores};
use wal::LogWriter;

use super::model::{self, Batch, Entry, Progress, Promises};
use super::recovery::{self, Batches, OpenStores};

/// The exit code after an error that only a fault of the disk excuses.
pub const DISK_FAILED: i32 = 3;

const STORES: usize = 2;
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub dir: PathBuf,
    pub promises: PathBuf,
    pub model_seed: u64,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    CheckStores,
    CheckAll,
    /// Checks all first.
    Work {
        seed: u64,
        steps: usize,
    },
}

pub fn run(plan: &Plan) -> ! {
    exit(live(plan))
}

fn exit(outcome: Result<()>) -> ! {
    let Err(error) = outcome else { process::exit(0) };
    eprintln!("{error:#}");
    // A failed read may pass for damage. If it is more than that, the next life finds it too.
    let is_from_disk = error.downcast_ref::<StorageError>().is_some_and(|error| {
        matches!(error, StorageError::Io { .. }) || error.to_string().contains("Input/output error")
    });
    process::exit(if is_from_disk { DISK_FAILED } else { 1 })
}

fn live(plan: &Plan) -> Result<()> {
    let (mut promises, model_seed) = (Promises::load(&plan.promises)?, plan.model_seed);
    let (engine, mut stores) = recovery::open_stores(&plan.dir, model_seed, &promises)?;
    if matches!(plan.task, Task::CheckStores) {
        exit(Ok(()));
    }
    let (log, batches) = recovery::open_log(&plan.dir, &promises)?;
    recovery::replay(&batches, &mut stores, model_seed, &mut promises)?;
    let Task::Work { seed, steps } = plan.task else { exit(Ok(())) };
    let mut life = Life { plan, rng: Rng::with_seed(seed), promises, stores, engine, log, batches };
    exit(life.work(steps))
}

struct Life<'a> {
    plan: &'a Plan,
    rng: Rng,
    promises: Promises,
    stores: OpenStores,
    engine: LsmStores,
    log: LogWriter,
    /// Those that are not released.
    batches: Batches,
}

impl Life<'_> {
    fn work(&mut self, steps: usize) -> Result<()> {
        self.finish_destroying()?;
        for _ in 0..steps {
            while self.stores.len() < STORES {
                self.create_store()?;
            }
            let id = *self.rng.choice(self.stores.keys()).expect("there are stores");
            match self.rng.u8(..40) {
                // The older store lives on, to grow enough runs for merges.
                0..2 => self.destroy(self.promises.last_store)?,
                2..4 => self.install(id)?,
                4..7 => self.flush(id)?,
                7 => self.log.seal().or_else(ignore_full_disk)?,
                _ => self.append()?,
            }
            self.wait_until(|life| !life.engine.is_backlogged())?;
            self.release()?;
        }
        for (&id, store) in &mut self.stores {
            recovery::compare(
                &mut **store,
                self.plan.model_seed,
                id,
                self.promises.stores[&id].logged_index,
            )?;
        }
        Ok(())
    }

    fn promise(&mut self) -> Result<()> {
        for (&id, store) in &self.stores {
            self.promises.stores.entry(id).or_default().flushed_index = store.flushed_index();
        }
        self.promises.save(&self.plan.promises)
    }

    fn wait_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        self.engine.poll()?;
        while !is_done(self) {
            thread::park_timeout(PAUSE);
            self.engine.poll()?;
        }
        self.promise()
    }

    fn create_store(&mut self) -> Result<()> {
        self.promises.last_store += 1;
        let id = self.promises.last_store;
        self.promises.stores.insert(id, Progress::default());
        self.promise()?;
        self.stores.insert(id, Stores::open(&mut self.engine, id)?);
        Ok(())
    }

    fn append(&mut self) -> Result<()> {
        let mut entries = Vec::new();
        for (&id, progress) in &self.promises.stores {
            let indexes = (progress.logged_index + 1..).take(self.rng.usize(..4));
            entries.extend(indexes.map(|index| Entry::of(self.plan.model_seed, id, index)));
        }
        // Some take more than one frame.
        let padding_bytes = if self.rng.u8(..8) == 0 { self.rng.usize(..6 << 20) } else { 0 };
        let batch = Batch { number: self.promises.last_batch + 1, entries, padding_bytes };
        let pieces = [postcard::to_stdvec(&batch)?, batch.padding()].map(Bytes::from);
        let position = loop {
            match self.log.append(&pieces) {
                Err(error) if error.is_disk_full() => thread::sleep(PAUSE),
                outcome => break outcome?,
            }
        };
        self.promises.last_batch = batch.number;
        for entry in &batch.entries {
            self.promises.stores.entry(entry.store).or_default().logged_index = entry.index;
        }
        self.promise()?;
        for entry in &batch.entries {
            entry.apply(&mut **self.stores.get_mut(&entry.store).expect("it is open"));
        }
        self.batches.push_back((position, batch));
        Ok(())
    }

    fn flush(&mut self, id: StoreId) -> Result<()> {
        self.stores.entry(id).and_modify(|store| store.request_flush());
        self.wait_until(|life| life.stores[&id].flushed_index() == life.promises.stores[&id].logged_index)
    }

    /// Gives up the batches whose entries are all flushed, but for the last.
    fn release(&mut self) -> Result<()> {
        let is_flushed = |entry: &Entry| {
            self.promises
                .stores
                .get(&entry.store)
                .is_none_or(|progress| entry.index <= progress.flushed_index)
        };
        let is_spent =
            |batch: &Batch| batch.number < self.promises.last_batch && batch.entries.iter().all(is_flushed);
        while self.batches.pop_front_if(|(_, batch)| is_spent(batch)).is_some() {}
        let Some(&(position, Batch { number, .. })) = self.batches.front() else { return Ok(()) };
        self.promises.first_batch = number;
        self.promise()?;
        self.log.release_before(position.segment);
        Ok(())
    }

    /// Jumps ahead by a snapshot. Without room for it, the store goes on as after a restart.
    fn install(&mut self, id: StoreId) -> Result<()> {
        let (seed, logged_index) = (self.plan.model_seed, self.promises.stores[&id].logged_index);
        let (index, mut builder) = (logged_index + self.rng.u64(1..20), self.engine.builder(id));
        let rows = model::rows(seed, id, index).into_iter();
        let rows = rows.map(|(key, value)| Row { key: key.into(), value: value.into() }).collect();
        if let Err(error) = builder.add(rows).and_then(|()| builder.finish(index)) {
            return Ok(ignore_full_disk(error)?);
        }
        self.stores.remove(&id);
        let store = match self.engine.install(id, builder) {
            Ok(store) => {
                self.promises.stores.insert(id, Progress { flushed_index: index, logged_index: index });
                self.promises.installs += 1;
                store
            }
            Err(error) => {
                ignore_full_disk(error)?;
                let mut store = Stores::open(&mut self.engine, id)?;
                let missing = store.flushed_index() + 1..=logged_index;
                missing.for_each(|index| Entry::of(seed, id, index).apply(&mut *store));
                store
            }
        };
        self.stores.insert(id, store);
        Ok(())
    }

    fn destroy(&mut self, id: StoreId) -> Result<()> {
        self.stores.remove(&id);
        self.promises.stores.remove(&id);
        self.promises.doomed = Some(id);
        self.finish_destroying()
    }

    fn finish_destroying(&mut self) -> Result<()> {
        self.promise()?;
        if let Some(id) = self.promises.doomed.take() {
            self.engine.destroy(id)?;
            self.promises.destroys += 1;
        }
        self.promise()
    }
}

fn ignore_full_disk(error: StorageError) -> Result<(), StorageError> {
    if error.is_disk_full() { Ok(()) } else { Err(error) }
}
