//! Projecting what more cores would do, from the CPU time of each thread.
//!
//! All nodes share one core. A node with one core does not poll, so its CPU time is all work.

use std::time::Duration;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use testbed::Process;

use crate::bench::stores::Store;

/// In microseconds for each operation of the whole cluster.
pub struct Costs {
    /// Of each node.
    busiest_threads: Vec<f64>,
    /// Of all threads of all nodes.
    pub total: f64,
}

impl Costs {
    /// `load` returns how many operations it ran.
    pub fn measure(store: &mut Store, load: impl FnOnce(&mut Store) -> Result<u64>) -> Result<Self> {
        let before = store.each_process(Process::thread_times)?;
        let operations = load(store)?;
        let mut costs = Self { busiest_threads: Vec::new(), total: 0.0 };
        for (after, before) in store.each_process(Process::thread_times)?.into_iter().zip(before) {
            let spent =
                after.iter().map(|(id, &time)| time - before.get(id).copied().unwrap_or(Duration::ZERO));
            let spent = spent.map(|time| time.as_secs_f64() * 1e6 / operations as f64);
            costs.busiest_threads.push(spent.clone().fold(0.0, f64::max));
            costs.total += spent.sum::<f64>();
        }
        Ok(costs)
    }

    pub fn worst(&self) -> f64 {
        self.busiest_threads.iter().copied().fold(0.0, f64::max)
    }

    /// Of the nodes' busiest threads.
    pub fn mean(&self) -> f64 {
        self.busiest_threads.iter().sum::<f64>() / self.busiest_threads.len() as f64
    }
}

/// The processes that `start` starts inherit this thread's one core.
pub fn on_one_core<T>(start: impl FnOnce() -> Result<T>) -> Result<T> {
    let (all, mut one) = (sched_getaffinity(None)?, CpuSet::new());
    one.set((0..CpuSet::MAX_CPU).find(|&core| all.is_set(core)).context("there is no core")?);
    sched_setaffinity(None, &one)?;
    let started = start();
    sched_setaffinity(None, &all)?;
    started
}
