//! Lets any thread get the attention of an event loop, with a system call only if that loop sleeps.

#[cfg(not(test))]
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

#[cfg(test)]
use loom::sync::atomic::AtomicU8;

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

#[derive(Default)]
pub struct Doorbell(AtomicU8);

impl Doorbell {
    /// Call after leaving the loop its work. Returns whether the loop must be woken.
    pub fn ring(&self) -> bool {
        self.0.swap(RUNG, AcqRel) == ASLEEP
    }

    pub fn has_rung(&self) -> bool {
        self.0.load(Relaxed) == RUNG
    }

    /// For the loop. Returns whether it may sleep.
    pub fn go_to_sleep(&self) -> bool {
        self.0.compare_exchange(AWAKE, ASLEEP, AcqRel, Acquire).is_ok()
    }

    /// For the loop, before it looks for work.
    pub fn answer(&self) {
        self.0.swap(AWAKE, AcqRel);
    }
}

#[cfg(test)]
mod tests {
    use loom::sync::atomic::AtomicUsize;
    use loom::sync::{Arc, Notify};
    use loom::thread;

    use super::*;

    /// A wake-up that is lost leaves the loop asleep, which loom reports as a deadlock.
    #[test]
    fn a_loop_never_sleeps_on_work_that_was_left_for_it() {
        loom::model(|| {
            let shared = Arc::new((Doorbell::default(), AtomicUsize::new(0), Notify::new()));
            for sender in [shared.clone(), shared.clone()] {
                thread::spawn(move || {
                    let (doorbell, work, waker) = &*sender;
                    work.fetch_add(1, Relaxed);
                    if doorbell.ring() {
                        waker.notify();
                    }
                });
            }
            let (doorbell, work, waker) = &*shared;
            while work.load(Relaxed) < 2 {
                if doorbell.go_to_sleep() {
                    waker.wait();
                }
                doorbell.answer();
            }
            assert_eq!(work.load(Relaxed), 2);
        });
    }
}
