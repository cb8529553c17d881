//! The cluster's recent past as this node saw it. It lives in memory, and starts anew with the node.

mod events;

use std::collections::VecDeque;

use foldhash::HashMap;
use protocol::{LATENCY_BOUNDS_US, Now, Status, Traffic};
use serde::Serialize;
use utoipa::ToSchema;

use self::events::Tone;

const KEPT_EVENTS: usize = 100;
const KEPT_SAMPLES: usize = 300;

#[derive(Clone, Serialize, ToSchema)]
struct Event {
    /// Unix time at which this node noticed it.
    at_ms: u64,
    tone: Tone,
    text: String,
}

/// All nodes' commands over about one second. Without commands there is no latency.
#[derive(Clone, Serialize, ToSchema)]
struct Sample {
    at_ms: u64,
    commands_per_second: f64,
    p50_us: Option<u64>,
    p99_us: Option<u64>,
    connections: u64,
}

/// Both lists start with the oldest.
#[derive(Serialize, ToSchema)]
pub struct Activity {
    events: Vec<Event>,
    samples: Vec<Sample>,
}

#[derive(Default)]
pub struct History {
    status: Status,
    events: VecDeque<Event>,
    samples: VecDeque<Sample>,
    /// By node id, as of `sampled_ms`.
    traffic: HashMap<String, Traffic>,
    sampled_ms: u64,
}

impl History {
    pub fn activity(&self) -> Activity {
        Activity { events: self.events.clone().into(), samples: self.samples.clone().into() }
    }

    pub fn record_changes(&mut self, status: &Status, now: Now) {
        for (tone, text) in events::between(&self.status, status) {
            push_within(&mut self.events, Event { at_ms: now.wall_us / 1000, tone, text }, KEPT_EVENTS);
        }
        self.status.clone_from(status);
    }

    pub fn sample(&mut self, status: &Status, now: Now) {
        let traffic = status.nodes.iter().filter_map(|node| Some((node.id.clone(), node.traffic?))).collect();
        let before = std::mem::replace(&mut self.traffic, traffic);
        let elapsed_ms = now.steady_ms - std::mem::replace(&mut self.sampled_ms, now.steady_ms);
        let mut commands = Traffic::default().commands;
        for (after, before) in self.traffic.iter().filter_map(|(id, after)| Some((after, before.get(id)?))) {
            for ((sum, after), before) in commands.iter_mut().zip(after.commands).zip(before.commands) {
                // A node that restarted counts from zero.
                *sum += after.saturating_sub(before);
            }
        }
        let sample = Sample {
            at_ms: now.wall_us / 1000,
            commands_per_second: (commands.iter().sum::<u64>() as f64 * 1e3 / elapsed_ms.max(1) as f64)
                .round(),
            p50_us: quantile_us(&commands, 0.5),
            p99_us: quantile_us(&commands, 0.99),
            connections: self.traffic.values().map(|traffic| traffic.connections).sum(),
        };
        push_within(&mut self.samples, sample, KEPT_SAMPLES);
    }
}

fn push_within<T>(queue: &mut VecDeque<T>, item: T, limit: usize) {
    if queue.len() == limit {
        queue.pop_front();
    }
    queue.push_back(item);
}

/// Interpolates within a bucket, as Prometheus does. The last bucket has no width.
fn quantile_us(buckets: &[u64], quantile: f64) -> Option<u64> {
    let mut rank = buckets.iter().sum::<u64>() as f64 * quantile;
    let mut lower_us = 0;
    for (index, &count) in buckets.iter().enumerate() {
        let upper_us = LATENCY_BOUNDS_US.get(index).copied().unwrap_or(lower_us);
        if count > 0 && rank <= count as f64 {
            return Some(lower_us + ((upper_us - lower_us) as f64 * rank / count as f64) as u64);
        }
        rank -= count as f64;
        lower_us = upper_us;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_lie_within_their_bucket() {
        let mut buckets = Traffic::default().commands;
        assert_eq!(quantile_us(&buckets, 0.5), None);
        (buckets[1], buckets[16]) = (8, 2);
        assert_eq!(quantile_us(&buckets, 0.4), Some(75));
        assert_eq!(quantile_us(&buckets, 0.99), Some(5_000_000));
    }
}
