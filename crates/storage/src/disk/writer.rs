//! Writes sorted entries as a run of bounded tables.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use lsm_tree::config::BloomConstructionPolicy;
use lsm_tree::table::Writer;
use lsm_tree::{CompressionType, InternalValue, ValueType};

use super::directory::{Directory, io_error};
use super::filter;
use super::run::Run;
use super::table::{Sample, Table, TableFiles, TableInfo, measure};
use crate::keys::DeletedRanges;
use crate::merge::Entry;
use crate::{Result, StorageError, StoreId};

const BLOCK_BYTES: usize = 4096;
/// Blocks grow with their keys, so that the index stays a small part of the table.
const MIN_KEYS_PER_BLOCK: usize = 32;
/// A row of this size gets a block of its own, so that reading its neighbours stays cheap.
const LARGE_ROW_BYTES: usize = 32 << 10;
/// How much of a table is looked at to choose its block size and compression.
const PREVIEW_BYTES: usize = 64 << 10;
/// The write-ahead log's syncs queue behind ours, so ours are kept small.
const SYNC_INTERVAL_BYTES: usize = 512 << 10;
const MAX_SAMPLES: usize = 32;
const SAMPLE_KEY_BYTES: usize = 64;

fn entry_bytes(entry: &Entry) -> usize {
    entry.key.len() + entry.value.as_ref().map_or(0, Bytes::len)
}

/// Dropped before its run is in a manifest, it leaves no files behind.
pub struct RunWriter {
    directory: Arc<Directory>,
    store: StoreId,
    tables: Vec<Table>,
    current: Option<TableWriter>,
    /// The first entries of the next table.
    preview: Vec<Entry>,
    preview_bytes: usize,
}

impl RunWriter {
    pub fn new(directory: Arc<Directory>, store: StoreId) -> Self {
        Self { directory, store, tables: Vec::new(), current: None, preview: Vec::new(), preview_bytes: 0 }
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        let budget = &self.directory.budget;
        let Some(table) = &mut self.current else {
            self.preview_bytes += entry_bytes(&entry) + size_of::<Entry>();
            self.preview.push(entry);
            let is_enough = self.preview_bytes >= PREVIEW_BYTES.min(budget.table_bytes);
            return if is_enough { self.start_table() } else { Ok(()) };
        };
        table.add(entry)?;
        if table.bytes >= budget.table_bytes || table.hashes.len() >= budget.table_rows {
            self.finish_table()?;
        }
        Ok(())
    }

    fn start_table(&mut self) -> Result<()> {
        let files = TableFiles::reserve(self.directory.clone(), self.store);
        let table = self.current.insert(TableWriter::create(files, &self.preview)?);
        self.preview_bytes = 0;
        self.preview.drain(..).try_for_each(|entry| table.add(entry))
    }

    fn finish_table(&mut self) -> Result<()> {
        self.tables.extend(self.current.take().map(TableWriter::finish).transpose()?);
        Ok(())
    }

    pub fn finish(mut self, deleted: DeletedRanges) -> Result<Run> {
        if !self.preview.is_empty() {
            self.start_table()?;
        }
        self.finish_table()?;
        Ok(Run::new(self.tables, deleted))
    }
}

struct TableWriter {
    /// Absent only while its block size is changed, which takes it by value.
    writer: Option<Writer>,
    block_bytes: usize,
    /// Held back until the size of the next entry is known.
    last: Option<Entry>,
    hashes: Vec<u64>,
    sampler: Sampler,
    bytes: usize,
    synced_bytes: usize,
    /// The library does not lend out its own handle.
    sync_handle: File,
    path: PathBuf,
    files: TableFiles,
}

impl TableWriter {
    fn create(files: TableFiles, preview: &[Entry]) -> Result<Self> {
        let path = files.directory.path(files.name);
        let mean_key_bytes = preview.iter().map(|entry| entry.key.len()).sum::<usize>() / preview.len();
        let block_bytes = BLOCK_BYTES.max(MIN_KEYS_PER_BLOCK * mean_key_bytes);
        let writer = Writer::new(path.clone(), files.name.number, 0)
            .map_err(|error| write_error(&path, error))?
            .use_partitioned_index()
            .use_meta_partition_size(block_bytes as u32)
            .use_data_block_size(block_bytes as u32)
            .use_data_block_compression(choose_compression(preview))
            .use_bloom_policy(BloomConstructionPolicy::BitsPerKey(0.0));
        Ok(Self {
            writer: Some(writer),
            block_bytes,
            last: None,
            hashes: Vec::new(),
            sampler: Sampler { samples: Vec::new(), interval_bytes: 16 },
            bytes: 0,
            synced_bytes: 0,
            sync_handle: File::open(&path).map_err(io_error("open", &path))?,
            path,
            files,
        })
    }

    fn add(&mut self, mut entry: Entry) -> Result<()> {
        let (bytes, hash) = (entry_bytes(&entry), filter::hash_key(&entry.key));
        self.bytes += bytes;
        self.hashes.push(hash);
        self.sampler.observe(&entry, hash, self.bytes);
        if bytes >= BLOCK_BYTES {
            // The index keeps the key, which must not keep the buffer that it shares with the value.
            entry.key = Bytes::copy_from_slice(&entry.key);
        }
        match self.last.replace(entry) {
            Some(last) if bytes >= LARGE_ROW_BYTES => self.write_and_end_block(last)?,
            Some(last) => self.write(last)?,
            None => {}
        }
        if self.bytes - self.synced_bytes >= SYNC_INTERVAL_BYTES {
            self.synced_bytes = self.bytes;
            self.sync_handle.sync_data().map_err(io_error("sync", &self.path))?;
        }
        Ok(())
    }

    fn write(&mut self, entry: Entry) -> Result<()> {
        let kind = if entry.value.is_some() { ValueType::Value } else { ValueType::Tombstone };
        let item = InternalValue::from_components(entry.key, entry.value.unwrap_or_default(), 0, kind);
        let writer = self.writer.as_mut().expect("the writer was put back");
        writer.write(item).map_err(|error| write_error(&self.path, error))
    }

    fn write_and_end_block(&mut self, entry: Entry) -> Result<()> {
        self.writer = self.writer.take().map(|writer| writer.use_data_block_size(0));
        self.write(entry)?;
        self.writer = self.writer.take().map(|writer| writer.use_data_block_size(self.block_bytes as u32));
        Ok(())
    }

    fn finish(mut self) -> Result<Table> {
        self.last.take().map(|last| self.write(last)).transpose()?;
        let [name, filter_name] = self.files.names();
        self.files.directory.write_synced(filter_name, &filter::encode(filter_name, &self.hashes))?;
        // This also syncs the directory, for both files.
        self.writer.map(Writer::finish).transpose().map_err(|error| write_error(&self.path, error))?;
        let (file_bytes, tail_checksum) = measure(&self.path)?;
        let info =
            TableInfo { number: name.number, file_bytes, tail_checksum, samples: self.sampler.samples };
        Table::open(self.files, info)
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
            let key = entry.key[..entry.key.len().min(SAMPLE_KEY_BYTES)].into();
            self.samples.push(Sample { key, key_hash, is_tombstone: entry.value.is_none() });
        }
    }
}

/// Compresses if that saves a quarter. Keys are left out, as blocks share their prefixes anyway.
fn choose_compression(preview: &[Entry]) -> CompressionType {
    let mut values = Vec::new();
    for value in preview.iter().filter_map(|entry| entry.value.as_ref()) {
        values.extend_from_slice(&value[..value.len().min(PREVIEW_BYTES)]);
    }
    let compressed: usize = values.chunks(BLOCK_BYTES).map(|block| lz4_flex::compress(block).len()).sum();
    if compressed < values.len() / 4 * 3 { CompressionType::Lz4 } else { CompressionType::None }
}

fn write_error(path: &Path, error: lsm_tree::Error) -> StorageError {
    io_error("write and sync", path)(match error {
        lsm_tree::Error::Io(cause) => cause,
        other => std::io::Error::other(other),
    })
}
