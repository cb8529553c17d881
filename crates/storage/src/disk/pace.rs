//! Spreads a flush or a merge over the writes that come meanwhile.
//!
//! At full speed it would take the disk and the processor from the clients for seconds, and then leave them idle.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How far the work may get ahead.
const STEP_BYTES: u64 = 256 << 10;
const REST: Duration = Duration::from_millis(2);
/// What it may write besides its share, so that a trickle of writes does not hold it up.
const LEAST_BYTES_PER_SECOND: f64 = (24 << 20) as f64;
/// After this long without a write, it has nobody to make way for.
const IDLE: Duration = Duration::from_millis(20);

/// The bytes that were ever applied to a node's stores.
#[derive(Default)]
pub struct Intake(AtomicU64);

impl Intake {
    /// Only the event loop calls this.
    #[inline]
    pub fn add(&self, bytes: usize) {
        self.0.store(self.bytes() + bytes as u64, Relaxed);
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// How long a kind of work has lately taken for each byte that it wrote, without its rests.
pub struct Cost(AtomicU64);

impl Default for Cost {
    fn default() -> Self {
        Self(AtomicU64::new(5e-8f64.to_bits()))
    }
}

impl Cost {
    /// Work that writes next to nothing says little of the speed.
    const MOST: f64 = 1e-6;
    /// The average leans on about this much work.
    const AVERAGED_SECONDS: f64 = 1.0;

    pub fn seconds_per_byte(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed))
    }

    pub fn record(&self, bytes: u64, time: Duration) {
        let bytes = Self::AVERAGED_SECONDS / self.seconds_per_byte() + bytes as f64;
        let cost = (Self::AVERAGED_SECONDS + time.as_secs_f64()) / bytes;
        self.0.store(cost.min(Self::MOST).to_bits(), Relaxed);
    }
}

pub struct Pace<'a> {
    intake: &'a Intake,
    ahead_bytes: u64,
    seen_intake: u64,
    seen_at: Instant,
    busy_at: Instant,
    started_at: Instant,
    rested: Duration,
}

impl<'a> Pace<'a> {
    pub fn new(intake: &'a Intake) -> Self {
        let now = Instant::now();
        Self {
            intake,
            ahead_bytes: 0,
            seen_intake: intake.bytes(),
            seen_at: now,
            busy_at: now,
            started_at: now,
            rested: Duration::ZERO,
        }
    }

    pub fn worked(&self) -> Duration {
        self.started_at.elapsed().saturating_sub(self.rested)
    }

    /// Waits while the work is ahead. `share` is the bytes that it may write for each one applied.
    #[inline]
    pub fn spend(&mut self, bytes: usize, share: f64) {
        self.ahead_bytes += bytes as u64;
        while self.ahead_bytes > STEP_BYTES && !self.catch_up(Instant::now(), share) {
            sleep(REST);
            self.rested += self.seen_at.elapsed();
        }
    }

    /// Returns whether the work may go on.
    fn catch_up(&mut self, now: Instant, share: f64) -> bool {
        let intake = self.intake.bytes();
        let applied_bytes = intake - std::mem::replace(&mut self.seen_intake, intake);
        let elapsed = now - std::mem::replace(&mut self.seen_at, now);
        if applied_bytes > 0 {
            self.busy_at = now;
        }
        let earned = share * applied_bytes as f64 + LEAST_BYTES_PER_SECOND * elapsed.as_secs_f64();
        self.ahead_bytes =
            if now - self.busy_at > IDLE { 0 } else { self.ahead_bytes.saturating_sub(earned as u64) };
        self.ahead_bytes <= STEP_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_waits_for_its_share_of_the_writes_unless_they_stop() {
        let intake = Intake::default();
        let mut pace = Pace { ahead_bytes: 8 << 20, ..Pace::new(&intake) };
        let start = pace.seen_at;
        intake.add(2 << 20);
        assert!(!pace.catch_up(start, 2.0));
        intake.add(2 << 20);
        assert!(pace.catch_up(start, 2.0));
        pace.ahead_bytes = 8 << 20;
        assert!(!pace.catch_up(start + IDLE, 2.0));
        assert!(pace.catch_up(start + 2 * IDLE, 2.0));
    }
}
