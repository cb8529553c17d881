//! Which step a store merges next.
//!
//! Neighbouring runs of like size are merged as a *tier*, which rewrites a row few times. That alone would let dead
//! rows pile up, so a *sweep* goes round the keys and merges all runs there into the oldest. The keys that it comes to
//! have gathered garbage for longest, about twice the average. So it keeps the files at 1.5 times the live rows for
//! half the writes that merging whole runs would take.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use bytes::Bytes;

use crate::background::MERGE_THREADS;
use crate::budget::Budget;
use crate::disk::{Extent, Run, RunId, SPARE_TIME, Step, Version, table_boundary};
use crate::keys::{all_keys, empty_key};
use crate::space::Space;

const MIN_RUNS_PER_TIER: usize = 6;
/// Each input takes a read buffer and an open file.
const MAX_RUNS_PER_STEP: usize = 24;
/// With more runs than this, tiers hurry.
const USUAL_RUNS: f64 = 12.0;
/// A sweep takes the newer runs away by itself, and a key is in only half of them. So tiers wait for this many.
const RUNS_WHILE_SWEEPING: usize = 20;
/// But not those of runs so small that a sweep frees them only after a whole round.
const SMALL_RUN_TABLES: usize = 2;
/// Writers are slowed from this many runs on, and more with each.
const SLOW_RUNS: f64 = 24.0;
/// About how often the tiers of a large store write each row.
const TIER_REWRITES: f64 = 3.0;
const TIER_SHARE: f64 = 1.5;
/// With this, a sweep that keeps up stays short of [`SLOW_DEBT`].
const SWEEP_GAIN: f64 = 2.0;
/// A step frees nothing until it ends, and a small store can't wait long for that.
const LEAST_SHARE: f64 = 1.0;
/// Writers are slowed from this debt of garbage on.
const SLOW_DEBT: f64 = 0.5;
/// After a deletion, the files must shrink by this much for each byte that is written.
const REPAID_PER_BYTE: f64 = 0.25;

/// Range tombstones stay in memory and in the manifest until a merge reaches the oldest run.
const TOLERATED_RANGES: u64 = 16_384;
/// A large store tolerates more, so that each costs no more rewriting than this.
const BYTES_PER_TOLERATED_RANGE: u64 = 256 << 10;

/// Runs that are being merged into the oldest of them, from the first key to the last.
struct Tier {
    runs: RangeInclusive<RunId>,
    cursor: Bytes,
}

/// What a store needs so that its merges keep up.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// The bytes that merges may write for each that is applied.
    pub share: f64,
    /// How many times as long writers must take for a byte as a merge does.
    pub slowdown: f64,
}

impl Demand {
    pub fn max(self, other: Self) -> Self {
        Self { share: self.share.max(other.share), slowdown: self.slowdown.max(other.slowdown) }
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Sweep,
    /// Rewrites a table without its masked rows.
    Trim,
    /// Rewrites a table without the rows that newer runs hide. It is the one way to free those on a full disk.
    Purge,
    Tier(usize),
}

pub struct Planner {
    /// Newest first.
    tiers: Vec<Tier>,
    sweep_cursor: Bytes,
    purge_cursor: Bytes,
    /// Whether the store is quiet, and gives back nearly all its garbage.
    is_tidying: bool,
    /// What the last step was. Tiers and sweeps take turns, so that neither starves.
    was_tier: bool,
    /// Writers are slowed while the files are larger than this.
    allowed_bytes: f64,
    /// The node's intake when that was set.
    intake_bytes: u64,
}

impl Planner {
    pub fn new() -> Self {
        Self {
            tiers: Vec::new(),
            sweep_cursor: empty_key(),
            purge_cursor: empty_key(),
            is_tidying: false,
            was_tier: true,
            allowed_bytes: f64::MAX,
            intake_bytes: 0,
        }
    }

    /// The most urgent step that conflicts with none of `busy`. The next call goes on after it, even if it fails.
    ///
    /// One that would not fit on the disk is passed over: it would stop all writes, deletions too, on a disk that has
    /// room for them. A step over several runs frees their tables only later, so it must leave room for a purge.
    pub fn next(&mut self, version: &Version, space: &Space, mut busy: Vec<Extent>) -> Option<Step> {
        let (garbage, debt) = (&version.garbage, space.debt(version));
        let tolerated_bytes = space.tolerated_when_quiet(version) / if self.is_tidying { 4 } else { 1 };
        self.is_tidying = space.is_quiet && garbage.bytes() > tolerated_bytes;
        self.review_tiers(version, &space.budget, debt > 0.0, &busy);

        let mut kinds: VecDeque<_> = (0..self.tiers.len()).map(Kind::Tier).collect();
        if self.is_tidying || debt > 0.0 {
            let kind = if garbage.masked_bytes > garbage.dead_bytes { Kind::Trim } else { Kind::Sweep };
            kinds.insert(if self.was_tier { 0 } else { kinds.len() }, kind);
        }
        let live_share = version.live_bytes() as f64 / version.file_bytes().max(1) as f64;
        while let Some(kind) = kinds.pop_front() {
            let Some(step) = self.step_of(kind, version, space.step_bytes()) else { continue };
            let needed_bytes = match step.inputs.len() {
                1 => (step.input_bytes() as f64 * live_share) as u64,
                _ => step.input_bytes() + space.largest_table_bytes,
            };
            if busy.iter().any(|extent| extent.conflicts(&step.extent)) {
                // Less urgent steps must not keep it waiting.
                busy.push(step.extent);
            } else if needed_bytes <= space.free_bytes {
                self.pass(kind, &step);
                return Some(step);
            } else if matches!(kind, Kind::Sweep) {
                kinds.push_back(Kind::Trim);
                // The filters make a few live rows look hidden, which must not keep it going.
                if garbage.hidden_bytes() > space.tolerated_when_quiet(version) {
                    kinds.push_back(Kind::Purge);
                }
            }
        }
        None
    }

    /// It follows the runs and the garbage in proportion, so that merges settle at a steady pace.
    pub fn demand(&mut self, version: &Version, space: &Space) -> Demand {
        let (runs, debt) = (version.runs.len() as f64, space.debt(version));
        // About what a sweep writes for each byte that it frees.
        let rewrites = (version.live_bytes() as f64 / space.garbage_at(1.0, version)).max(0.25);
        let excess = self.excess(version, space);
        // Near the limit, the sweep may get only a third of the time.
        let for_garbage = rewrites * excess * (1.0 + 2.0 * excess);
        let slowdown = for_garbage.max(TIER_REWRITES * (runs - SLOW_RUNS) / USUAL_RUNS);
        if self.is_tidying || debt > 1.0 {
            let is_urgent = debt > 1.0 || space.is_short();
            return Demand { share: if is_urgent { f64::MAX } else { SPARE_TIME }, slowdown };
        }
        let for_tiers = if self.tiers.is_empty() { 0.0 } else { TIER_SHARE * (runs / USUAL_RUNS).max(1.0) };
        let share = (for_tiers + SWEEP_GAIN * rewrites * debt.max(0.0)).max(LEAST_SHARE);
        // Merges do not rest while writers wait for them.
        Demand { share: share.max(MERGE_THREADS as f64 * slowdown), slowdown }
    }

    /// How far the files have grown from where writers are slowed, at 0, to the limit, at 1.
    fn excess(&mut self, version: &Version, space: &Space) -> f64 {
        let (file_bytes, live_bytes) = (version.file_bytes() as f64, version.live_bytes() as f64);
        let (slow_bytes, limit_bytes) =
            (space.garbage_at(SLOW_DEBT, version), space.garbage_at(1.0, version));
        // A deletion makes garbage at once. Writers pay for it only as they write on.
        let added_bytes = space.intake_bytes - std::mem::replace(&mut self.intake_bytes, space.intake_bytes);
        let allowed_bytes = self.allowed_bytes - REPAID_PER_BYTE * added_bytes as f64;
        self.allowed_bytes = allowed_bytes.min(file_bytes).max(live_bytes + slow_bytes);
        ((file_bytes - self.allowed_bytes) / (limit_bytes - slow_bytes)).clamp(0.0, 2.0)
    }

    /// Moves on past `step`.
    fn pass(&mut self, kind: Kind, step: &Step) {
        self.was_tier = matches!(kind, Kind::Tier(_));
        let is_last = step.keys.end == all_keys().end;
        match kind {
            Kind::Tier(at) => self.tiers[at].cursor = step.keys.end.clone(),
            Kind::Sweep => self.sweep_cursor = if is_last { empty_key() } else { step.keys.end.clone() },
            Kind::Purge => self.purge_cursor = step.keys.end.clone(),
            Kind::Trim => {}
        }
    }

    fn step_of(&self, kind: Kind, version: &Version, step_bytes: u64) -> Option<Step> {
        let runs = &version.runs;
        match kind {
            Kind::Sweep => {
                let oldest = runs.len().checked_sub(1)?;
                let mut start = version.garbage.next_stretch(&self.sweep_cursor)?;
                let positions = self.newest_swept(version).min(oldest)..=oldest;
                if start != self.sweep_cursor {
                    let boundary = table_boundary(&runs[oldest], &start);
                    // Only if the step then still reaches the garbage.
                    if Step::new(version, positions.clone(), boundary.clone(), step_bytes).keys.end > start {
                        start = boundary;
                    }
                }
                Some(Step::new(version, positions, start, step_bytes))
            }
            Kind::Trim => {
                let (at, run) = runs.iter().enumerate().max_by_key(|(_, run)| run.masked_bytes)?;
                let table = run.tables.iter().find(|table| run.masked.overlaps(&table.keys()))?;
                Some(Step::new(version, at..=at, table.keys().start, 0))
            }
            Kind::Purge => {
                let (at, key) = version.garbage.next_hidden(&self.purge_cursor)?;
                Some(Step::purge(version, at, runs[at].table_for(key)?))
            }
            Kind::Tier(at) => {
                let (positions, start) = self.tiers[at].rest(version)?;
                Some(Step::new(version, positions, start, step_bytes))
            }
        }
    }

    /// A sweep leaves small tiers alone. Each step of theirs spans all keys, so the two could never run at once.
    fn newest_swept(&self, version: &Version) -> usize {
        let mut bytes = 0;
        let small = version.runs.iter().take_while(|run| {
            bytes += run.unmasked_bytes();
            bytes <= version.garbage.dead_bytes / 4
        });
        let ends_tier =
            |(_, run): &(usize, &Arc<Run>)| self.tiers.iter().any(|tier| *tier.runs.start() == run.id);
        let after_tiers = small.enumerate().filter(ends_tier).last().map_or(0, |(at, _)| at + 1);
        after_tiers.max(version.runs.len().saturating_sub(2 * MAX_RUNS_PER_STEP))
    }

    /// Ends the tiers that are done, and begins those that are due.
    fn review_tiers(&mut self, version: &Version, budget: &Budget, is_sweeping: bool, busy: &[Extent]) {
        // The runs of a last step look unmerged until it is committed.
        self.tiers.retain(|tier| tier.rest(version).is_some() || busy.iter().any(|it| it.is_on(&tier.runs)));
        let runs = &version.runs;
        let ranges: u64 = runs.iter().map(|run| run.deleted.len() as u64).sum();
        if self.tiers.is_empty()
            && ranges > TOLERATED_RANGES.max(version.file_bytes() / BYTES_PER_TOLERATED_RANGE)
        {
            self.begin_tier(version, runs.len().saturating_sub(MAX_RUNS_PER_STEP)..runs.len());
        }
        let is_left_to_sweep = |run: &Arc<Run>| {
            is_sweeping && runs.len() <= RUNS_WHILE_SWEEPING && run.tables.len() > SMALL_RUN_TABLES
        };
        for start in 0..runs.len() {
            let count = self.alike(&runs[start..], budget).take_while(|run| !is_left_to_sweep(run)).count();
            if count >= MIN_RUNS_PER_TIER {
                self.begin_tier(version, start..start + count);
            }
        }
        // Runs of ever larger sizes would otherwise slow writers for good.
        if self.tiers.is_empty() && runs.len() as f64 > SLOW_RUNS {
            self.begin_tier(version, 0..MIN_RUNS_PER_TIER);
        }
    }

    fn begin_tier(&mut self, version: &Version, positions: Range<usize>) {
        let runs = version.runs[positions.end - 1].id..=version.runs[positions.start].id;
        let at = self.tiers.partition_point(|tier| tier.runs.start() > runs.start());
        self.tiers.insert(at, Tier { runs, cursor: empty_key() });
    }

    /// The first runs that are in no tier, and not far bigger than those before them.
    fn alike<'a>(&self, runs: &'a [Arc<Run>], budget: &Budget) -> impl Iterator<Item = &'a Arc<Run>> {
        let mut largest_bytes = runs[0].unmasked_bytes().max(budget.buffer_bytes as u64 / 64);
        runs.iter().take(MAX_RUNS_PER_STEP).take_while(move |run| {
            let is_alike = run.unmasked_bytes() <= largest_bytes * 5 / 2;
            largest_bytes = largest_bytes.max(run.unmasked_bytes());
            is_alike && self.tiers.iter().all(|tier| !tier.runs.contains(&run.id))
        })
    }
}

impl Tier {
    /// Its runs and the key to go on from, unless it is done.
    fn rest(&self, version: &Version) -> Option<(RangeInclusive<usize>, Bytes)> {
        let newest = version.runs.iter().position(|run| self.runs.contains(&run.id))?;
        let target = version.runs.iter().rposition(|run| self.runs.contains(&run.id))?;
        let next = version.runs[newest..target].iter().filter_map(|run| run.next_key(&self.cursor)).min()?;
        Some((newest..=target, table_boundary(&version.runs[target], &next).max(self.cursor.clone())))
    }
}
