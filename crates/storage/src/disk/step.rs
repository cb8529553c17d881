//! One bounded piece of a merge: it moves what some neighbouring runs hold in one range of keys into the oldest of them.
//!
//! Each step is committed by itself and frees its inputs, so a merge of any size needs room for one step. Steps on
//! other keys or other runs, and flushes, may be committed meanwhile.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;

use super::run::{Run, RunId, Version};
use super::table::Table;
use crate::keys::{DeletedRanges, KeyRange, all_keys, empty_key, overlap};

/// The part of a store that a step changes.
#[derive(Clone)]
pub struct Extent {
    /// From the target, which is the oldest, to the newest.
    runs: RangeInclusive<RunId>,
    /// The keys that are merged, widened to whole tables of the target.
    rewritten: KeyRange,
}

impl Extent {
    pub fn conflicts(&self, other: &Self) -> bool {
        self.runs.start() <= other.runs.end()
            && other.runs.start() <= self.runs.end()
            && overlap(&self.rewritten, &other.rewritten)
    }

    pub fn is_on(&self, runs: &RangeInclusive<RunId>) -> bool {
        runs.contains(self.runs.start()) && runs.contains(self.runs.end())
    }
}

pub struct Step {
    pub extent: Extent,
    pub keys: KeyRange,
    /// The parts of the runs that it reads, newest first.
    pub inputs: Vec<Run>,
    /// Parts of still newer runs, which it leaves as they are. It drops the rows that they hide.
    pub hiding: Vec<Run>,
    /// The oldest run has nothing to hide, so it gets no tombstones.
    pub is_into_oldest: bool,
    /// About how large the target will be when all keys are merged.
    pub run_bytes: u64,
}

impl Step {
    /// Merges `version.runs[positions]` from `start` on, for about `step_bytes` of input.
    pub fn new(version: &Version, positions: RangeInclusive<usize>, start: Bytes, step_bytes: u64) -> Self {
        let runs = &version.runs[positions];
        let keys = start.clone()..end_after(runs, start, step_bytes);
        let (target, newer) = runs.split_last().expect("a step has a target");
        let replaced = target.tables_in(&keys);
        let rewritten = match replaced.first().zip(replaced.last()) {
            Some((first, last)) => {
                first.keys().start.min(keys.start.clone())..last.keys().end.max(keys.end.clone())
            }
            None => keys.clone(),
        };
        Self {
            inputs: newer.iter().map(|run| run.within(&keys)).chain([target.within(&rewritten)]).collect(),
            hiding: Vec::new(),
            is_into_oldest: version.runs.last().is_some_and(|oldest| oldest.id == target.id),
            run_bytes: runs.iter().map(|run| run.unmasked_bytes()).sum(),
            extent: Extent { runs: target.id..=runs[0].id, rewritten },
            keys,
        }
    }

    /// Rewrites one table of `version.runs[at]`, without the rows that are masked or that newer runs hide.
    pub fn purge(version: &Version, at: usize, table: &Table) -> Self {
        let step = Self::new(version, at..=at, table.keys().start, 0);
        let hiding = version.runs[..at].iter().map(|run| run.within(&step.extent.rewritten)).collect();
        Self { hiding, ..step }
    }

    pub fn rewritten(&self) -> KeyRange {
        self.extent.rewritten.clone()
    }

    pub fn input_bytes(&self) -> u64 {
        self.inputs.iter().map(Run::unmasked_bytes).sum()
    }

    /// The runs with `output` in place of the inputs. `None` if all the target's rows were deleted meanwhile: the
    /// deletions that hide the output may then be gone too.
    pub fn apply(&self, runs: &[Arc<Run>], mut output: Vec<Arc<Table>>) -> Option<Vec<Arc<Run>>> {
        let Extent { runs: ids, rewritten } = &self.extent;
        let at = runs.iter().position(|run| run.id == *ids.start())?;
        let target = &runs[at];
        output.extend(target.tables.iter().filter(|table| !overlap(&table.keys(), rewritten)).cloned());
        output.sort_by(|a, b| a.reader.first_key().cmp(b.reader.first_key()));
        let (mut deleted, mut masked) = (DeletedRanges::clone(&target.deleted), target.masked.clone());
        if !self.is_into_oldest {
            self.inputs.iter().for_each(|input| deleted.extend(&input.deleted));
        }
        masked.remove(rewritten);
        let mut runs = runs.to_vec();
        runs[at] = Arc::new(Run::new(*ids.start(), output, Arc::new(deleted), masked));
        for newer in runs[..at].iter_mut().filter(|run| ids.contains(&run.id)) {
            *newer = Arc::new(newer.without(&self.keys));
        }
        Some(runs)
    }
}

/// The end of the last table of `run` before `key`. A step from there leaves no table half rewritten.
pub fn table_boundary(run: &Run, key: &[u8]) -> Bytes {
    let before = run.tables.partition_point(|table| table.reader.last_key() < key);
    run.tables[..before].last().map_or_else(empty_key, |table| table.keys().end)
}

/// The end of one of the target's tables, unless the newer runs have far more than it has.
fn end_after(runs: &[Arc<Run>], start: Bytes, step_bytes: u64) -> Bytes {
    let rest = start..all_keys().end;
    let mut tables: Vec<_> = runs.iter().map(|run| run.tables_in(&rest).iter().peekable()).collect();
    let mut bytes = 0;
    loop {
        let heads = tables.iter_mut().enumerate().filter_map(|(at, tables)| Some((at, *tables.peek()?)));
        let Some((at, table)) = heads.min_by(|a, b| a.1.reader.last_key().cmp(b.1.reader.last_key())) else {
            return rest.end;
        };
        tables[at].next();
        bytes += table.info.file_bytes;
        if bytes >= if at + 1 == runs.len() { step_bytes } else { 2 * step_bytes } {
            let is_last = tables.iter_mut().all(|tables| tables.peek().is_none());
            return if is_last { rest.end } else { table.keys().end };
        }
    }
}
