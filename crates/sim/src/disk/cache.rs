//! Which rows and batches are only on disk, and the fetches that bring them into memory.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;

use fastrand::Rng;
use storage::Fetches;
use xxhash_rust::xxh3::xxh3_64_with_seed;

#[derive(Default)]
struct Queue {
    progress: Fetches,
    /// They end in order, each no sooner than its time.
    under_way: VecDeque<(u64, u64)>,
}

pub(super) struct Cache {
    cold_percent: u64,
    fetch_us: RangeInclusive<u64>,
    /// Each eviction makes another part of the rows cold.
    evictions: u64,
    /// By their hashes.
    warm: BTreeSet<u64>,
    by_worker: BTreeMap<usize, Queue>,
    now_us: u64,
    rng: Rng,
    /// How often an event loop has waited for the disk, and how often it has not although it would have had to.
    pub waits: u64,
    pub misses: u64,
}

impl Cache {
    pub fn new(cold_percent: u64, fetch_us: RangeInclusive<u64>, rng: Rng) -> Self {
        let (evictions, warm, by_worker, now_us, waits, misses) = Default::default();
        Self { cold_percent, fetch_us, evictions, warm, by_worker, now_us, rng, waits, misses }
    }

    pub fn has_cold_rows(&self) -> bool {
        self.cold_percent > 0
    }

    pub fn set_time(&mut self, now_us: u64) {
        self.now_us = now_us;
        for queue in self.by_worker.values_mut() {
            while let Some((_, hash)) = queue.under_way.pop_front_if(|(due_us, _)| *due_us <= now_us) {
                queue.progress.done += 1;
                self.warm.insert(hash);
            }
        }
    }

    pub fn evict(&mut self) {
        self.evictions += 1;
        self.warm.clear();
    }

    pub fn crash(&mut self) {
        self.by_worker.clear();
        self.evict();
    }

    pub fn fetches(&self, worker: usize) -> Fetches {
        self.by_worker.get(&worker).map(|queue| queue.progress).unwrap_or_default()
    }

    pub fn next_fetch_us(&self, worker: usize) -> Option<u64> {
        Some(self.by_worker.get(&worker)?.under_way.front()?.0)
    }

    pub fn write(&mut self, file: u64, key: &[u8]) {
        self.cold_hash(file, key).map(|hash| self.warm.insert(hash));
    }

    pub fn wait_for(&mut self, file: u64, key: &[u8]) {
        self.waits += u64::from(self.cold_hash(file, key).is_some_and(|hash| self.warm.insert(hash)));
    }

    /// Whether it is in memory. If not, it is fetched for the worker.
    pub fn fetch(&mut self, worker: usize, file: u64, key: &[u8]) -> bool {
        let Some(hash) = self.cold_hash(file, key) else { return true };
        let queue = self.by_worker.entry(worker).or_default();
        if queue.under_way.iter().all(|&(_, other)| other != hash) {
            queue.under_way.push_back((self.now_us + self.rng.u64(self.fetch_us.clone()), hash));
            queue.progress.begun += 1;
        }
        self.misses += 1;
        false
    }

    fn cold_hash(&self, file: u64, key: &[u8]) -> Option<u64> {
        let hash = self.has_cold_rows().then(|| xxh3_64_with_seed(key, file))?;
        let is_cold = hash.wrapping_add(37 * self.evictions) % 100 < self.cold_percent;
        (is_cold && !self.warm.contains(&hash)).then_some(hash)
    }
}
