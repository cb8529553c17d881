//! The file that says which tables make up a store. See `docs/storage.md` for its bytes.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::directory::{Directory, FileName, damaged, read_error, uncache};
use super::run::{Run, Version};
use super::table::{Table, TableFiles, TableInfo};
use crate::keys::DeletedRanges;
use crate::{Result, StorageError, StoreId};

const MAGIC: &[u8; 8] = b"RLSTORE\n";
/// Covers the manifest and the tables and filters that it names.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Manifest<'a> {
    store: StoreId,
    index: u64,
    runs: Vec<RunInfo<'a>>,
}

#[derive(Serialize, Deserialize)]
struct RunInfo<'a> {
    tables: Vec<Cow<'a, TableInfo>>,
    deleted: Cow<'a, DeletedRanges>,
}

pub fn encode(store: StoreId, version: &Version) -> Vec<u8> {
    let runs = version.runs.iter().map(|run| RunInfo {
        tables: run.tables.iter().map(|table| Cow::Borrowed(&table.info)).collect(),
        deleted: Cow::Borrowed(&run.deleted),
    });
    let manifest = Manifest { store, index: version.index, runs: runs.collect() };
    let header = [&MAGIC[..], &FORMAT.to_le_bytes()].concat();
    let mut bytes = postcard::to_extend(&manifest, header).expect("writing to a vector cannot fail");
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    bytes
}

/// Checks the manifest as it is on the disk.
pub fn inspect(directory: &Directory, store: StoreId) -> Result<()> {
    uncache(&directory.path(FileName::manifest(store)))?;
    read(directory, store).map(drop)
}

fn read(directory: &Directory, store: StoreId) -> Result<Manifest<'static>> {
    let path = directory.path(FileName::manifest(store));
    let bytes = std::fs::read(&path).map_err(read_error(&path))?;
    let (checked, _) = bytes
        .split_last_chunk()
        .filter(|(checked, checksum)| xxh3_64(checked) == u64::from_le_bytes(**checksum))
        .ok_or_else(|| damaged(&path, "it fails its checksum"))?;
    let (format, body) = checked
        .strip_prefix(MAGIC)
        .and_then(<[u8]>::split_first_chunk)
        .ok_or_else(|| damaged(&path, "it is not a manifest"))?;
    let found = u32::from_le_bytes(*format);
    if found > FORMAT {
        return Err(StorageError::NewerFormat { path, found, supported: FORMAT });
    }
    let manifest: Manifest = postcard::from_bytes(body).map_err(|error| damaged(&path, error.to_string()))?;
    if manifest.store != store {
        return Err(damaged(&path, format!("it belongs to store {}", manifest.store)));
    }
    Ok(manifest)
}

/// Reads a store's manifest and opens its tables. Returns its log index and its runs.
pub fn load(directory: &Arc<Directory>, store: StoreId) -> Result<(u64, Vec<Arc<Run>>)> {
    let manifest = read(directory, store)?;
    let open_table = |info: Cow<TableInfo>| {
        Table::open(TableFiles::listed(directory.clone(), store, info.number), info.into_owned())
    };
    let open_run = |run: RunInfo| {
        let tables = run.tables.into_iter().map(open_table).collect::<Result<_>>()?;
        Ok(Arc::new(Run::new(tables, run.deleted.into_owned())))
    };
    let runs: Vec<_> = manifest.runs.into_iter().map(open_run).collect::<Result<_>>()?;
    if !are_sound(&runs) {
        let path = directory.path(FileName::manifest(store));
        return Err(damaged(&path, "it describes runs that no store can have"));
    }
    Ok((manifest.index, runs))
}

/// What reads and merges take for granted.
fn are_sound(runs: &[Arc<Run>]) -> bool {
    let mut numbers = HashSet::new();
    runs.iter().all(|run| {
        run.tables.iter().all(|table| numbers.insert(table.info.number) && !table.info.samples.is_empty())
            && run.tables.is_sorted_by(|left, right| left.reader.last_key() < right.reader.first_key())
            && run.deleted.are_disjoint()
    })
}
