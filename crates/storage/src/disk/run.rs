//! Sorted runs, and the list of them that is a store's durable state.

use std::sync::Arc;

use bytes::Bytes;

use super::compaction::Garbage;
use super::filter::{Probe, hash_key};
use super::reader::{Patience, Reader};
use super::table::Table;
use crate::keys::{DeletedRanges, KeyRange, prefix};
use crate::merge::{Entries, Layer};
use crate::prefetch::prefetch;
use crate::{Direction, Result};

/// How many runs' filters a lookup fetches from memory at once.
const PREFETCHED_RUNS: usize = 16;

/// Tables in key order that do not overlap.
pub struct Run {
    pub tables: Vec<Table>,
    pub deleted: DeletedRanges,
    pub file_bytes: u64,
    /// Of each table's last key, packed so that the search for a table stays in the processor's cache.
    last_prefixes: Vec<u64>,
}

impl Run {
    pub fn new(tables: Vec<Table>, deleted: DeletedRanges) -> Self {
        let file_bytes = tables.iter().map(|table| table.info.file_bytes).sum();
        let last_prefixes = tables.iter().map(|table| prefix(table.reader.last_key())).collect();
        Self { tables, deleted, file_bytes, last_prefixes }
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty() && self.deleted.is_empty()
    }

    /// The tables from the only one that could hold `key` on.
    #[inline]
    pub fn tables_from(&self, key: &[u8]) -> &[Table] {
        let key_prefix = prefix(key);
        let first = self.last_prefixes.partition_point(|&last| last < key_prefix);
        let tables = &self.tables[first..];
        if self.last_prefixes.get(first) != Some(&key_prefix) {
            return tables;
        }
        &tables[tables.partition_point(|table| table.reader.last_key() < key)..]
    }
}

impl Layer for Run {
    fn entries(&self, range: KeyRange, direction: Direction) -> Entries<'_> {
        let tables = self.tables_from(&range.start);
        let tables =
            tables[..tables.partition_point(|table| table.reader.first_key() < &range.end[..])].iter();
        let tables = tables.map(|table| &table.reader);
        let entries = move |table| Reader::entries(table, range.clone(), direction);
        match direction {
            Direction::Forward => Box::new(tables.flat_map(entries)),
            Direction::Backward => Box::new(tables.rev().flat_map(entries)),
        }
    }

    fn deleted(&self) -> &DeletedRanges {
        &self.deleted
    }

    fn is_on_disk(&self) -> bool {
        true
    }
}

/// The rows as of one log index.
#[derive(Default)]
pub struct Version {
    /// Rises with each change in this process, as news of changes may reach the event loop out of order.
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

    pub fn tables(&self) -> impl Iterator<Item = &Table> {
        self.runs.iter().flat_map(|run| &run.tables)
    }

    pub fn get(&self, key: &[u8], patience: Patience) -> Result<Option<Bytes>> {
        let probe = Probe::new(hash_key(key));
        for runs in self.runs.chunks(PREFETCHED_RUNS) {
            let mut tables = [None; PREFETCHED_RUNS];
            let mut lines = [&0; PREFETCHED_RUNS];
            for (at, run) in runs.iter().enumerate() {
                tables[at] = run.tables_from(key).first();
                lines[at] = tables[at].and_then(|table| table.filter.resident_byte(&probe)).unwrap_or(&0);
            }
            prefetch(lines);
            for (run, table) in runs.iter().zip(tables) {
                if let Some(table) = table
                    && table.filter.may_contain(&probe)?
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
