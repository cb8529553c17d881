//! Manifests that no store would write, under checksums that are right.

mod common;

use std::fs;

use common::Fixture;
use ringleader_storage::{Effect, StorageError, Stores};
use xxhash_rust::xxh3::xxh3_64;

const MEMORY_BYTES: usize = 16 << 20;
/// The magic and the format.
const HEADER_BYTES: usize = 12;

type Table = (u64, u64, u64, Vec<(Vec<u8>, u64, bool)>);
type Ranges = Vec<(Vec<u8>, Vec<u8>)>;
type Run = (Vec<Table>, Ranges, Ranges);

/// Changes the runs of a store that has two, of one table each.
fn is_damage(change: fn(&mut Vec<Run>)) -> bool {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    for (index, key) in [(1, b"a"), (2, b"b")] {
        store.apply(Effect::Put { key, value: b"value" });
        fixture.flush(&mut *store, index);
    }
    drop(store);
    let dir = fixture.stop();
    let path = dir.path().join("1.manifest");
    let mut bytes = fs::read(&path).unwrap();
    let mut manifest: (u64, u64, Vec<Run>) = postcard::from_bytes(&bytes.split_off(HEADER_BYTES)).unwrap();
    change(&mut manifest.2);
    let mut bytes = postcard::to_extend(&manifest, bytes).unwrap();
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    fs::write(path, bytes).unwrap();
    let mut stores = common::open(dir.path(), MEMORY_BYTES).unwrap();
    matches!(stores.open(1), Err(StorageError::Damaged { .. }))
}

#[test]
fn runs_that_reads_and_merges_would_trip_over_are_damage() {
    assert!(!is_damage(|_| {}));
    assert!(is_damage(|runs| runs[0].0[0].3.clear()), "a table without samples");
    assert!(is_damage(|runs| runs.push(runs[0].clone())), "a table in two runs");
    assert!(
        is_damage(|runs| runs[0].1 = vec![(vec![1], vec![9]), (vec![2], vec![3])]),
        "ranges that overlap"
    );
    assert!(is_damage(|runs| runs[0].2 = vec![(vec![9], vec![1])]), "a mask that ends before its start");
    let misorder = |runs: &mut Vec<Run>| {
        let (older, ..) = runs.remove(1);
        runs[0].0.extend(older);
    };
    assert!(is_damage(misorder), "tables out of order");
}
