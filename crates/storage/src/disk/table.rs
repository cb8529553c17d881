//! One immutable file of sorted entries, with its filter.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::directory::{Directory, FileKind, FileName, uncache};
use super::filter::Filter;
use super::reader::Reader;
use crate::budget::Lease;
use crate::keys::all_keys;
use crate::{Direction, Result, StoreId};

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
    /// Where its last block starts.
    pub top_offset: u32,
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
        self.names().into_iter().for_each(|name| self.directory.open_files.close(name));
        if !*self.is_listed.get_mut() {
            self.names().into_iter().for_each(|name| self.directory.remove(name));
        }
    }
}

pub struct Table {
    pub reader: Reader,
    pub filter: Filter,
    pub info: TableInfo,
    pub files: TableFiles,
    _memory: Lease,
}

impl Table {
    pub fn open(files: TableFiles, info: TableInfo) -> Result<Self> {
        let (directory, [_, filter_name]) = (&files.directory, files.names());
        let reader = open_reader(&files, &info)?;
        let filter = Filter::open(directory.clone(), filter_name, reader.rows())?;
        let sample_bytes: usize = info.samples.iter().map(|it| size_of::<Sample>() + it.key.len() + 16).sum();
        let bytes = size_of::<Self>() + sample_bytes + reader.resident_bytes();
        Ok(Self { _memory: directory.resident.lease(bytes), reader, filter, info, files })
    }

    /// Checks both files as they are on the disk.
    pub fn inspect(&self) -> Result<()> {
        uncache(&self.files.directory.path(self.files.name))?;
        // A new reader has no part of the index in memory.
        let reader = open_reader(&self.files, &self.info)?;
        reader.entries(all_keys(), Direction::Forward).try_for_each(|entry| entry.map(drop))?;
        self.filter.inspect()
    }
}

fn open_reader(files: &TableFiles, info: &TableInfo) -> Result<Reader> {
    Reader::open(files.directory.clone(), files.name, info.file_bytes, info.top_offset)
}
