//! What the stores must hold. Each has one endless history, which its id and the seed decide.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use storage::{Effect, Store, StoreId};

pub const KEYS: usize = 500;

pub type Rows = BTreeMap<Vec<u8>, Vec<u8>>;

/// In rising order. The upper half share a long start, as the rows of one collection do.
pub fn key(number: usize) -> Vec<u8> {
    let start = if number < KEYS / 2 { "a".into() } else { "b".repeat(70) };
    format!("{start}{number:04}").into()
}

#[derive(PartialEq, Serialize, Deserialize)]
enum Change {
    Put(Vec<u8>, Vec<u8>),
    Delete(Vec<u8>),
    DeleteRange(Vec<u8>, Vec<u8>),
}

impl Change {
    fn draw(rng: &mut Rng) -> Self {
        let number = rng.usize(..KEYS);
        match rng.u8(..100) {
            0 => Self::DeleteRange(key(number), key(number + (rng.usize(..KEYS) >> rng.u8(..8)))),
            1..15 => Self::Delete(key(number)),
            _ => {
                let most_bytes = if rng.u8(..) == 0 { 100_000 } else { 1000 };
                let mut value = vec![rng.u8(..); rng.usize(..most_bytes)];
                // The rest compresses.
                let random_bytes = if rng.bool() { value.len() } else { value.len() / 4 };
                rng.fill(&mut value[..random_bytes]);
                Self::Put(key(number), value)
            }
        }
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub store: StoreId,
    pub index: u64,
    changes: Vec<Change>,
}

impl Entry {
    pub fn of(seed: u64, store: StoreId, index: u64) -> Self {
        let mut rng = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ store << 32 ^ index).fork();
        Self { store, index, changes: (0..rng.usize(..30)).map(|_| Change::draw(&mut rng)).collect() }
    }

    pub fn apply(&self, store: &mut dyn Store) {
        for change in &self.changes {
            store.apply(match change {
                Change::Put(key, value) => Effect::Put { key, value },
                Change::Delete(key) => Effect::Delete { key },
                Change::DeleteRange(start, end) => Effect::DeleteRange(&start[..]..&end[..]),
            });
        }
        store.end_entry(self.index);
    }
}

/// The rows of a store at the end of entry `index`.
pub fn rows(seed: u64, store: StoreId, index: u64) -> Rows {
    let mut rows = Rows::new();
    for change in (1..=index).flat_map(|index| Entry::of(seed, store, index).changes) {
        match change {
            Change::Put(key, value) => drop(rows.insert(key, value)),
            Change::Delete(key) => drop(rows.remove(&key)),
            Change::DeleteRange(start, end) => rows.extract_if(start..end, |_, _| true).for_each(drop),
        }
    }
    rows
}

/// One append to the log. Padding follows it, so that a few of them fill a segment.
#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub number: u64,
    pub entries: Vec<Entry>,
    pub padding_bytes: usize,
}

impl Batch {
    pub fn padding(&self) -> Vec<u8> {
        vec![self.number as u8 | 1; self.padding_bytes]
    }
}

/// What the engine and the log have said is durable. It is kept on another disk.
#[derive(Default, Serialize, Deserialize)]
pub struct Promises {
    /// The first batch that was not released, and the last that was acknowledged. They count from 1.
    pub first_batch: u64,
    pub last_batch: u64,
    /// The others up to `last_store` were destroyed, except that `doomed` may not be yet.
    pub stores: BTreeMap<StoreId, Progress>,
    pub doomed: Option<StoreId>,
    pub last_store: StoreId,
    pub installs: u64,
    pub destroys: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Progress {
    pub flushed_index: u64,
    pub logged_index: u64,
}

impl Promises {
    pub fn load(path: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    }

    /// Atomic, for readers and against a kill.
    pub fn save(&self, path: &Path) -> Result<()> {
        let draft = path.with_extension("new");
        fs::write(&draft, serde_json::to_vec(self)?)?;
        Ok(fs::rename(draft, path)?)
    }
}
