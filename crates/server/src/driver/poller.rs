//! Waits for events, and stays awake while they come in quick succession.
//!
//! Waking a core that has gone to sleep takes longer than a request does, and a lone client's request wakes four.

use std::io;
use std::time::{Duration, Instant};

use mio::{Events, Poll, Registry};

const EVENTS_PER_POLL: usize = 1024;

/// How long the loop stays awake without an event.
const AWAKE: Duration = Duration::from_micros(100);
/// A wait up to this long would have ended while awake, but for the time that waking took.
const SHORT_WAIT: Duration = Duration::from_micros(200);
/// A short wait earns one credit. Staying awake takes this many, and a long wait costs as many. So sparse
/// requests, each of which has a few short waits of its own, cost no more than their work.
const CREDITS: u8 = 4;
const MAX_CREDITS: u8 = 3 * CREDITS;
/// A thread that gives way for this long has lost its core to long work. One that sleeps would get it back at once.
const CROWDED: Duration = Duration::from_millis(1);
const CROWDED_REST: Duration = Duration::from_millis(50);

pub struct Poller {
    poll: Poll,
    pub events: Events,
    may_stay_awake: bool,
    habit: Habit,
}

impl Poller {
    pub fn new(poll: Poll, may_stay_awake: bool) -> Self {
        Self { poll, events: Events::with_capacity(EVENTS_PER_POLL), may_stay_awake, habit: Habit::default() }
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    pub fn wait(&mut self, timeout: Duration) -> io::Result<()> {
        if timeout.is_zero() || !self.may_stay_awake {
            return self.poll.poll(&mut self.events, Some(timeout));
        }
        let start = Instant::now();
        let mut now = start;
        self.events.clear();
        while self.events.is_empty() && now - start < AWAKE && self.habit.stays_awake(now) {
            self.poll.poll(&mut self.events, Some(Duration::ZERO))?;
            if self.events.is_empty() {
                // Whoever is to send the next event may be waiting for this very core.
                std::thread::yield_now();
                now = Instant::now();
            }
        }
        if self.events.is_empty() {
            self.poll.poll(&mut self.events, Some(timeout.saturating_sub(now - start)))?;
        }
        self.habit.note_wait(start, now - start, start.elapsed());
        Ok(())
    }
}

#[derive(Default)]
struct Habit {
    credits: u8,
    rests_until: Option<Instant>,
}

impl Habit {
    fn stays_awake(&self, now: Instant) -> bool {
        self.credits >= CREDITS && self.rests_until.is_none_or(|until| until <= now)
    }

    fn note_wait(&mut self, start: Instant, awake: Duration, whole: Duration) {
        self.credits = if whole <= SHORT_WAIT {
            MAX_CREDITS.min(self.credits + 1)
        } else {
            self.credits.saturating_sub(CREDITS)
        };
        if awake >= CROWDED {
            self.rests_until = Some(start + CROWDED_REST);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_awake_only_under_dense_traffic_on_a_core_of_its_own() {
        let (mut habit, start) = (Habit::default(), Instant::now());
        let mut after = |waits: &[(Duration, Duration)], now| {
            waits.iter().for_each(|&(awake, whole)| habit.note_wait(start, awake, whole));
            habit.stays_awake(now)
        };
        let (short, long, crowded) = ((Duration::ZERO, AWAKE), (AWAKE, CROWDED_REST), (CROWDED, CROWDED));
        assert!(!after(&[short, short, long, short, short], start));
        assert!(after(&[short, short], start));
        assert!(!after(&[crowded, short, short, short, short], start));
        assert!(after(&[], start + CROWDED_REST));
    }
}
