//! Slowing a group's writers, so that a follower that is far behind can catch up.
//!
//! The leader measures how fast each such follower takes data in, and holds writes to two thirds of that. A follower
//! that is down, stuck or many times slower than the writers is left behind instead.

use ids::{LogIndex, ReplicaId};

use super::Replica;
use super::reconfigure::CAUGHT_UP_BYTES;
use crate::host::Host;
use crate::message::Body;

/// Rates are sampled this often, and smoothed over about this many samples.
const SAMPLE_MS: u64 = 250;
const SMOOTHED_SAMPLES: u32 = 6;
/// The part of a follower's rate that writers get. The rest shrinks its backlog.
const WRITERS_PART: f64 = 2.0 / 3.0;
/// Writers don't wait for a follower that has less than this part of their own rate.
const HOPELESS_PART: f64 = 1.0 / 8.0;
/// Nor for one that has taken nothing for this long.
const STUCK_MS: u64 = 2_000;

/// A follower that had caught up may fall behind by this many windows, so that a short stall slows nobody.
const SLACK_WINDOWS: u64 = 16;
const LEAST_SLACK_BYTES: u64 = 16 << 20;
/// A snapshot slows nobody until the writes since its start fill this part of the log that can be kept for it.
const FREE_PART_OF_LOG: f64 = 0.25;

/// Writers that pause can save up for this long.
const BURST_MS: f64 = 50.0;

/// A token bucket for one group's entries. All rates are in bytes per millisecond.
#[derive(Default)]
pub(super) struct Pacing {
    /// `None` while writers are free.
    rate: Option<f64>,
    credit_bytes: f64,
    credited_ms: u64,
    /// What was written since the last sample, and when that was taken.
    written_bytes: u64,
    sampled_ms: u64,
}

impl Pacing {
    pub fn charge(&mut self, bytes: usize) {
        self.written_bytes += bytes as u64;
        self.credit_bytes -= bytes as f64;
    }

    pub fn refill(&mut self, now_ms: u64) {
        let elapsed_ms = (now_ms - std::mem::replace(&mut self.credited_ms, now_ms)) as f64;
        self.credit_bytes =
            self.rate.map_or(0.0, |rate| (self.credit_bytes + rate * elapsed_ms).min(rate * BURST_MS));
    }

    /// Whether writers must wait, with `open_bytes` that are in no entry yet.
    pub fn holds_back(&self, open_bytes: usize) -> bool {
        self.rate.is_some() && self.credit_bytes < open_bytes as f64
    }

    /// When a debt will be paid off.
    pub fn due_ms(&self) -> Option<u64> {
        let rate = self.rate.filter(|_| self.credit_bytes < 0.0)?;
        Some(self.credited_ms.saturating_add((-self.credit_bytes / rate).ceil() as u64))
    }
}

#[derive(Clone, Copy, Default)]
struct Rates {
    follower: f64,
    /// That of the writers while nothing holds them back.
    writers: f64,
}

/// How one follower is doing.
#[derive(Default)]
pub(super) struct CatchUp {
    /// Whether it has been close to the leader since it was linked, and has not used up its slack.
    is_caught_up: bool,
    /// The entry that it last said it was applying, and when.
    applying: Option<(LogIndex, u64)>,
    /// The last entry that it is done with.
    index: LogIndex,
    /// Entries and rows of a snapshot that it has taken since the last sample, and when it last took any.
    taken_bytes: u64,
    taken_ms: Option<u64>,
    /// These count from when it fell behind.
    samples: u32,
    rates: Rates,
}

impl CatchUp {
    pub fn count_taken(&mut self, bytes: u64, now_ms: u64) {
        self.taken_bytes += bytes;
        self.taken_ms = Some(now_ms);
    }

    /// Takes a sample, and returns the rate to hold writers to. `log_part` is how much of the log that can be kept for
    /// the follower is taken.
    fn sample(&mut self, sample: Rates, are_writers_free: bool, log_part: f64) -> Option<f64> {
        let (rates, earlier_samples) = (&mut self.rates, self.samples);
        self.samples = SMOOTHED_SAMPLES.min(earlier_samples + 1);
        // The first sample covers only part of its time.
        if earlier_samples == 0 {
            return None;
        }
        rates.follower += (sample.follower - rates.follower) / f64::from(earlier_samples);
        if are_writers_free || sample.writers > rates.writers {
            rates.writers += (sample.writers - rates.writers) / f64::from(earlier_samples);
        }
        let least = rates.writers * HOPELESS_PART;
        // The fuller the log, the slower the writers: if it overflows, the follower needs another snapshot.
        let rate = WRITERS_PART * (rates.follower * (1.0 - log_part)).max(least);
        (rates.follower > least && rate < rates.writers).then_some(rate)
    }
}

impl Replica {
    /// A follower acknowledges entries before it applies them, so only it knows that its store is behind.
    pub(super) fn report_backlog(&self, host: &mut Host) {
        if self.committed_unapplied_bytes() > CAUGHT_UP_BYTES
            && let Some(leader) = self.consensus.leader().filter(|&leader| leader != self.id)
        {
            self.send(host, leader, Body::Applying { index: self.applied_index() }, false);
        }
    }

    pub(super) fn record_applying(&mut self, follower: ReplicaId, index: LogIndex, now_ms: u64) {
        if let Some(follower) = self.follower_mut(follower) {
            follower.catch_up.applying = Some((index, now_ms));
        }
    }

    /// Decides anew how fast writers may go.
    pub(super) fn tick_pacing(&mut self, host: &Host) {
        let Some(mut leadership) = self.leadership.take() else { return };
        let pacing = &mut leadership.pacing;
        let elapsed_ms = host.now_ms - pacing.sampled_ms;
        let per_ms = |bytes: &mut u64| std::mem::take(bytes) as f64 / elapsed_ms as f64;
        let writers = (elapsed_ms >= SAMPLE_MS).then(|| per_ms(&mut pacing.written_bytes));
        let (mut rate, mut is_any_behind) = (None, false);
        for (&id, follower) in &mut leadership.followers {
            let catch_up = &mut follower.catch_up;
            if !self.is_catching_up(host, id, catch_up) {
                (catch_up.samples, catch_up.rates, catch_up.taken_bytes) = Default::default();
                continue;
            }
            is_any_behind = true;
            let Some(writers) = writers else { continue };
            let sample = Rates { follower: per_ms(&mut catch_up.taken_bytes), writers };
            let snapshot_index = self.transfers.get(&id).map(|transfer| transfer.at.index);
            let log_part = self.part_of_kept_log(host, snapshot_index.unwrap_or(self.consensus.matched(id)));
            let wanted = catch_up.sample(sample, pacing.rate.is_none(), log_part);
            let wanted = wanted.filter(|_| snapshot_index.is_none() || log_part >= FREE_PART_OF_LOG);
            rate = rate.into_iter().chain(wanted).reduce(f64::min);
        }
        pacing.refill(host.now_ms);
        if writers.is_some() {
            pacing.sampled_ms = host.now_ms;
        }
        if writers.is_some() || !is_any_behind {
            if pacing.rate.is_none() && rate.is_some() {
                tracing::info!(group = self.group, "slowing writes until a follower has caught up");
            }
            pacing.rate = rate;
        }
        self.leadership = Some(leadership);
    }

    /// Notes how far a follower has come. Returns whether it is behind, and yet moves.
    fn is_catching_up(&self, host: &Host, id: ReplicaId, catch_up: &mut CatchUp) -> bool {
        catch_up.applying.take_if(|(_, said_ms)| host.now_ms - *said_ms > host.election_timeout_ms());
        let index =
            self.consensus.matched(id).min(catch_up.applying.map_or(LogIndex::MAX, |(index, _)| index));
        let before = std::mem::replace(&mut catch_up.index, index);
        // The first answer of a term, or after a snapshot, tells of entries that were not sent.
        if (self.log().base_index()..index).contains(&before) {
            catch_up.count_taken(self.log().bytes_between(before, index), host.now_ms);
        }
        let slack_bytes = match catch_up.is_caught_up && self.members.votes(id) {
            true => (SLACK_WINDOWS * host.window_bytes).max(LEAST_SLACK_BYTES),
            false => CAUGHT_UP_BYTES,
        };
        let is_up = host.is_up(self.group, id);
        let is_close = self.log().bytes_between(index, self.committed_index()) <= slack_bytes;
        catch_up.is_caught_up = is_up && is_close && !self.transfers.contains_key(&id);
        is_up
            && !catch_up.is_caught_up
            && catch_up.taken_ms.is_some_and(|at_ms| host.now_ms - at_ms < STUCK_MS)
    }

    /// When writers that are held back may go on.
    pub(crate) fn pacing_due_ms(&self) -> Option<u64> {
        self.leadership.as_ref()?.pacing.due_ms()
    }

    fn part_of_kept_log(&self, host: &Host, index: LogIndex) -> f64 {
        let segments = self.log().segment_after(index).zip(host.log.segments());
        segments.map_or(0.0, |(first, (_, newest))| {
            f64::from(newest - first) / f64::from(host.kept_segments.max(1))
        })
    }
}
