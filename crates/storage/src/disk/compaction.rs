//! Which runs to merge.
//!
//! Neighbouring runs of like size are merged, which rewrites a row few times. That alone would let dead
//! rows pile up, so all runs are merged once samples show much garbage.

use std::ops::Range;
use std::sync::Arc;

use super::filter::Probe;
use super::run::{Run, Version};
use super::table::Sample;
use crate::Result;
use crate::budget::Budget;

const MIN_RUNS_PER_MERGE: usize = 6;
/// Each input takes a read buffer and an open file.
const MAX_RUNS_PER_MERGE: usize = 24;
const SAMPLES_PER_RUN: usize = 128;
/// Range tombstones stay in memory and in the manifest until a merge reaches the oldest run.
const TOLERATED_RANGES: u64 = 16_384;
/// A large store tolerates more, so that each costs no more rewriting than this.
const BYTES_PER_TOLERATED_RANGE: u64 = 256 << 10;

/// With more runs than this, merges hurry.
const USUAL_RUNS: f64 = 12.0;
const USUAL_MERGE_SHARE: f64 = 1.5;

/// Long merges have a thread of their own, so that short ones keep the number of runs down meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Short,
    Long,
}

/// An estimate of the bytes that merging all runs would free.
#[derive(Default)]
pub struct Garbage {
    /// Under range tombstones.
    hidden_bytes: u64,
    /// Tombstones, and rows that have a newer version.
    replaced_bytes: u64,
}

impl Garbage {
    pub fn estimate(runs: &[Arc<Run>]) -> Result<Self> {
        let mut garbage = Self::default();
        for (position, run) in runs.iter().enumerate() {
            let newer = &runs[..position];
            let count: usize = run.tables.iter().map(|table| table.info.samples.len()).sum();
            let step = count.div_ceil(SAMPLES_PER_RUN).max(1);
            let samples = run.tables.iter().flat_map(|table| {
                // The first is no fair sample. A store begins with rows that outlast every deletion.
                let samples = &table.info.samples[usize::from(table.info.samples.len() > 1)..];
                let bytes = table.info.file_bytes / samples.len() as u64;
                samples.iter().map(move |sample| (sample, bytes * step as u64))
            });
            for (sample, bytes) in samples.step_by(step) {
                if newer.iter().any(|run| run.deleted.covers(&sample.key)) {
                    garbage.hidden_bytes += bytes;
                } else if sample.is_tombstone || is_replaced(sample, newer)? {
                    garbage.replaced_bytes += bytes;
                }
            }
        }
        Ok(garbage)
    }
}

fn is_replaced(sample: &Sample, newer: &[Arc<Run>]) -> Result<bool> {
    let probe = Probe::new(sample.key_hash);
    for table in newer.iter().filter_map(|run| run.tables_from(&sample.key).first()) {
        if table.filter.peek(&probe)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn total_bytes(runs: &[Arc<Run>]) -> u64 {
    runs.iter().map(|run| run.file_bytes).sum()
}

/// The bytes that a merge may write for each that is applied meanwhile.
pub fn merge_share(inputs: &[Arc<Run>], runs: usize, free_bytes: u64) -> f64 {
    // The longer it takes, the more is written meanwhile, and that needs room too.
    if free_bytes / 2 < total_bytes(inputs) {
        return f64::MAX;
    }
    USUAL_MERGE_SHARE * (runs as f64 / USUAL_RUNS).max(1.0).powi(2)
}

fn needs_full_merge(version: &Version, budget: &Budget) -> bool {
    let Garbage { hidden_bytes, replaced_bytes } = version.garbage;
    let total_bytes = total_bytes(&version.runs);
    // Without this slack, a small store would be rewritten at every other flush.
    let slack_bytes = 2 * budget.buffer_bytes as u64;
    hidden_bytes > total_bytes / 5
        || hidden_bytes + replaced_bytes > slack_bytes.max(total_bytes / 2)
        || version.runs.iter().map(|run| run.deleted.len() as u64).sum::<u64>()
            > TOLERATED_RANGES.max(total_bytes / BYTES_PER_TOLERATED_RANGE)
}

/// The runs from `start` on that are not far bigger than those before them.
fn tier(
    runs: &[Arc<Run>],
    start: usize,
    budget: &Budget,
    is_free: impl Fn(&Arc<Run>) -> bool,
) -> Range<usize> {
    let mut largest_bytes = runs[start].file_bytes.max(budget.buffer_bytes as u64 / 64);
    let alike = runs[start..].iter().take(MAX_RUNS_PER_MERGE).take_while(|run| {
        let is_alike = run.file_bytes <= largest_bytes * 5 / 2;
        largest_bytes = largest_bytes.max(run.file_bytes);
        is_alike && is_free(run)
    });
    start..start + alike.count()
}

/// The next merge to start, given the inputs of the merge that runs in each lane.
///
/// One that would not fit in `free_bytes` is passed over: it would stop all writes, deletions too, on a
/// disk that has room for them.
pub fn plan(
    version: &Version,
    budget: &Budget,
    busy: &[Vec<Arc<Run>>; 2],
    free_bytes: u64,
) -> Option<(Lane, Range<usize>)> {
    let runs = &version.runs;
    // The margin is for the estimate's error, and for what else is written meanwhile.
    let fits = |output_bytes: u64| output_bytes + output_bytes / 4 <= free_bytes;
    let live_bytes =
        total_bytes(runs).saturating_sub(version.garbage.hidden_bytes + version.garbage.replaced_bytes);
    let is_idle = |lane: Lane| busy[lane as usize].is_empty();
    let in_lane = |inputs: Range<usize>| {
        let is_short = total_bytes(&runs[inputs.clone()]) <= 16 * budget.buffer_bytes as u64;
        (if is_short { Lane::Short } else { Lane::Long }, inputs)
    };
    if is_idle(Lane::Long) && runs.len() > 1 && needs_full_merge(version, budget) && fits(live_bytes) {
        return is_idle(Lane::Short).then(|| in_lane(0..runs.len()));
    }
    let is_free = |run: &Arc<Run>| !busy.iter().flatten().any(|input| Arc::ptr_eq(input, run));
    (0..runs.len())
        .map(|start| tier(runs, start, budget, is_free))
        .filter(|inputs| inputs.len() >= MIN_RUNS_PER_MERGE && fits(total_bytes(&runs[inputs.clone()])))
        .map(in_lane)
        .find(|(lane, _)| is_idle(*lane))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// Plans for six runs of 1 MiB that are newer than six of 100 MiB.
    fn planned(hidden_mib: u64, free_mib: u64) -> Option<Range<usize>> {
        let run = |mib| {
            let mut run = Run::new(Vec::new(), Default::default());
            run.file_bytes = mib * MIB;
            Arc::new(run)
        };
        let runs = [[1; 6], [100; 6]].concat().into_iter().map(run).collect();
        let garbage = Garbage { hidden_bytes: hidden_mib * MIB, replaced_bytes: 0 };
        let version = Version { runs, garbage, ..Version::default() };
        plan(&version, &Budget::new(64 << 20), &Default::default(), free_mib * MIB).map(|(_, inputs)| inputs)
    }

    #[test]
    fn a_merge_that_would_not_fit_is_passed_over() {
        assert_eq!(planned(300, 1000), Some(0..12));
        assert_eq!(planned(300, 200), Some(0..6));
        assert_eq!(planned(300, 1), None);
    }

    #[test]
    fn a_merge_of_deleted_rows_needs_no_room() {
        assert_eq!(planned(606, 0), Some(0..12));
    }
}
