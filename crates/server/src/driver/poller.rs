//! Waits for events, and spins (polls without sleeping) while they come in quick succession.
//!
//! Waking a core that has gone to sleep takes longer than a request does, and a lone client's request wakes four.

use std::io;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Registry};

use super::doorbell::Doorbell;

const EVENTS_PER_POLL: usize = 1024;

/// How long the loop spins without an event.
const SPIN_TIME: Duration = Duration::from_micros(100);
/// A wait up to this long would have ended while spinning, but for the time that waking took.
const SHORT_WAIT: Duration = Duration::from_micros(200);
/// A short wait earns one credit. Spinning takes this many, and a long wait costs as many. So sparse
/// requests, each of which has a few short waits of its own, cost no more than their work.
const CREDITS: u8 = 4;
const MAX_CREDITS: u8 = 3 * CREDITS;
/// A yield that takes this long shows that another thread keeps the core busy. Sleeping is then better, because the
/// scheduler favors a thread that wakes.
const CONTENDED: Duration = Duration::from_millis(1);
const CONTENDED_BACKOFF: Duration = Duration::from_millis(50);

pub struct Poller {
    poll: Poll,
    pub events: Events,
    may_spin: bool,
    policy: SpinPolicy,
}

impl Poller {
    pub fn new(poll: Poll, may_spin: bool) -> Self {
        Self { poll, events: Events::with_capacity(EVENTS_PER_POLL), may_spin, policy: SpinPolicy::default() }
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    /// Returns how long it has waited.
    pub fn wait(&mut self, timeout: Duration, doorbell: &Doorbell) -> io::Result<Duration> {
        let waited = if timeout.is_zero() || doorbell.has_rung() {
            self.poll.poll(&mut self.events, Some(Duration::ZERO)).map(|()| Duration::ZERO)
        } else {
            self.spin_and_sleep(timeout, doorbell)
        };
        doorbell.answer();
        waited
    }

    fn spin_and_sleep(&mut self, timeout: Duration, doorbell: &Doorbell) -> io::Result<Duration> {
        let start = Instant::now();
        let mut now = start;
        self.events.clear();
        while self.may_spin && now - start < SPIN_TIME && self.policy.spins(now) {
            self.poll.poll(&mut self.events, Some(Duration::ZERO))?;
            if !self.events.is_empty() || doorbell.has_rung() {
                break;
            }
            // Whoever is to send the next event may be waiting for this very core.
            std::thread::yield_now();
            now = Instant::now();
        }
        if self.events.is_empty() && doorbell.go_to_sleep() {
            self.poll.poll(&mut self.events, Some(timeout.saturating_sub(now - start)))?;
        }
        let waited = start.elapsed();
        self.policy.note_wait(start, now - start, waited);
        Ok(waited)
    }
}

#[derive(Default)]
struct SpinPolicy {
    credits: u8,
    backs_off_until: Option<Instant>,
}

impl SpinPolicy {
    fn spins(&self, now: Instant) -> bool {
        self.credits >= CREDITS && self.backs_off_until.is_none_or(|until| until <= now)
    }

    fn note_wait(&mut self, start: Instant, spun: Duration, whole: Duration) {
        self.credits = if whole <= SHORT_WAIT {
            MAX_CREDITS.min(self.credits + 1)
        } else {
            self.credits.saturating_sub(CREDITS)
        };
        if spun >= CONTENDED {
            self.backs_off_until = Some(start + CONTENDED_BACKOFF);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_spins_only_under_dense_traffic_on_a_core_of_its_own() {
        let (mut policy, start) = (SpinPolicy::default(), Instant::now());
        let mut after = |waits: &[(Duration, Duration)], now| {
            waits.iter().for_each(|&(spun, whole)| policy.note_wait(start, spun, whole));
            policy.spins(now)
        };
        let (short, long, contended) =
            ((Duration::ZERO, SPIN_TIME), (SPIN_TIME, CONTENDED_BACKOFF), (CONTENDED, CONTENDED));
        assert!(!after(&[short, short, long, short, short], start));
        assert!(after(&[short, short], start));
        assert!(!after(&[contended, short, short, short, short], start));
        assert!(after(&[], start + CONTENDED_BACKOFF));
    }
}
