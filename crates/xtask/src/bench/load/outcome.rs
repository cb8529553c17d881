//! What a run measured.

use std::time::Duration;

#[derive(Default)]
pub struct Outcome {
    pub operations: u64,
    pub elapsed: Duration,
    /// Of whole batches. Rising, once the run has ended.
    latencies: Vec<Duration>,
    /// The operations that ended in each second.
    by_second: Vec<u64>,
}

impl Outcome {
    pub(super) fn record(&mut self, operations: u64, latency: Duration, since_start: Duration) {
        let second = since_start.as_secs() as usize;
        self.by_second.resize(self.by_second.len().max(second + 1), 0);
        self.by_second[second] += operations;
        self.operations += operations;
        self.latencies.push(latency);
    }

    /// A batch that is stuck at the end must not vanish from the tail, so it takes their ages.
    pub(super) fn end(&mut self, elapsed: Duration, unanswered: impl Iterator<Item = Duration>) {
        let slowest = self.latencies.iter().max().copied().unwrap_or_default();
        self.latencies.extend(unanswered.filter(|age| *age > slowest));
        self.latencies.sort_unstable();
        self.by_second.resize(elapsed.as_secs() as usize, 0);
        self.elapsed = elapsed;
    }

    pub fn per_second(&self) -> f64 {
        self.operations as f64 / self.elapsed.as_secs_f64()
    }

    /// Leaves out the last second, unless it is whole.
    pub fn by_second(&self) -> &[u64] {
        &self.by_second
    }

    pub fn per_second_in_last_quarter(&self) -> f64 {
        let late = &self.by_second[self.by_second.len() * 3 / 4..];
        late.iter().sum::<u64>() as f64 / late.len() as f64
    }

    pub fn percentile(&self, percent: f64) -> Duration {
        let rank = (self.latencies.len() as f64 * percent / 100.0).ceil() as usize;
        self.latencies.get(rank.saturating_sub(1)).copied().unwrap_or_default()
    }
}
