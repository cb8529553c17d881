//! Damaged files are named in an error, and never read as rows.

mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::{Fixture, all_rows, files};
use ringleader_storage::{Effect, Result, Row, StorageError, Stores};
use tempfile::TempDir;

const MEMORY_BYTES: usize = 16 << 20;
const ROWS: u32 = 300;

fn value(number: u32) -> Vec<u8> {
    let mut value = vec![0; 40];
    fastrand::Rng::with_seed(number.into()).fill(&mut value);
    value
}

/// A store with one table.
fn stopped_store() -> TempDir {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    (0..ROWS)
        .for_each(|number| store.apply(Effect::Put { key: &number.to_be_bytes(), value: &value(number) }));
    fixture.flush(&mut *store, 1);
    fixture.stop()
}

fn read_everything(dir: &Path) -> Result<()> {
    let mut stores = common::open(dir, MEMORY_BYTES)?;
    let mut store = stores.open(1)?;
    for number in 0..ROWS {
        assert_eq!(store.get(&number.to_be_bytes())?.unwrap(), value(number));
    }
    assert_eq!(all_rows(&mut *store)?.len(), ROWS as usize);
    Ok(())
}

fn open_store(dir: &Path) -> Result<()> {
    common::open(dir, MEMORY_BYTES)?.open(1).map(drop)
}

fn only_file(dir: &TempDir, extension: &str) -> PathBuf {
    let [path] = files(dir.path(), extension).try_into().unwrap();
    path
}

#[track_caller]
fn assert_damaged(outcome: Result<()>, file: &Path) {
    let is_named =
        matches!(&outcome, Err(StorageError::Damaged { path, .. }) if path.file_name() == file.file_name());
    assert!(is_named, "{file:?} gave {outcome:?}");
}

#[test]
fn a_flipped_bit_in_any_file_is_found() {
    let dir = stopped_store();
    for path in ["manifest", "table", "filter"].map(|extension| only_file(&dir, extension)) {
        let intact = fs::read(&path).unwrap();
        for position in (0..intact.len()).step_by(intact.len() / 100) {
            let mut damaged = intact.clone();
            damaged[position] ^= 1 << (position % 8);
            fs::write(&path, damaged).unwrap();
            assert_damaged(read_everything(dir.path()), &path);
        }
        fs::write(&path, intact).unwrap();
    }
    read_everything(dir.path()).unwrap();
}

#[test]
fn a_short_or_missing_file_is_found_on_opening() {
    let dir = stopped_store();
    for path in ["manifest", "table", "filter"].map(|extension| only_file(&dir, extension)) {
        let intact = fs::read(&path).unwrap();
        fs::write(&path, &intact[..intact.len() / 2]).unwrap();
        assert_damaged(open_store(dir.path()), &path);
        fs::remove_file(&path).unwrap();
        assert_damaged(open_store(dir.path()), &path);
        fs::write(&path, intact).unwrap();
    }
    read_everything(dir.path()).unwrap();
}

#[test]
fn damage_that_a_merge_meets_is_reported_by_poll() {
    let dir = stopped_store();
    let path = only_file(&dir, "table");
    let mut bytes = fs::read(&path).unwrap();
    bytes[100] ^= 1;
    fs::write(&path, bytes).unwrap();
    let mut fixture = Fixture::in_dir(dir, MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    store.apply(Effect::DeleteRange(&10u32.to_be_bytes()..&[0xff]));
    store.end_entry(2);
    store.request_flush();
    let mut outcome = fixture.stores.poll();
    while outcome.is_ok() {
        std::thread::park();
        outcome = fixture.stores.poll();
    }
    assert_damaged(outcome, &path);
    drop(store);
    let mut other = fixture.stores.open(2).unwrap();
    other.apply(Effect::Put { key: b"other", value: b"row" });
    fixture.flush(&mut *other, 1);
}

#[test]
fn an_inspection_finds_a_flipped_bit_in_files_whose_rows_are_cached() {
    let mut fixture = Fixture::in_dir(stopped_store(), MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    all_rows(&mut *store).unwrap();
    store.get(&0u32.to_be_bytes()).unwrap();
    let inspect = || store.inspections().into_iter().try_for_each(|inspection| inspection().map(drop));
    for path in ["manifest", "table", "filter"].map(|extension| only_file(&fixture.dir, extension)) {
        let intact = fs::read(&path).unwrap();
        for position in (0..intact.len()).step_by(intact.len() / 300) {
            let mut damaged = intact.clone();
            damaged[position] ^= 1 << (position % 8);
            fs::write(&path, damaged).unwrap();
            assert_damaged(inspect(), &path);
        }
        fs::write(&path, intact).unwrap();
    }
    inspect().unwrap();
}

#[test]
fn a_store_that_cannot_be_opened_keeps_its_files_until_it_is_replaced() {
    for is_destroyed in [false, true] {
        let dir = stopped_store();
        let [manifest, table] = ["manifest", "table"].map(|extension| only_file(&dir, extension));
        fs::write(&manifest, "rubbish").unwrap();
        let mut fixture = Fixture::in_dir(dir, MEMORY_BYTES).restart();
        assert_eq!(fixture.stores.list().unwrap(), [1]);
        assert_eq!(fixture.stores.open(1).err().and_then(|error| error.damaged_store()), Some(1));
        let mut builder = fixture.stores.builder(1);
        builder.add(vec![Row { key: "new".into(), value: "row".into() }]).unwrap();
        builder.finish(7).unwrap();
        assert!(table.exists());
        if is_destroyed {
            drop(builder);
            fixture.stores.destroy(1).unwrap();
        } else {
            drop(fixture.stores.install(1, builder).unwrap());
        }
        fixture.wait_until(|_| !table.exists());
        let mut fixture = fixture.restart();
        let mut store = fixture.stores.open(1).unwrap();
        assert_eq!(all_rows(&mut *store).unwrap().len(), usize::from(!is_destroyed));
    }
}

#[test]
fn a_newer_format_is_refused() {
    let dir = stopped_store();
    let path = only_file(&dir, "manifest");
    let mut bytes = b"RLSTORE\n\x03\0\0\0anything".to_vec();
    bytes.extend(xxhash_rust::xxh3::xxh3_64(&bytes).to_le_bytes());
    fs::write(path, bytes).unwrap();
    let outcome = read_everything(dir.path());
    assert!(matches!(outcome, Err(StorageError::NewerFormat { found: 3, supported: 2, .. })), "{outcome:?}");
    assert_eq!(files(dir.path(), "table").len(), 1);
}

#[test]
fn files_of_interrupted_work_are_removed() {
    let dir = stopped_store();
    let strays = ["1-90.table", "1-90.filter", "1.draft"].map(|name| dir.path().join(name));
    strays.iter().for_each(|path| fs::write(path, "half").unwrap());
    read_everything(dir.path()).unwrap();
    assert!(!strays.iter().any(|path| path.exists()));
}

#[test]
#[cfg(target_os = "linux")]
fn a_flush_that_meets_a_full_disk_is_retried() {
    let mut fixture = Fixture::in_dir(stopped_store(), MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    // Writing the manifest fails once: the link is removed like any partial file.
    std::os::unix::fs::symlink("/dev/full", fixture.dir.path().join("1.draft")).unwrap();
    store.apply(Effect::Put { key: b"late", value: b"row" });
    store.end_entry(2);
    store.request_flush();
    fixture.wait_until(|stores| stores.pressure().is_disk_full());
    fixture.wait_until(|stores| !stores.pressure().is_disk_full());
    assert_eq!(store.flushed_index(), 2);
    assert_eq!(files(fixture.dir.path(), "table").len(), 2);
    assert_eq!(fixture.restart().stores.open(1).unwrap().get(b"late").unwrap().unwrap(), &b"row"[..]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_retried_flush_leaves_out_what_was_deleted_meanwhile() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    std::os::unix::fs::symlink("/dev/full", fixture.dir.path().join("1.draft")).unwrap();
    [b"doomed", b"stable"].into_iter().for_each(|key| store.apply(Effect::Put { key, value: b"row" }));
    store.end_entry(1);
    store.request_flush();
    store.apply(Effect::Delete { key: b"doomed" });
    store.end_entry(2);
    fixture.wait_until(|_| store.flushed_index() > 0);
    assert_eq!(store.flushed_index(), 2);
    let expected = common::Rows::from([(b"stable".into(), b"row".into())]);
    assert_eq!(common::all_rows(&mut *store).unwrap(), expected);
    assert_eq!(common::all_rows(&mut *fixture.restart().stores.open(1).unwrap()).unwrap(), expected);
}

#[test]
#[cfg(target_os = "linux")]
fn a_new_store_opens_on_a_full_disk() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    for draft in ["1.draft", "2.draft"] {
        std::os::unix::fs::symlink("/dev/full", fixture.dir.path().join(draft)).unwrap();
    }
    drop(fixture.stores.open(2).unwrap());
    fixture.stores.destroy(2).unwrap();
    let mut store = fixture.stores.open(1).unwrap();
    store.apply(Effect::Put { key: b"first", value: b"row" });
    fixture.flush(&mut *store, 1);
    let mut fixture = fixture.restart();
    assert_eq!(fixture.stores.list().unwrap(), [1]);
    assert_eq!(fixture.stores.open(1).unwrap().get(b"first").unwrap().unwrap(), &b"row"[..]);
}
