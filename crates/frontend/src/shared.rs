//! What the frontends of all workers of a node have in common.

use std::collections::HashSet;
use std::sync::Arc;

use commands::Slowlog;
use parking_lot::Mutex;
use protocol::{ClientId, Traffic};

use crate::budget::Pool;
use crate::stats::Stats;

/// On cache lines of its own, because its worker writes it in every turn.
#[derive(Default)]
#[repr(align(128))]
struct StatsSlot(Mutex<Stats>);

pub struct SharedFrontend {
    pub(crate) memory: Arc<Pool>,
    pub(crate) slowlog: Slowlog,
    pub(crate) clients: Mutex<HashSet<ClientId>>,
    /// A worker stores its own before it sends replies, so a client finds all its requests counted.
    stats: Vec<StatsSlot>,
}

impl SharedFrontend {
    pub fn new(memory_bytes: usize, workers: usize) -> Self {
        Self {
            memory: Arc::new(Pool::new(memory_bytes, workers)),
            slowlog: Slowlog::default(),
            clients: Mutex::default(),
            stats: (0..workers).map(|_| StatsSlot::default()).collect(),
        }
    }

    /// Of each worker.
    pub fn traffic(&self) -> impl Iterator<Item = Traffic> {
        self.stats().map(|stats| stats.traffic)
    }

    pub(crate) fn stats(&self) -> impl Iterator<Item = Stats> {
        self.stats.iter().map(|slot| *slot.0.lock())
    }

    pub(crate) fn publish(&self, worker: usize, stats: &Stats) {
        *self.stats[worker].0.lock() = *stats;
    }
}
