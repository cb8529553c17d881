//! The counters that `INFO` and the heartbeat show.

use protocol::Traffic;

const WINDOW_MS: u64 = 1000;

#[derive(Clone, Copy, Default)]
pub(crate) struct Stats {
    /// By the steady clock, which also runs while the node is stalled.
    pub started_ms: Option<u64>,
    pub connections: u64,
    pub blocked_clients: u64,
    pub commands: u64,
    pub command_rate: Rate,
    pub received_bytes: u64,
    pub traffic: Traffic,
}

impl Stats {
    /// Adds those of another worker.
    pub fn add(&mut self, other: &Self) {
        self.connections += other.connections;
        self.blocked_clients += other.blocked_clients;
        self.commands += other.commands;
        self.command_rate.per_second += other.command_rate.per_second;
        self.received_bytes += other.received_bytes;
        self.traffic.add(&other.traffic);
    }
}

/// How fast a counter rises.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rate {
    since_ms: u64,
    count_then: u64,
    /// Over the last window that has ended.
    pub per_second: u64,
}

impl Rate {
    /// If the clock or the counter has gone back, a new window starts.
    pub fn observe(&mut self, count: u64, now_ms: u64) {
        let per_second = match (count.checked_sub(self.count_then), now_ms.checked_sub(self.since_ms)) {
            (Some(_), Some(..WINDOW_MS)) => return,
            (Some(added), Some(elapsed_ms)) => added * 1000 / elapsed_ms,
            _ => self.per_second,
        };
        *self = Self { since_ms: now_ms, count_then: count, per_second };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates<const N: usize>(samples: [(u64, u64); N]) -> [u64; N] {
        let mut rate = Rate::default();
        samples.map(|(count, now_ms)| {
            rate.observe(count, now_ms);
            rate.per_second
        })
    }

    #[test]
    fn a_rate_is_that_of_the_last_whole_window() {
        assert_eq!(rates([(10, 999), (100, 2_000), (500, 2_500), (700, 3_000)]), [0, 50, 50, 600]);
    }

    #[test]
    fn a_clock_or_a_counter_that_goes_back_starts_a_new_window() {
        assert_eq!(rates([(100, 5_000), (110, 1_000), (140, 2_000)]), [20, 20, 30]);
        assert_eq!(rates([(100, 5_000), (10, 6_000), (40, 7_000)]), [20, 20, 30]);
    }
}
