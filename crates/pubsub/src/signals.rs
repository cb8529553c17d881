//! How workers learn without a lock that the subscriptions have work for them.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
#[cfg(not(test))]
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use commands::{Classes, Interest};
#[cfg(test)]
use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use protocol::MAIN_WORKER;

/// A set of workers that any thread can add to.
#[derive(Default)]
pub(crate) struct WorkerSet(AtomicU64);

impl WorkerSet {
    pub fn contains(&self, worker: usize) -> bool {
        self.0.load(Acquire) & 1 << worker != 0
    }

    pub fn take(&self, worker: usize) -> bool {
        self.contains(worker) && self.0.fetch_and(!(1 << worker), AcqRel) & 1 << worker != 0
    }
}

/// What the workers look at in every turn. It is set under the lock.
#[derive(Default)]
pub(crate) struct Signals {
    interest: AtomicU32,
    /// Whether the main worker has something to send.
    has_unsent: AtomicBool,
    pub has_items: WorkerSet,
    /// Those whose sessions may be done with waiting.
    pub released: WorkerSet,
    /// Those that were given something of the above, and may be asleep.
    unwoken: WorkerSet,
}

impl Signals {
    pub fn set_interest(&self, interest: Interest) {
        self.interest
            .store(u32::from(interest.notified.bits()) << 1 | u32::from(interest.is_tracking), Release);
    }

    pub fn interest(&self) -> Interest {
        let bits = self.interest.load(Acquire);
        Interest { notified: Classes::from_bits((bits >> 1) as u16), is_tracking: bits & 1 == 1 }
    }

    pub fn has_work(&self, worker: usize) -> bool {
        self.has_items.contains(worker)
            || self.released.contains(worker)
            || (worker == MAIN_WORKER && self.has_unsent.load(Acquire))
    }

    /// The other workers that this one must wake, as bits.
    pub fn take_unwoken(&self, worker: usize) -> u64 {
        if self.unwoken.0.load(Acquire) == 0 { 0 } else { self.unwoken.0.swap(0, AcqRel) & !(1 << worker) }
    }

    pub fn take_unsent(&self) -> bool {
        self.has_unsent.load(Acquire) && self.has_unsent.swap(false, AcqRel)
    }

    pub fn note_unsent(&self) {
        if !self.has_unsent.swap(true, AcqRel) {
            self.unwoken.0.fetch_or(1 << MAIN_WORKER, AcqRel);
        }
    }

    pub fn note_items(&self, worker: usize) {
        self.alert(&self.has_items, 1 << worker);
    }

    pub fn release(&self, workers: u64) {
        self.alert(&self.released, workers);
    }

    fn alert(&self, set: &WorkerSet, workers: u64) {
        let added = workers & !set.0.fetch_or(workers, AcqRel);
        if added != 0 {
            self.unwoken.0.fetch_or(added, AcqRel);
        }
    }
}

#[cfg(test)]
mod tests {
    use loom::sync::{Arc, Mutex, Notify};
    use loom::thread;

    use super::*;

    /// A wake-up that is lost leaves the worker asleep, which loom reports as a deadlock.
    fn check_no_work_is_missed(note: fn(&Signals), take: fn(&Signals) -> bool) {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let shared = Arc::new((Signals::default(), Mutex::new(0), Notify::new()));
            for (worker, shared) in [(1, shared.clone()), (2, shared.clone())] {
                thread::spawn(move || {
                    let (signals, queue, waker) = &*shared;
                    let mut queued = queue.lock().unwrap();
                    *queued += 1;
                    note(signals);
                    drop(queued);
                    if signals.take_unwoken(worker) != 0 {
                        waker.notify();
                    }
                });
            }
            let ((signals, queue, waker), mut taken) = (&*shared, 0);
            while taken < 2 {
                if !signals.has_work(MAIN_WORKER) {
                    waker.wait();
                }
                if take(signals) {
                    taken += std::mem::take(&mut *queue.lock().unwrap());
                }
                signals.take_unwoken(MAIN_WORKER);
            }
        });
    }

    #[test]
    fn a_worker_never_sleeps_on_messages_for_its_clients() {
        check_no_work_is_missed(
            |signals| signals.note_items(MAIN_WORKER),
            |signals| signals.has_items.take(MAIN_WORKER),
        );
    }

    #[test]
    fn the_main_worker_never_sleeps_on_messages_for_other_nodes() {
        check_no_work_is_missed(Signals::note_unsent, Signals::take_unsent);
    }
}
