//! One immutable file of sorted entries, with its filter.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::directory::{Directory, FileKind, FileName, uncache};
use super::filter::{Filter, hash_key};
use super::patience::Patience;
use super::reader::Reader;
use crate::budget::Lease;
use crate::keys::{DeletedRanges, KeyRange, all_keys, successor};
use crate::{Direction, Result, StoreId};

/// An entry that stands for an equal share of its table's bytes, to estimate how much is garbage.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sample {
    pub key: Bytes,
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
    size: Option<Lease>,
}

impl TableFiles {
    pub fn reserve(directory: Arc<Directory>, store: StoreId) -> Self {
        Self {
            name: directory.new_name(store, FileKind::Table),
            directory,
            is_listed: false.into(),
            size: None,
        }
    }

    pub fn listed(directory: Arc<Directory>, store: StoreId, number: u64) -> Self {
        Self {
            name: FileName { store, number, kind: FileKind::Table },
            directory,
            is_listed: true.into(),
            size: None,
        }
    }

    pub fn set_size(&mut self, bytes: usize) {
        self.size = Some(self.directory.on_disk.lease(bytes));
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
    pub fn open(mut files: TableFiles, info: TableInfo) -> Result<Self> {
        let reader = open_reader(&files, &info)?;
        files.set_size(info.file_bytes as usize);
        let (directory, [_, filter_name]) = (&files.directory, files.names());
        let filter = Filter::open(directory.clone(), filter_name, reader.rows())?;
        let sample_bytes: usize = info.samples.iter().map(|it| size_of::<Sample>() + it.key.len() + 16).sum();
        let bytes = size_of::<Self>() + sample_bytes + reader.resident_bytes();
        Ok(Self { _memory: directory.resident.lease(bytes), reader, filter, info, files })
    }

    pub fn keys(&self) -> KeyRange {
        Bytes::copy_from_slice(self.reader.first_key())..successor(self.reader.last_key())
    }

    /// Whether these ranges together cover all its keys.
    pub fn is_covered(&self, covers: &[&DeletedRanges]) -> bool {
        let mut key = self.reader.first_key();
        while let Some(end) = covers.iter().find_map(|ranges| ranges.skip_forward(key)) {
            key = end;
            if key > self.reader.last_key() {
                return true;
            }
        }
        false
    }

    /// Each with the bytes that it stands for.
    pub fn samples(&self) -> impl Iterator<Item = (&Sample, u64)> {
        // The first is no fair sample. A store begins with rows that outlast every deletion.
        let samples = &self.info.samples[usize::from(self.info.samples.len() > 1)..];
        samples.iter().map(move |sample| (sample, self.info.file_bytes / samples.len() as u64))
    }

    /// Replaces each sample whose key may have been cut to `cut_bytes` by the first row that starts with it.
    pub fn complete_samples(&mut self, cut_bytes: usize) -> Result<()> {
        for sample in self.info.samples.iter_mut().filter(|sample| sample.key.len() == cut_bytes) {
            let mut rows = self.reader.entries(
                sample.key.clone()..all_keys().end,
                Direction::Forward,
                Patience::Endless,
            );
            if let Some(row) = rows.next().transpose()? {
                (sample.key, sample.key_hash) = (Bytes::copy_from_slice(&row.key), hash_key(&row.key));
            }
        }
        Ok(())
    }

    /// Checks both files as they are on the disk.
    pub fn inspect(&self) -> Result<()> {
        uncache(&self.files.directory.path(self.files.name))?;
        // A new reader has no part of the index in memory.
        let reader = open_reader(&self.files, &self.info)?;
        reader
            .entries(all_keys(), Direction::Forward, Patience::Endless)
            .try_for_each(|entry| entry.map(drop))?;
        self.filter.inspect()
    }
}

fn open_reader(files: &TableFiles, info: &TableInfo) -> Result<Reader> {
    Reader::open(files.directory.clone(), files.name, info.file_bytes, info.top_offset)
}
