//! Writes sorted entries as a run of bounded tables.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use super::block::{BlockBuilder, Place, empty};
use super::directory::{Directory, io_error};
use super::filter;
use super::patience::Patience;
use super::table::{Sample, Table, TableFiles, TableInfo};
use crate::merge::Entry;
use crate::{Result, StoreId};

/// Only a block of one row is larger, so reading a large row's neighbours stays cheap.
const BLOCK_BYTES: usize = 4096;
const BLOCKS_PER_PAGE: usize = 128;
/// After a block that does not compress, this many times its bytes are not even tried.
const UNTRIED_PER_BYTE: usize = 32;
/// The write-ahead log's syncs queue behind ours, so ours are kept small.
const SYNC_INTERVAL_BYTES: usize = 512 << 10;
/// Beside large rows the log's own syncs are large, and so many of ours would only cost time.
const ROWS_PER_SYNC: usize = 512;
const MOST_UNSYNCED_BYTES: usize = 4 << 20;
const MAX_SAMPLES: usize = 32;
/// A table is freed only when a merge has passed all of it, so a run has this many, unless they get tiny or huge.
pub const TABLES_PER_RUN: u64 = 32;
const LEAST_TABLE_BYTES: u64 = 4 << 20;

/// Dropped before its run is in a manifest, it leaves no files behind.
pub struct RunWriter {
    directory: Arc<Directory>,
    store: StoreId,
    table_bytes: u64,
    added_bytes: u64,
    tables: Vec<Arc<Table>>,
    current: Option<TableWriter>,
}

impl RunWriter {
    /// `table_bytes` is a wish. Tables grow if the run turns out long.
    pub fn new(directory: Arc<Directory>, store: StoreId, table_bytes: u64) -> Self {
        Self { directory, store, table_bytes, added_bytes: 0, tables: Vec::new(), current: None }
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        let table = match &mut self.current {
            Some(table) => table,
            None => {
                let files = TableFiles::reserve(self.directory.clone(), self.store);
                self.current.insert(TableWriter::create(files, &entry.key)?)
            }
        };
        self.added_bytes += entry.bytes() as u64;
        table.add(entry)?;
        let budget = &self.directory.budget;
        let share_bytes = self.table_bytes.max(self.added_bytes / TABLES_PER_RUN).max(LEAST_TABLE_BYTES);
        if table.bytes >= budget.table_bytes.min(share_bytes as usize)
            || table.hashes.len() >= budget.table_rows
        {
            self.finish_table()?;
        }
        Ok(())
    }

    pub fn added_bytes(&self) -> u64 {
        self.added_bytes
    }

    fn finish_table(&mut self) -> Result<()> {
        let Some(table) = self.current.take() else { return Ok(()) };
        let run_bytes = self.added_bytes.max(self.table_bytes * TABLES_PER_RUN);
        let run_tables = run_bytes / LEAST_TABLE_BYTES.max(table.bytes as u64);
        self.tables.push(Arc::new(table.finish(run_tables as usize)?));
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Arc<Table>>> {
        self.finish_table()?;
        if !self.tables.is_empty() {
            self.directory.sync()?;
        }
        Ok(self.tables)
    }
}

struct TableWriter {
    block: BlockBuilder,
    page: BlockBuilder,
    /// The last key and the place of each page.
    pages: Vec<(Vec<u8>, Place)>,
    first_key: Vec<u8>,
    last_key: Bytes,
    untried_bytes: usize,
    hashes: Vec<u64>,
    sampler: Sampler,
    /// Of keys and values.
    bytes: usize,
    output: Output,
}

impl TableWriter {
    fn create(files: TableFiles, first_key: &[u8]) -> Result<Self> {
        let path = files.directory.path(files.name);
        File::create_new(&path).map_err(io_error("create", &path))?;
        Ok(Self {
            block: BlockBuilder::default(),
            page: BlockBuilder::default(),
            pages: Vec::new(),
            first_key: first_key.into(),
            last_key: Bytes::new(),
            untried_bytes: 0,
            hashes: Vec::new(),
            sampler: Sampler { samples: Vec::new(), interval_bytes: 16 },
            bytes: 0,
            output: Output { unwritten: Vec::new(), written_bytes: 0, synced_bytes: 0, files },
        })
    }

    fn add(&mut self, entry: Entry) -> Result<()> {
        if !self.block.is_empty() && self.block.bytes() + entry.bytes() > BLOCK_BYTES {
            self.end_block(Some(&entry.key));
            if self.output.unwritten.len() >= SYNC_INTERVAL_BYTES {
                let row_bytes = self.bytes / self.hashes.len();
                self.output.write((ROWS_PER_SYNC * row_bytes).min(MOST_UNSYNCED_BYTES))?;
            }
        }
        let hash = filter::hash_key(&entry.key);
        self.bytes += entry.bytes();
        self.hashes.push(hash);
        self.sampler.observe(&entry, hash, self.bytes);
        self.block.add(&entry.key, entry.value.as_deref());
        // The key shares its memory with the value.
        self.last_key =
            if entry.bytes() > BLOCK_BYTES { Bytes::copy_from_slice(&entry.key) } else { entry.key };
        Ok(())
    }

    /// Without a next key, it also ends the page.
    fn end_block(&mut self, next_key: Option<&[u8]>) {
        let bytes = self.block.bytes();
        let (place, is_compressed) = self.output.seal(&mut self.block, bytes > self.untried_bytes);
        let untried_bytes = if is_compressed { 0 } else { UNTRIED_PER_BYTE * bytes };
        self.untried_bytes = self.untried_bytes.checked_sub(bytes).unwrap_or(untried_bytes);
        let bound = next_key.map_or(&self.last_key[..], |next_key| separator(&self.last_key, next_key));
        self.page.add(bound, Some(&place.encode()));
        if next_key.is_none() || self.page.len() == BLOCKS_PER_PAGE {
            self.pages.push((bound.into(), self.output.seal(&mut self.page, false).0));
        }
    }

    fn finish(mut self, run_tables: usize) -> Result<Table> {
        self.end_block(None);
        let (mut top, mut output) = (self.page, self.output);
        top.add(&self.first_key, Some(&(self.hashes.len() as u64).to_le_bytes()));
        self.pages.iter().for_each(|(bound, place)| top.add(bound, Some(&place.encode())));
        let (top, _) = output.seal(&mut top, false);
        output.write(0)?;
        let (directory, [name, filter_name]) = (&output.files.directory, output.files.names());
        directory.write_synced(filter_name, &filter::encode(filter_name, &self.hashes))?;
        let (file_bytes, samples) = (top.range().end, self.sampler.samples);
        let info = TableInfo { number: name.number, file_bytes, top_offset: top.offset, samples };
        let table = Table::open(output.files, info)?;
        // Here that costs the event loop nothing, and the kernel still has the bytes.
        table.filter.load_if_room(run_tables, Patience::Endless)?;
        table.reader.load_index_if_room()?;
        Ok(table)
    }
}

/// A short key that is at least `last` and less than `next`.
fn separator<'a>(last: &'a [u8], next: &'a [u8]) -> &'a [u8] {
    let length = 1 + last.iter().zip(next).take_while(|(last, next)| last == next).count();
    if length < last.len().min(next.len()) { &next[..length] } else { last }
}

/// It keeps no file open, because every group may be building a store at once.
struct Output {
    unwritten: Vec<u8>,
    written_bytes: usize,
    synced_bytes: usize,
    files: TableFiles,
}

impl Output {
    /// Also returns whether the block was compressed.
    fn seal(&mut self, block: &mut BlockBuilder, tries_compression: bool) -> (Place, bool) {
        let end = |output: &Self| {
            u32::try_from(output.written_bytes + output.unwritten.len()).expect("tables and rows are bounded")
        };
        let offset = end(self);
        let is_compressed =
            block.seal(self.files.name.number, offset, tries_compression, &mut self.unwritten);
        (Place { offset, bytes: end(self) - offset }, is_compressed)
    }

    /// Syncs whenever `sync_bytes` are unsynced.
    fn write(&mut self, sync_bytes: usize) -> Result<()> {
        let path = self.files.directory.path(self.files.name);
        let file = File::options().write(true).open(&path).map_err(io_error("open", &path))?;
        let mut offset = self.written_bytes;
        for piece in self.unwritten.chunks(2 * SYNC_INTERVAL_BYTES) {
            file.write_all_at(piece, offset as u64).map_err(io_error("write", &path))?;
            offset += piece.len();
            if offset - self.synced_bytes >= sync_bytes {
                file.sync_data().map_err(io_error("sync", &path))?;
                self.synced_bytes = offset;
            }
        }
        self.written_bytes = offset;
        empty(&mut self.unwritten);
        self.files.set_size(offset);
        Ok(())
    }
}

/// Samples a table of unknown length at even steps, by dropping every other sample when it has too many.
struct Sampler {
    samples: Vec<Sample>,
    interval_bytes: usize,
}

impl Sampler {
    fn observe(&mut self, entry: &Entry, key_hash: u64, end_bytes: usize) {
        while self.samples.len() * self.interval_bytes < end_bytes {
            if self.samples.len() == MAX_SAMPLES {
                self.samples = self.samples.drain(..).step_by(2).collect();
                self.interval_bytes *= 2;
            }
            let key = Bytes::copy_from_slice(&entry.key);
            self.samples.push(Sample { key, key_hash, is_tombstone: entry.value.is_none() });
        }
    }
}
