//! Files follow the live rows, while they are overwritten and after they are deleted.

mod common;

use std::fs;

use common::{Fixture, all_rows, files, table_bytes};
use fastrand::Rng;
use ringleader_storage::{Effect, Store, Stores};
use xxhash_rust::xxh3::xxh3_64;

const MEMORY_BYTES: usize = 2 << 20;
const VALUE_BYTES: usize = 2_000;
const ROWS: u32 = 6_000;
const LIVE_BYTES: usize = ROWS as usize * VALUE_BYTES;
/// Longer than the keys that format 1 keeps of its samples.
const LONG_PREFIX: [u8; 70] = [7; 70];

struct Writer {
    store: Box<dyn Store>,
    fixture: Fixture,
    prefix: &'static [u8],
    index: u64,
    rng: Rng,
}

impl Writer {
    fn open(mut fixture: Fixture, prefix: &'static [u8]) -> Self {
        let store = fixture.stores.open(1).unwrap();
        Self { index: store.flushed_index(), store, fixture, prefix, rng: Rng::with_seed(1) }
    }

    fn filled(prefix: &'static [u8]) -> Self {
        let mut writer = Self::open(Fixture::new(MEMORY_BYTES), prefix);
        (0..ROWS).for_each(|number| writer.put(number, VALUE_BYTES));
        writer.fixture.flush(&mut *writer.store, writer.index);
        writer
    }

    /// Scattered, as the keys of a ring are.
    fn key(&self, number: u32) -> Vec<u8> {
        [self.prefix, &number.wrapping_mul(0x9e37_79b9).to_be_bytes()].concat()
    }

    fn apply(&mut self, effect: Effect) {
        self.fixture.wait_until(|stores| !stores.is_backlogged());
        self.store.apply(effect);
        self.index += 1;
        self.store.end_entry(self.index);
    }

    fn put(&mut self, number: u32, bytes: usize) {
        let (key, mut value) = (self.key(number), vec![0; bytes]);
        self.rng.fill(&mut value);
        self.apply(Effect::Put { key: &key, value: &value });
    }

    fn wait_for_space(&mut self, deleted_bytes: usize) {
        let dir = self.fixture.dir.path().to_owned();
        self.fixture.wait_until(|_| table_bytes(&dir) < LIVE_BYTES * 21 / 20 - deleted_bytes * 4 / 5);
    }
}

#[test]
fn files_stay_near_the_live_rows_while_those_are_overwritten_at_full_speed() {
    let (mut writer, mut peak_bytes) = (Writer::filled(&[1]), 0);
    for written in 0..4 * ROWS {
        let number = writer.rng.u32(..ROWS);
        writer.put(number, VALUE_BYTES);
        if written % 100 == 0 {
            peak_bytes = peak_bytes.max(table_bytes(writer.fixture.dir.path()));
        }
    }
    assert!(peak_bytes < LIVE_BYTES * 3 / 2 + 4 * MEMORY_BYTES, "{peak_bytes}");
    assert_eq!(all_rows(&mut *writer.store).unwrap().len(), ROWS as usize);
}

#[test]
fn files_shrink_after_a_deletion_although_writers_never_rest() {
    let mut writer = Writer::filled(&[1]);
    (ROWS / 4..ROWS).for_each(|number| writer.apply(Effect::Delete { key: &writer.key(number) }));
    let has_shrunk = (0..10 * ROWS).any(|written| {
        writer.put(written % (ROWS / 4), VALUE_BYTES);
        written % 100 == 0 && table_bytes(writer.fixture.dir.path()) < LIVE_BYTES / 4 * 3 / 2 + MEMORY_BYTES
    });
    assert!(has_shrunk);
}

#[test]
fn a_quiet_store_frees_rows_that_were_deleted_or_shortened() {
    let mut writer = Writer::filled(&[1]);
    for number in 0..ROWS / 10 {
        writer.apply(Effect::Delete { key: &writer.key(number) });
        writer.put(ROWS - 1 - number, 1);
    }
    writer.wait_for_space(LIVE_BYTES / 5);
    assert_eq!(all_rows(&mut *writer.store).unwrap().len(), (ROWS - ROWS / 10) as usize);
}

/// Every other stretch of the keys, so that no table goes whole.
fn delete_half_in_ranges(writer: &mut Writer) {
    for start in (0..=u8::MAX).step_by(2) {
        let [start, end] = [start, start + 1].map(|byte| [writer.prefix, &[byte]].concat());
        writer.apply(Effect::DeleteRange(&start..&end));
    }
    writer.wait_for_space(LIVE_BYTES / 2);
}

#[test]
fn ranges_of_long_keys_are_freed() {
    delete_half_in_ranges(&mut Writer::filled(&LONG_PREFIX));
}

#[test]
fn a_store_of_format_1_opens_whole_and_frees_ranges_of_long_keys() {
    type Table = (u64, u64, u64, Vec<(Vec<u8>, u64, bool)>);
    type Ranges = Vec<(Vec<u8>, Vec<u8>)>;
    type Run = (Vec<Table>, Ranges, Ranges);
    // One flush, so that there is no mask.
    let mut writer = Writer::open(Fixture::new(512 << 20), &LONG_PREFIX);
    (0..ROWS).for_each(|number| writer.put(number, VALUE_BYTES));
    writer.fixture.flush(&mut *writer.store, writer.index);
    let rows = all_rows(&mut *writer.store).unwrap();
    drop(writer.store);
    let dir = writer.fixture.stop();
    let [path] = files(dir.path(), "manifest").try_into().unwrap();
    let (store, index, mut runs): (u64, u64, Vec<Run>) =
        postcard::from_bytes(&fs::read(&path).unwrap()[12..]).unwrap();
    let (mut tables, deleted, _) = runs.remove(0);
    tables.iter_mut().flat_map(|table| &mut table.3).for_each(|(key, ..)| key.truncate(64));
    let header = b"RLSTORE\n\x01\0\0\0".to_vec();
    let mut bytes = postcard::to_extend(&(store, index, vec![(tables, deleted)]), header).unwrap();
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    fs::write(path, bytes).unwrap();

    let mut writer = Writer::open(Fixture::in_dir(dir, MEMORY_BYTES), &LONG_PREFIX);
    assert!(all_rows(&mut *writer.store).unwrap() == rows);
    writer.apply(Effect::DeleteRange(
        &[&LONG_PREFIX[..], &[0]].concat()..&[&LONG_PREFIX[..], &[0x30]].concat(),
    ));
    writer.wait_for_space(LIVE_BYTES * 0x30 / 0x100);
}
