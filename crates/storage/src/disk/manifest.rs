//! The file that says which tables make up a store. See `docs/internals/storage.md` for its bytes.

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
const FORMAT: u32 = 2;
/// Format 1 has no masks, and keeps only this much of a sample's key. Its tables and filters are the same.
const FORMAT_1_SAMPLE_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
struct Manifest<R> {
    store: StoreId,
    index: u64,
    runs: Vec<R>,
}

#[derive(Serialize, Deserialize)]
struct RunInfo<'a> {
    tables: Vec<Cow<'a, TableInfo>>,
    deleted: Cow<'a, DeletedRanges>,
    masked: Cow<'a, DeletedRanges>,
}

fn from_format_1(body: &[u8]) -> postcard::Result<Manifest<RunInfo<'static>>> {
    let Manifest { store, index, runs } = postcard::from_bytes(body)?;
    let unmasked = |(tables, deleted)| RunInfo { tables, deleted, masked: Cow::default() };
    Ok(Manifest { store, index, runs: runs.into_iter().map(unmasked).collect() })
}

pub fn encode(store: StoreId, version: &Version) -> Vec<u8> {
    let runs = version.runs.iter().map(|run| RunInfo {
        tables: run.tables.iter().map(|table| Cow::Borrowed(&table.info)).collect(),
        deleted: Cow::Borrowed(&*run.deleted),
        masked: Cow::Borrowed(&run.masked),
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

/// Also returns the format that it had.
fn read(directory: &Directory, store: StoreId) -> Result<(Manifest<RunInfo<'static>>, u32)> {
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
    let manifest = if found == FORMAT { postcard::from_bytes(body) } else { from_format_1(body) };
    let manifest = manifest.map_err(|error| damaged(&path, error.to_string()))?;
    if manifest.store != store {
        return Err(damaged(&path, format!("it belongs to store {}", manifest.store)));
    }
    Ok((manifest, found))
}

/// Reads a store's manifest and opens its tables. Returns its log index and its runs, whose ids count from 1.
pub fn load(directory: &Arc<Directory>, store: StoreId) -> Result<(u64, Vec<Arc<Run>>)> {
    let (manifest, format) = read(directory, store)?;
    let open_table = |info: Cow<TableInfo>| {
        let files = TableFiles::listed(directory.clone(), store, info.number);
        let mut table = Table::open(files, info.into_owned())?;
        if format < FORMAT {
            table.complete_samples(FORMAT_1_SAMPLE_BYTES)?;
        }
        Ok(Arc::new(table))
    };
    let (mut runs, mut numbers) = (Vec::new(), HashSet::new());
    for (id, run) in (1..=manifest.runs.len() as u64).rev().zip(manifest.runs) {
        let tables: Vec<_> = run.tables.into_iter().map(open_table).collect::<Result<_>>()?;
        // What reads and merges take for granted.
        let is_sound = tables.iter().all(|it| numbers.insert(it.info.number) && !it.info.samples.is_empty())
            && tables.is_sorted_by(|left, right| left.reader.last_key() < right.reader.first_key())
            && run.deleted.are_disjoint()
            && run.masked.are_disjoint();
        if !is_sound {
            let path = directory.path(FileName::manifest(store));
            return Err(damaged(&path, "it describes runs that no store can have"));
        }
        runs.push(Arc::new(Run::new(
            id,
            tables,
            Arc::new(run.deleted.into_owned()),
            run.masked.into_owned(),
        )));
    }
    Ok((manifest.index, runs))
}

#[test]
fn golden_bytes() {
    golden::Golden::default().with::<Manifest<RunInfo>>("manifest").check("golden/disk.txt");
}
