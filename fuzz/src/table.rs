//! A store is opened on made-up tables, laid out as in `docs/internals/storage.md`, and read in every way.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use storage::{Direction, LsmStores, ReadRows, Result, StorageError, Store, Stores};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::input::{join, parts};
use crate::target::{Harness, Target};

pub const TARGET: Target =
    Target { name: "table", harnesses: &[Harness { run, seeds, extra_heap_bytes: MEMORY_BYTES }] };

const MEMORY_BYTES: usize = 1 << 20;
const OPEN_TABLES: usize = 64;
const PLAIN: u8 = 0;
const LZ4: u8 = 1;
const TOMBSTONE: u16 = 1 << 15;
const FILTER_LINE_BYTES: usize = 64;
const FILTER_BIT_BYTES: usize = 60;
/// This and the number of an earlier block stand for that block's place, so that blocks may change their lengths.
const PLACE_OF: &[u8; 7] = b"PLACEOF";
/// An index may name the same block over and over.
const MOST_ROWS: usize = 2000;

/// The first part is the filter. The others are the blocks without their checksums, and the last is the top block.
fn run(input: &[u8]) -> Option<()> {
    let (dir, mut parts) = (tempfile::tempdir().unwrap(), parts(input));
    let (filter, blocks) = (parts.next()?, parts.collect::<Vec<_>>());
    // Two runs have the same table, and the newer deletes a range of the older.
    let runs = [(2, vec![(&b"c"[..], &b"f"[..])]), (1, Vec::new())].map(|(number, deleted)| {
        let (table, top_offset) = seal_table(number, &blocks);
        fs::write(dir.path().join(format!("1-{number}.table")), &table).unwrap();
        fs::write(dir.path().join(format!("1-{number}.filter")), seal_filter(number, filter)).unwrap();
        let samples = vec![(&b"a"[..], xxh3_64(b"a"), false)];
        (vec![(number, table.len() as u64, top_offset, samples)], deleted)
    });
    let header = [&b"RLSTORE\n"[..], &1_u32.to_le_bytes()].concat();
    let mut manifest = postcard::to_extend(&(1_u64, 1_u64, &runs[..]), header).unwrap();
    manifest.extend(xxh3_64(&manifest).to_le_bytes());
    fs::write(dir.path().join("1.manifest"), manifest).unwrap();
    match open_and_read(dir.path()) {
        Ok(rows) => (rows > 0).then_some(()),
        Err(StorageError::Damaged { .. }) => None,
        Err(other) => panic!("damage is not named as such: {other}"),
    }
}

/// Also returns where the last block starts.
fn seal_table(number: u64, blocks: &[&[u8]]) -> (Vec<u8>, u32) {
    let (mut table, mut places) = (Vec::new(), Vec::<[u8; 8]>::new());
    let mut offset = 0;
    for block in blocks {
        offset = table.len();
        table.extend_from_slice(block);
        for at in offset..table.len().saturating_sub(PLACE_OF.len()) {
            if let Some(place) =
                table[at..].strip_prefix(PLACE_OF).and_then(|rest| places.get(usize::from(rest[0])))
            {
                table[at..][..place.len()].copy_from_slice(place);
            }
        }
        table.extend(xxh3_64_with_seed(&table[offset..], number << 32 ^ offset as u64).to_le_bytes());
        places.push((offset as u64 | ((table.len() - offset) as u64) << 32).to_le_bytes());
    }
    (table, offset as u32)
}

pub(crate) fn seal_filter(number: u64, filter: &[u8]) -> Vec<u8> {
    let mut filter = filter.to_vec();
    for (position, line) in (0..).zip(filter.as_chunks_mut::<FILTER_LINE_BYTES>().0) {
        let checksum = xxh3_64_with_seed(&line[..FILTER_BIT_BYTES], number << 32 ^ position) as u32;
        line[FILTER_BIT_BYTES..].copy_from_slice(&checksum.to_le_bytes());
    }
    filter
}

/// Returns how many rows it found by key.
fn open_and_read(dir: &Path) -> Result<usize> {
    let mut stores = LsmStores::open(dir, MEMORY_BYTES, OPEN_TABLES, Arc::new(|| {}))?;
    let mut store: Box<dyn Store> = Stores::open(&mut stores, 1)?;
    // Each is tried, whatever the others meet.
    let inspected = store.inspections().into_iter().try_for_each(|inspect| inspect().map(drop));
    let in_snapshot = read(&mut *store.snapshot());
    read(&mut *store).and(inspected).and(in_snapshot)
}

fn read(rows: &mut dyn ReadRows) -> Result<usize> {
    let mut keys: Vec<_> = (b'a'..=b'j').map(|key| vec![key]).collect();
    for range in [&[0][..]..&[0xff][..], &b"b"[..]..&b"g"[..], &b"h"[..]..&b"i"[..]] {
        for direction in [Direction::Forward, Direction::Backward] {
            let mut count = 0;
            rows.scan(range.clone(), direction, &mut |key, _| {
                count += 1;
                keys.extend((count < 8).then(|| key.to_vec()));
                count < MOST_ROWS
            })?;
        }
    }
    rows.prefetch(&keys.iter().map(Vec::as_slice).collect::<Vec<_>>());
    keys.iter().map(|key| Ok(usize::from(rows.get(key)?.is_some()))).sum()
}

type Entries<'a> = [(&'a [u8], Option<Vec<u8>>)];

fn plain(entries: &Entries) -> Vec<u8> {
    [payload(entries), vec![PLAIN]].concat()
}

fn compressed(entries: &Entries) -> Vec<u8> {
    [lz4_flex::compress_prepend_size(&payload(entries)), vec![LZ4]].concat()
}

fn payload(entries: &Entries) -> Vec<u8> {
    let (mut bytes, mut starts) = (Vec::new(), Vec::new());
    for (key, value) in entries {
        starts.extend((bytes.len() as u32).to_le_bytes());
        bytes.extend((key.len() as u16 | if value.is_some() { 0 } else { TOMBSTONE }).to_le_bytes());
        bytes.extend([key, value.as_deref().unwrap_or_default()].concat());
    }
    starts.extend((bytes.len() as u32).to_le_bytes());
    [bytes, starts].concat()
}

fn seeds() -> Vec<Vec<u8>> {
    let place_of = |block: u8| Some([&PLACE_OF[..], &[block]].concat());
    let (value, row_count) = (|bytes| Some(vec![7; bytes]), |count: u64| Some(count.to_le_bytes().to_vec()));
    let names: Vec<_> = (0..70).map(|number| [b'h', number]).collect();
    let tombstones_first: Vec<_> =
        names.iter().map(|key| (&key[..], None)).chain([(&b"i"[..], value(1))]).collect();
    vec![
        join(&[
            vec![0xff; FILTER_LINE_BYTES],
            plain(&[(b"a", value(3)), (b"b", None), (b"c", value(0))]),
            compressed(&[(b"d", value(300)), (b"e", value(300))]),
            plain(&[(b"c", place_of(0)), (b"e", place_of(1))]),
            plain(&[(b"f", value(1)), (b"g", value(2)), (b"h", value(3))]),
            plain(&[(b"h", place_of(3))]),
            plain(&[(b"a", row_count(8)), (b"e", place_of(2)), (b"h", place_of(4))]),
        ]),
        // A deleted key out of order, from which a scan must not seek again and again.
        join(&[
            vec![0xff; FILTER_LINE_BYTES],
            plain(
                &b"adfgdhi"
                    .each_ref()
                    .map(|key| (std::slice::from_ref(key), value(1).filter(|_| *key == b'a'))),
            ),
            plain(&[(b"i", place_of(0))]),
            plain(&[(b"a", row_count(7)), (b"i", place_of(1))]),
        ]),
        join(&[
            vec![0xff; 3 * FILTER_LINE_BYTES],
            plain(&tombstones_first),
            plain(&[(b"i", place_of(0))]),
            plain(&[(b"h\0", row_count(71)), (b"i", place_of(1))]),
        ]),
    ]
}
