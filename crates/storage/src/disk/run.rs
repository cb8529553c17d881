//! Sorted runs, and the list of them that is a store's durable state.

use std::sync::Arc;

use bytes::Bytes;

use super::filter::{Probe, hash_key};
use super::garbage::Garbage;
use super::patience::Patience;
use super::table::Table;
use crate::keys::{DeletedRanges, KeyRange, all_keys, prefix};
use crate::merge::{Entries, Layer};
use crate::prefetch::prefetch;
use crate::{Direction, Result};

/// How many runs' filters a lookup fetches from memory at once.
const PREFETCHED_RUNS: usize = 16;

/// Names a run while merges change it. A newer run has a greater one, and none is used twice in a process.
pub type RunId = u64;

/// Tables in key order that do not overlap.
pub struct Run {
    pub id: RunId,
    pub tables: Vec<Arc<Table>>,
    /// What it hides of older runs.
    pub deleted: Arc<DeletedRanges>,
    /// Where its own rows no longer count, because they were merged into an older run.
    pub masked: DeletedRanges,
    pub file_bytes: u64,
    /// An estimate of the part of that which is masked.
    pub masked_bytes: u64,
    /// Of each table's first and last key, packed so that the search for a table stays in the processor's cache.
    prefixes: Vec<(u64, u64)>,
}

impl Run {
    pub fn new(
        id: RunId,
        tables: Vec<Arc<Table>>,
        deleted: Arc<DeletedRanges>,
        masked: DeletedRanges,
    ) -> Self {
        let prefixes = tables
            .iter()
            .map(|table| (prefix(table.reader.first_key()), prefix(table.reader.last_key())))
            .collect();
        let file_bytes = tables.iter().map(|table| table.info.file_bytes).sum();
        let mut run = Self { id, tables, deleted, masked, file_bytes, masked_bytes: 0, prefixes };
        for range in run.masked.ranges().collect::<Vec<_>>() {
            let tables = run.tables_in(&range);
            let samples = tables.iter().flat_map(|table| table.samples());
            let bytes: u64 = samples.filter(|(it, _)| range.contains(&it.key)).map(|(_, bytes)| bytes).sum();
            if tables.is_empty() {
                run.masked.remove(&range);
            }
            run.masked_bytes += bytes;
        }
        run
    }

    pub fn with_tables(&self, tables: Vec<Arc<Table>>) -> Self {
        Self::new(self.id, tables, self.deleted.clone(), self.masked.clone())
    }

    /// The run as it is once its rows and deletions at `keys` are elsewhere.
    pub fn without(&self, keys: &KeyRange) -> Self {
        let (mut deleted, mut masked) = (self.deleted.clone(), self.masked.clone());
        if deleted.overlaps(keys) {
            Arc::make_mut(&mut deleted).remove(keys);
        }
        masked.join(keys.clone());
        let tables = self.tables.iter().filter(|table| !table.is_covered(&[&masked])).cloned().collect();
        Self::new(self.id, tables, deleted, masked)
    }

    /// The part of the run at `keys`.
    pub fn within(&self, keys: &KeyRange) -> Self {
        let (mut masked, all) = (self.masked.clone(), all_keys());
        for outside in [all.start..keys.start.clone(), keys.end.clone()..all.end] {
            if !outside.is_empty() {
                masked.join(outside);
            }
        }
        Self::new(self.id, self.tables_in(keys).to_vec(), Arc::new(self.deleted.within(keys)), masked)
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.deleted.is_empty()
    }

    pub fn unmasked_bytes(&self) -> u64 {
        self.file_bytes.saturating_sub(self.masked_bytes)
    }

    /// The position of the first table that does not end before `key`.
    #[inline]
    fn position(&self, key: &[u8]) -> usize {
        let key_prefix = prefix(key);
        let first = self.prefixes.partition_point(|&(_, last)| last < key_prefix);
        if self.prefixes.get(first).is_none_or(|&(_, last)| last != key_prefix) {
            return first;
        }
        first + self.tables[first..].partition_point(|table| table.reader.last_key() < key)
    }

    /// The only table that could hold `key`.
    #[inline]
    pub fn table_for(&self, key: &[u8]) -> Option<&Table> {
        let at = self.position(key);
        (self.prefixes.get(at)?.0 <= prefix(key)).then(|| &*self.tables[at])
    }

    pub fn tables_in(&self, keys: &KeyRange) -> &[Arc<Table>] {
        let tables = &self.tables[self.position(&keys.start)..];
        &tables[..tables.partition_point(|table| table.reader.first_key() < &keys.end[..])]
    }

    /// A key from `from` on, before which the run has neither rows nor deletions. `None` if it has no more.
    pub fn next_key(&self, from: &Bytes) -> Option<Bytes> {
        let gaps = self.masked.gaps(from.clone()..all_keys().end);
        let row =
            gaps.into_iter().find_map(|gap| Some(self.tables_in(&gap).first()?.keys().start.max(gap.start)));
        row.into_iter().chain(self.deleted.first_from(from)).min()
    }

    fn unmasked_entries<'a>(
        &'a self,
        range: KeyRange,
        direction: Direction,
        patience: Patience,
    ) -> Entries<'a> {
        let tables = self.tables_in(&range).iter();
        let entries = move |table: &'a Arc<Table>| table.reader.entries(range.clone(), direction, patience);
        match direction {
            Direction::Forward => Box::new(tables.flat_map(entries)),
            Direction::Backward => Box::new(tables.rev().flat_map(entries)),
        }
    }
}

impl Layer for Run {
    fn entries(&self, range: KeyRange, direction: Direction, patience: Patience) -> Entries<'_> {
        if !self.masked.overlaps(&range) {
            return self.unmasked_entries(range, direction, patience);
        }
        let mut gaps = self.masked.gaps(range);
        if direction == Direction::Backward {
            gaps.reverse();
        }
        Box::new(gaps.into_iter().flat_map(move |gap| self.unmasked_entries(gap, direction, patience)))
    }

    fn deleted(&self) -> &DeletedRanges {
        &self.deleted
    }

    fn is_on_disk(&self) -> bool {
        true
    }
}

/// Drops what can't be read or hides nothing: tables under newer deletions, the oldest run's deletions, and empty runs.
pub fn prune(runs: &[Arc<Run>]) -> Vec<Arc<Run>> {
    let (mut kept, mut covers) = (Vec::new(), Vec::new());
    for run in runs {
        covers.push(&run.masked);
        let is_kept = |table: &&Arc<Table>| !table.is_covered(&covers);
        kept.push(match run.tables.iter().all(|table| is_kept(&table)) {
            true => run.clone(),
            false => Arc::new(run.with_tables(run.tables.iter().filter(is_kept).cloned().collect())),
        });
        covers.pop();
        covers.extend(Some(&*run.deleted).filter(|deleted| !deleted.is_empty()));
    }
    while kept.pop_if(|oldest| oldest.tables.is_empty()).is_some() {}
    if let Some(oldest) = kept.last_mut().filter(|oldest| !oldest.deleted.is_empty()) {
        *oldest = Arc::new(Run::new(oldest.id, oldest.tables.clone(), Arc::default(), oldest.masked.clone()));
    }
    kept.retain(|run| !run.is_empty());
    kept
}

/// The rows as of one log index.
#[derive(Default)]
pub struct Version {
    /// Rises with each change in this process, as news of changes may reach the event loop out of order.
    /// No run has a greater id.
    pub sequence: u64,
    pub index: u64,
    /// Newest first.
    pub runs: Vec<Arc<Run>>,
    pub garbage: Garbage,
}

impl Version {
    pub fn layers(&self) -> impl Iterator<Item = &dyn Layer> {
        self.runs.iter().map(|run| &**run as &dyn Layer)
    }

    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.runs.iter().flat_map(|run| &run.tables)
    }

    pub fn file_bytes(&self) -> u64 {
        self.runs.iter().map(|run| run.file_bytes).sum()
    }

    pub fn live_bytes(&self) -> u64 {
        self.file_bytes().saturating_sub(self.garbage.bytes())
    }

    pub fn get(&self, key: &[u8], patience: Patience) -> Result<Option<Bytes>> {
        let probe = Probe::new(hash_key(key));
        for runs in self.runs.chunks(PREFETCHED_RUNS) {
            let mut tables = [None; PREFETCHED_RUNS];
            let mut lines = [&0; PREFETCHED_RUNS];
            for (at, run) in runs.iter().enumerate() {
                tables[at] = run.table_for(key);
                lines[at] = tables[at].and_then(|table| table.filter.resident_byte(&probe)).unwrap_or(&0);
            }
            prefetch(lines);
            for (run, table) in runs.iter().zip(tables) {
                if let Some(table) = table
                    && table.filter.may_contain(&probe, run.tables.len(), patience)?
                    && !run.masked.covers(key)
                    && let Some(value) = table.reader.get(key, patience)?
                {
                    return Ok(value);
                }
                if run.deleted.covers(key) {
                    return Ok(None);
                }
            }
        }
        Ok(None)
    }
}
