//! A store with real tables is opened under another manifest and other filters, as in `docs/internals/storage.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use storage::{Direction, Effect, LsmStores, Result, StorageError, Store, Stores};
use xxhash_rust::xxh3::xxh3_64;

use crate::input::{join, parts};
use crate::table::seal_filter;

pub const MEMORY_BYTES: usize = 16 << 20;
const MANIFEST: &str = "1.manifest";
const KEYS: u8 = 80;

/// The files of a store with three runs, by name.
static FILES: LazyLock<BTreeMap<String, Vec<u8>>> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    let mut stores = open(dir.path()).unwrap();
    let mut store = stores.open(1).unwrap();
    for (index, keys) in (1..).zip([0..KEYS, 10..14, 50..54]) {
        store.apply(Effect::DeleteRange(&[keys.end]..&[keys.end + 2]));
        store.apply(Effect::DeleteRange(&[keys.end + 3]..&[keys.end + 4]));
        keys.clone().for_each(|key| store.apply(Effect::Put { key: &[key], value: &[key] }));
        store.apply(Effect::Delete { key: &[keys.start] });
        store.end_entry(index);
        store.request_flush();
        while store.flushed_index() < index {
            std::thread::park();
            stores.poll().unwrap();
        }
    }
    drop((store, stores));
    let entries = fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap());
    entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())).collect()
});

fn open(dir: &Path) -> Result<LsmStores> {
    let thread = std::thread::current();
    LsmStores::open(dir, MEMORY_BYTES, 16, Arc::new(move || thread.unpark()))
}

fn files(extension: &str) -> impl Iterator<Item = (&'static String, &'static Vec<u8>)> {
    FILES.iter().filter(move |(name, _)| name.ends_with(extension))
}

/// The first part is the manifest without its checksum. Any others replace the filters.
pub fn run(input: &[u8]) -> Option<()> {
    let (dir, mut parts) = (tempfile::tempdir().unwrap(), parts(input));
    FILES.iter().for_each(|(name, bytes)| fs::write(dir.path().join(name), bytes).unwrap());
    let mut manifest = parts.next()?.to_vec();
    manifest.extend(xxh3_64(&manifest).to_le_bytes());
    fs::write(dir.path().join(MANIFEST), manifest).unwrap();
    let mut has_true_filters = true;
    for ((name, real), part) in files(".filter").zip(parts) {
        let number = name.trim_start_matches("1-").trim_end_matches(".filter").parse().unwrap();
        let filter = seal_filter(number, part);
        has_true_filters &= filter == *real;
        fs::write(dir.path().join(name), filter).unwrap();
    }
    match open(dir.path()).and_then(|mut stores| read(&mut *stores.open(1)?, has_true_filters)) {
        Ok(()) => Some(()),
        Err(StorageError::Damaged { .. } | StorageError::NewerFormat { .. }) => None,
        Err(other) => panic!("damage is not named as such: {other}"),
    }
}

/// Whatever rows the manifest describes, every way of reading must show the same ones.
fn read(store: &mut dyn Store, has_true_filters: bool) -> Result<()> {
    let (mut rising, mut falling) = (Vec::new(), Vec::new());
    for (direction, keys) in [(Direction::Forward, &mut rising), (Direction::Backward, &mut falling)] {
        store.scan(&[0]..&[0xff], direction, &mut |key, value| {
            assert_eq!(key, value);
            keys.push(Bytes::copy_from_slice(key));
            true
        })?;
    }
    falling.reverse();
    assert!(rising.is_sorted_by(|a, b| a < b) && rising == falling, "{rising:?} and {falling:?}");
    let found: Vec<_> = (0..KEYS).filter_map(|key| store.get(&[key]).transpose()).collect::<Result<_>>()?;
    assert!(found == rising || !has_true_filters, "{found:?} by key, and {rising:?} in order");
    Ok(())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (manifest, _) = FILES[MANIFEST].split_last_chunk::<8>().unwrap();
    let manifest = manifest.to_vec();
    let filters = files(".filter").map(|(_, filter)| filter.clone());
    vec![manifest.clone(), join(&[manifest].into_iter().chain(filters).collect::<Vec<_>>())]
}
