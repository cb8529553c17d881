//! One immutable file of sorted entries, with its filter.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use lsm_tree::{Cache, Checksum, DescriptorTable, InternalValue, SeqNo, Slice};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::directory::{Directory, FileKind, FileName, damaged, read_error, uncache};
use super::filter::Filter;
use crate::budget::Lease;
use crate::keys::{KeyRange, all_keys};
use crate::merge::{Entries, Entry};
use crate::{Direction, Result, StorageError, StoreId};

/// Covers the table of contents, which the library allocates for before it checks it.
const TAIL_BYTES: u64 = 1024;
/// The library's structures, paths and metadata for an open table.
const OVERHEAD_BYTES: usize = 2048;

/// An entry that stands for an equal share of its table's bytes, to estimate how much is garbage.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    /// Long keys are cut short.
    pub key: Box<[u8]>,
    pub key_hash: u64,
    pub is_tombstone: bool,
}

/// What a manifest says of a table.
#[derive(Clone, Serialize, Deserialize)]
pub struct TableInfo {
    pub number: u64,
    pub file_bytes: u64,
    pub tail_checksum: u64,
    pub samples: Vec<Sample>,
}

/// A table's two files, which are deleted when this is dropped unless a manifest names them.
pub struct TableFiles {
    pub directory: Arc<Directory>,
    pub name: FileName,
    is_listed: AtomicBool,
}

impl TableFiles {
    pub fn reserve(directory: Arc<Directory>, store: StoreId) -> Self {
        Self { name: directory.new_name(store, FileKind::Table), directory, is_listed: false.into() }
    }

    pub fn listed(directory: Arc<Directory>, store: StoreId, number: u64) -> Self {
        Self { name: FileName { store, number, kind: FileKind::Table }, directory, is_listed: true.into() }
    }

    pub fn set_listed(&self, is_listed: bool) {
        self.is_listed.store(is_listed, Relaxed);
    }

    pub fn names(&self) -> [FileName; 2] {
        [self.name, self.name.with_kind(FileKind::Filter)]
    }
}

impl Drop for TableFiles {
    fn drop(&mut self) {
        self.directory.open_files.remove_for_table(&(self.name.store, self.name.number).into());
        if !*self.is_listed.get_mut() {
            self.names().into_iter().for_each(|name| self.directory.remove(name));
        }
    }
}

/// The length of a table file and the checksum of its tail.
pub fn measure(path: &Path) -> Result<(u64, u64)> {
    let read = || {
        let file = File::open(path)?;
        let file_bytes = file.metadata()?.len();
        let mut tail = vec![0; file_bytes.min(TAIL_BYTES) as usize];
        file.read_exact_at(&mut tail, file_bytes.saturating_sub(TAIL_BYTES))?;
        Ok((file_bytes, xxh3_64(&tail)))
    };
    read().map_err(read_error(path))
}

pub struct Table {
    reader: lsm_tree::Table,
    pub filter: Filter,
    pub info: TableInfo,
    pub files: TableFiles,
    _memory: Lease,
}

impl Table {
    pub fn open(files: TableFiles, info: TableInfo) -> Result<Self> {
        let directory = &files.directory;
        let [_, filter_name] = files.names();
        let (cache, open_files) = (directory.block_cache.clone(), Some(directory.open_files.clone()));
        let reader = open_reader(&files, &info, cache, open_files)?;
        let filter = Filter::open(directory.clone(), filter_name, reader.metadata.item_count as usize)?;
        let sample_bytes: usize = info.samples.iter().map(|it| size_of::<Sample>() + it.key.len() + 16).sum();
        let bounds_bytes = reader.metadata.key_range.min().len() + reader.metadata.key_range.max().len();
        let bytes = OVERHEAD_BYTES + sample_bytes + bounds_bytes + reader.pinned_block_index_size();
        Ok(Self { _memory: directory.resident.lease(bytes), reader, filter, info, files })
    }

    /// Checks both files as they are on the disk.
    pub fn inspect(&self) -> Result<()> {
        uncache(&self.reader.path)?;
        let no_cache = Arc::new(Cache::with_capacity_bytes(0));
        let reader = open_reader(&self.files, &self.info, no_cache, None)?;
        // Unlike a scan, this goes through the index.
        reader.iter().try_for_each(|item| self.convert(item).map(drop))?;
        self.filter.inspect()
    }

    pub fn first_key(&self) -> &[u8] {
        self.reader.metadata.key_range.min()
    }

    pub fn last_key(&self) -> &[u8] {
        self.reader.metadata.key_range.max()
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Entry>> {
        // The hash is for the library's filter, which these tables do not have.
        self.reader.get(key, SeqNo::MAX, 0).transpose().map(|item| self.convert(item)).transpose()
    }

    pub fn entries(&self, range: &KeyRange, direction: Direction) -> Entries<'_> {
        let is_whole = &range.start[..] <= self.first_key() && self.last_key() < &range.end[..];
        let cached = || self.reader.range(Slice::from(range.start.clone())..Slice::from(range.end.clone()));
        match direction {
            // Reads ahead and spares the block cache. Only merges have no upper bound.
            Direction::Forward if is_whole && range.end == all_keys().end => match self.reader.scan() {
                Ok(items) => Box::new(items.map(|item| self.convert(item))),
                Err(error) => Box::new(std::iter::once(self.convert(Err(error)))),
            },
            Direction::Forward => Box::new(cached().map(|item| self.convert(item))),
            Direction::Backward => Box::new(cached().rev().map(|item| self.convert(item))),
        }
    }

    #[inline]
    fn convert(&self, item: lsm_tree::Result<InternalValue>) -> Result<Entry> {
        let item = item.map_err(|error| table_error(&self.reader.path, error))?;
        let value = (!item.is_tombstone()).then(|| Bytes::from(item.value));
        Ok(Entry { key: item.key.user_key.into(), value })
    }
}

fn open_reader(
    files: &TableFiles,
    info: &TableInfo,
    cache: Arc<Cache>,
    open_files: Option<Arc<DescriptorTable>>,
) -> Result<lsm_tree::Table> {
    let path = files.directory.path(files.name);
    if measure(&path)? != (info.file_bytes, info.tail_checksum) {
        return Err(damaged(&path, "its length or its end differs from what the manifest says"));
    }
    // The library only stores the checksum of the whole file. It checks those of the blocks.
    let unused = Checksum::from_raw(0);
    lsm_tree::Table::recover(path.clone(), unused, 0, files.name.store, cache, open_files, false, false)
        .map_err(|error| table_error(&path, error))
}

fn table_error(path: &Path, error: lsm_tree::Error) -> StorageError {
    match error {
        lsm_tree::Error::Io(cause) => read_error(path)(cause),
        lsm_tree::Error::ChecksumMismatch { .. } => damaged(path, "a block fails its checksum"),
        other => damaged(path, format!("a block cannot be decoded ({other:?})")),
    }
}
