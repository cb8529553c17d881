//! Spreads a flush or a merge over the writes that come meanwhile.
//!
//! At full speed it would take the disk and the processor from the clients for seconds, and then leave them idle.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::budget::{Lease, Meter};

/// How far the work may get ahead.
const STEP_BYTES: f64 = (256 << 10) as f64;
/// What it may have earned and not yet written. A large log entry earns megabytes at once.
const MOST_CREDIT_BYTES: f64 = (32 << 20) as f64;
const REST: Duration = Duration::from_millis(2);
/// It goes on at this speed whatever its share, so that a trickle of writes does not hold it up.
const LEAST_BYTES_PER_SECOND: f64 = (12 << 20) as f64;
/// After this long without a write, it has nobody to make way for.
const IDLE: Duration = Duration::from_millis(20);

/// The share of work that nobody waits for. It runs at full speed, unless readers are busy.
pub const SPARE_TIME: f64 = f64::INFINITY;
/// They are if this many reads come between two looks, which are at most a [`REST`] apart.
const BUSY_READS: u64 = 16;

/// What was ever asked of a node's stores.
#[derive(Default)]
pub struct Intake {
    bytes: AtomicU64,
    reads: AtomicU64,
}

impl Intake {
    pub fn add(&self, bytes: usize) {
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub fn count_reads(&self, reads: u64) {
        self.reads.fetch_add(reads, Relaxed);
    }

    /// The bytes that were applied.
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }
}

/// The bytes that a node's merges may write together for each that is applied.
#[derive(Default)]
pub struct MergeShare {
    all: AtomicU64,
    running: Meter,
}

impl MergeShare {
    pub fn set(&self, share: f64) {
        self.all.store(share.to_bits(), Relaxed);
    }

    /// A merge takes its part for as long as it holds this.
    pub fn join(&self) -> Lease {
        self.running.lease(1)
    }

    pub fn each(&self) -> f64 {
        f64::from_bits(self.all.load(Relaxed)) / self.running.bytes().max(1) as f64
    }
}

/// How long a kind of work has lately taken for each byte that it wrote, without its rests.
pub struct Cost(AtomicU64);

impl Default for Cost {
    fn default() -> Self {
        Self(AtomicU64::new(1e-8f64.to_bits()))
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
    /// What it may still write.
    credit_bytes: f64,
    written_bytes: f64,
    seen_intake: u64,
    seen_reads: u64,
    readers_busy_until: Instant,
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
            credit_bytes: 0.0,
            written_bytes: 0.0,
            seen_intake: intake.bytes(),
            seen_reads: intake.reads.load(Relaxed),
            readers_busy_until: now,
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
    pub fn spend(&mut self, bytes: usize, share: impl Fn() -> f64) {
        self.credit_bytes -= bytes as f64;
        self.written_bytes += bytes as f64;
        while self.credit_bytes < -STEP_BYTES && !self.catch_up(Instant::now(), share()) {
            sleep(REST);
            self.rested += self.seen_at.elapsed();
        }
    }

    /// Returns whether the work may go on.
    fn catch_up(&mut self, now: Instant, share: f64) -> bool {
        let intake = self.intake.bytes();
        let applied_bytes = intake - std::mem::replace(&mut self.seen_intake, intake);
        self.seen_at = now;
        let reads = self.intake.reads.load(Relaxed);
        if reads - std::mem::replace(&mut self.seen_reads, reads) >= BUSY_READS {
            self.readers_busy_until = now + IDLE;
        }
        if share == SPARE_TIME && now < self.readers_busy_until {
            self.busy_at = now;
        } else if applied_bytes > 0 {
            self.busy_at = now;
            self.credit_bytes = MOST_CREDIT_BYTES.min(self.credit_bytes + share * applied_bytes as f64);
        }
        let least_bytes = LEAST_BYTES_PER_SECOND * (now - self.started_at).as_secs_f64();
        if now - self.busy_at > IDLE || self.written_bytes < least_bytes {
            self.credit_bytes = self.credit_bytes.max(0.0);
        }
        self.credit_bytes >= -STEP_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Work that is 8 MiB ahead.
    fn ahead(intake: &Intake) -> Pace<'_> {
        let bytes = f64::from(8 << 20);
        Pace { credit_bytes: -bytes, written_bytes: bytes, ..Pace::new(intake) }
    }

    #[test]
    fn work_waits_for_its_share_of_the_writes_unless_they_stop() {
        let intake = Intake::default();
        let mut pace = ahead(&intake);
        let start = pace.seen_at;
        intake.add(2 << 20);
        assert!(!pace.catch_up(start, 2.0));
        intake.add(2 << 20);
        assert!(pace.catch_up(start, 2.0));
        pace.credit_bytes = -f64::from(8 << 20);
        assert!(!pace.catch_up(start + IDLE, 2.0));
        assert!(pace.catch_up(start + 2 * IDLE, 2.0));
    }

    #[test]
    fn only_work_that_nobody_waits_for_makes_way_for_readers() {
        let intake = Intake::default();
        let may_go_on = [(2.0, 1_000), (SPARE_TIME, 1), (SPARE_TIME, 1_000)].map(|(share, reads)| {
            let mut pace = ahead(&intake);
            intake.count_reads(reads);
            pace.catch_up(pace.started_at + 2 * IDLE, share)
        });
        assert_eq!(may_go_on, [true, true, false]);
    }

    #[test]
    fn one_large_entry_earns_its_whole_share() {
        let intake = Intake::default();
        let mut pace = ahead(&intake);
        intake.add(10 << 20);
        assert!(pace.catch_up(pace.started_at, 2.0));
        assert_eq!(pace.credit_bytes, f64::from(12 << 20));
    }

    #[test]
    fn a_trickle_of_writes_does_not_hold_work_below_its_least_speed() {
        let intake = Intake::default();
        let mut pace = ahead(&intake);
        let may_go_on = [500, 700].map(|ms| {
            intake.add(1);
            pace.catch_up(pace.started_at + Duration::from_millis(ms), 2.0)
        });
        assert_eq!(may_go_on, [false, true]);
    }
}
