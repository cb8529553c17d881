//! What a node's clients ask of it, in counters that are cheap enough to keep for every command.

use serde::{Deserialize, Serialize};

/// The upper bounds of the latency buckets. One more bucket takes the rest.
pub const LATENCY_BOUNDS_US: [u64; 16] = [
    50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000,
];

/// Since the node started. It leaves out commands that concern only their connection, such as `PING`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// The clients that are connected now.
    pub connections: u64,
    /// What they hold of their budget, and how many of them wait for more.
    pub buffered_bytes: u64,
    pub delayed_clients: u64,
    /// Those that were closed to free memory.
    pub evicted_clients: u64,
    /// How many commands were answered, by latency bucket.
    pub commands: [u64; LATENCY_BOUNDS_US.len() + 1],
    pub latency_sum_us: u64,
}

impl Traffic {
    /// Commands that ran together are recorded together.
    pub fn record(&mut self, commands: u64, latency_us: u64) {
        let bucket = LATENCY_BOUNDS_US.iter().take_while(|&&bound_us| bound_us < latency_us).count();
        self.commands[bucket] += commands;
        self.latency_sum_us = self.latency_sum_us.saturating_add(commands.saturating_mul(latency_us));
    }

    /// Adds that of another worker.
    pub fn add(&mut self, other: &Self) {
        self.connections += other.connections;
        self.buffered_bytes += other.buffered_bytes;
        self.delayed_clients += other.delayed_clients;
        self.evicted_clients += other.evicted_clients;
        self.commands.iter_mut().zip(other.commands).for_each(|(own, other)| *own += other);
        self.latency_sum_us = self.latency_sum_us.saturating_add(other.latency_sum_us);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_bound_and_the_last_takes_the_rest() {
        let mut traffic = Traffic::default();
        traffic.record(2, 50);
        traffic.record(3, 51);
        traffic.record(1, 9_000_000);
        assert_eq!((traffic.commands[0], traffic.commands[1], traffic.commands[16]), (2, 3, 1));
        assert_eq!(traffic.latency_sum_us, 9_000_253);
    }
}
