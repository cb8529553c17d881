//! Slows writers in proportion to the work that waits, so that they need never be stopped for long.

use std::time::{Duration, Instant};

/// Time that writers did not use counts for this long. It makes up for a loop that sleeps in milliseconds.
const BURST: Duration = Duration::from_millis(4);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// What one entry can cost, however large it is.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// The debt of merges changes in jumps, which writers feel spread over about this many seconds, or over some bytes.
const SMOOTHING_SECONDS: f64 = 1.0;

/// Costs are in seconds per byte.
#[derive(Clone, Copy)]
pub struct Throttle {
    /// What the debt of merges asks for, and how far writers have followed that.
    pub wanted_merge_cost: f64,
    merge_cost: f64,
    smoothing_bytes: f64,
    charged_at: Instant,
    resume_at: Instant,
    is_paused: bool,
}

impl Throttle {
    pub fn new(smoothing_bytes: usize, now: Instant) -> Self {
        Self {
            wanted_merge_cost: 0.0,
            merge_cost: 0.0,
            smoothing_bytes: smoothing_bytes as f64,
            charged_at: now,
            resume_at: now,
            is_paused: false,
        }
    }

    pub fn is_off(&self) -> bool {
        self.wanted_merge_cost == 0.0 && self.merge_cost == 0.0
    }

    pub fn charge(&mut self, bytes: u64, flush_cost: f64, now: Instant) {
        let elapsed = now - std::mem::replace(&mut self.charged_at, now);
        let part = (elapsed.as_secs_f64() / SMOOTHING_SECONDS).max(bytes as f64 / self.smoothing_bytes);
        self.merge_cost += (self.wanted_merge_cost - self.merge_cost) * part.min(1.0);
        // Ten gigabytes a second.
        if self.wanted_merge_cost == 0.0 && self.merge_cost < 1e-10 {
            self.merge_cost = 0.0;
        }
        let seconds = (bytes as f64 * self.merge_cost.max(flush_cost)).min(LONGEST_PAUSE.as_secs_f64());
        self.resume_at =
            self.resume_at.max(now.checked_sub(BURST).unwrap_or(now)) + Duration::from_secs_f64(seconds);
        self.is_paused = self.resume_at > now + SHORTEST_PAUSE;
    }

    /// When a pause ends. It lasts until [`Self::poll`] is called after that.
    pub fn paused_until(&self) -> Option<Instant> {
        self.is_paused.then_some(self.resume_at)
    }

    pub fn poll(&mut self, now: impl FnOnce() -> Instant) {
        self.is_paused = self.is_paused && self.resume_at > now() + SHORTEST_PAUSE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The megabytes that a greedy writer gets through in each second, and its longest pause.
    fn write_for(seconds: u64, entry_bytes: u64, megabytes_per_second: f64) -> (Vec<u64>, Duration) {
        let start = Instant::now();
        let (mut throttle, mut now) = (Throttle::new(1 << 30, start), start);
        throttle.wanted_merge_cost = 1e-6 / megabytes_per_second;
        let (mut bytes, mut longest) = (vec![0; seconds as usize], Duration::ZERO);
        while let Some(second) = bytes.get_mut((now - start).as_secs() as usize) {
            throttle.charge(entry_bytes, 0.0, now);
            *second += entry_bytes;
            let next = throttle.paused_until().unwrap_or(now + Duration::from_micros(100));
            (longest, now) = (longest.max(next - now), next);
            throttle.poll(|| now);
        }
        (bytes.into_iter().map(|bytes| bytes / 1_000_000).collect(), longest)
    }

    #[test]
    fn writers_come_down_to_the_rate_gradually_and_in_short_pauses() {
        let (megabytes, longest) = write_for(8, 50_000, 20.0);
        assert!(megabytes.is_sorted_by(|a, b| a >= b) && megabytes[0] > 40, "{megabytes:?}");
        assert!(
            (19..=20).contains(&megabytes[7]) && longest < Duration::from_millis(5),
            "{megabytes:?} {longest:?}"
        );
        assert!(write_for(8, 100 << 20, 1.0).1 <= LONGEST_PAUSE);
    }
}
