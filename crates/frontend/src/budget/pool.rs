//! The part of the clients' budget that the workers share. Clients that hold little never change it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct Pool {
    pub limit_bytes: usize,
    total_bytes: AtomicUsize,
    /// The part of that which the client with the overdraft holds.
    overdrawn_bytes: AtomicUsize,
    is_overdrawn: AtomicBool,
    waiting_clients: AtomicUsize,
    arrivals: AtomicU64,
    /// The arrival of each worker's longest waiting client. It also guards the taking of the overdraft.
    oldest_arrivals: Mutex<Vec<Option<u64>>>,
}

impl Pool {
    pub fn new(limit_bytes: usize, workers: usize) -> Self {
        Self { limit_bytes, oldest_arrivals: vec![None; workers].into(), ..Self::default() }
    }

    pub fn total_bytes(&self) -> usize {
        self.total_bytes.load(Relaxed)
    }

    /// Without the overdraft.
    #[inline]
    pub fn pooled_bytes(&self) -> usize {
        self.total_bytes().saturating_sub(self.overdrawn_bytes.load(Relaxed))
    }

    pub fn is_overdrawn(&self) -> bool {
        self.is_overdrawn.load(Relaxed)
    }

    pub fn waiting_clients(&self) -> usize {
        self.waiting_clients.load(Relaxed)
    }

    pub fn next_arrival(&self) -> u64 {
        self.arrivals.fetch_add(1, Relaxed)
    }

    pub fn resize_account(&self, old_bytes: usize, new_bytes: usize, has_overdraft: bool) {
        if has_overdraft {
            self.overdrawn_bytes.store(new_bytes, Relaxed);
        }
        self.total_bytes.fetch_add(new_bytes.wrapping_sub(old_bytes), Relaxed);
    }

    /// Takes how many of the worker's clients waited before and do now, and the arrival of the first.
    pub fn set_waiting(&self, worker: usize, (before, now): (usize, usize), oldest_arrival: Option<u64>) {
        self.waiting_clients.fetch_add(now.wrapping_sub(before), Relaxed);
        self.oldest_arrivals.lock()[worker] = oldest_arrival;
    }

    /// For the client that has waited longest on any worker, if nobody has it.
    pub fn take_overdraft(&self, arrival: u64, held_bytes: usize) -> bool {
        let oldest_arrivals = self.oldest_arrivals.lock();
        let is_taken = oldest_arrivals.iter().flatten().min() == Some(&arrival)
            && !self.is_overdrawn.swap(true, Relaxed);
        if is_taken {
            self.overdrawn_bytes.store(held_bytes, Relaxed);
        }
        is_taken
    }

    pub fn end_overdraft(&self) {
        let _guard = self.oldest_arrivals.lock();
        self.overdrawn_bytes.store(0, Relaxed);
        self.is_overdrawn.store(false, Relaxed);
    }
}
