//! Flushing, building, destroying, and getting space back.

mod common;

use std::ops::Range;

use common::{Fixture, all_rows, files, scan, table_bytes};
use ringleader_storage::{Builder, Direction, Effect, Row, Store, Stores};

const MEMORY_BYTES: usize = 1 << 20;
const VALUE_BYTES: usize = 200;

fn value(seed: u32) -> Vec<u8> {
    let mut value = vec![0; VALUE_BYTES];
    fastrand::Rng::with_seed(seed.into()).fill(&mut value);
    value
}

fn rows(numbers: Range<u32>) -> Vec<Row> {
    numbers
        .map(|number| Row { key: number.to_be_bytes().to_vec().into(), value: value(number).into() })
        .collect()
}

/// Writes an entry for each row, and flushes.
fn fill(fixture: &mut Fixture, store: &mut dyn Store, numbers: Range<u32>) {
    let mut index = store.flushed_index();
    for Row { key, value } in rows(numbers) {
        fixture.wait_until(|stores| !stores.is_backlogged());
        store.apply(Effect::Put { key: &key, value: &value });
        index += 1;
        store.end_entry(index);
    }
    fixture.flush(store, index);
}

fn assert_holds(store: &mut dyn Store, numbers: Range<u32>) {
    let expected = rows(numbers).into_iter().map(|row| (row.key.to_vec(), row.value.to_vec()));
    assert!(all_rows(store).unwrap().into_iter().eq(expected));
}

fn build(fixture: &mut Fixture, id: u64, index: u64) -> Box<dyn Builder> {
    let mut builder = fixture.stores.builder(id);
    let work = move || {
        (0..5).for_each(|batch| builder.add(rows(batch * 1000..(batch + 1) * 1000)).unwrap());
        builder.finish(index).unwrap();
        builder
    };
    std::thread::spawn(work).join().unwrap()
}

#[test]
fn a_flush_without_changes_advances_the_index() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    fixture.flush(&mut *store, 7);
    assert_eq!(fixture.restart().stores.open(1).unwrap().flushed_index(), 7);
}

#[test]
fn the_biggest_buffer_is_flushed_even_if_its_store_is_idle() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let mut stores = [1, 2].map(|id| fixture.stores.open(id).unwrap());
    for (store, count) in stores.iter_mut().zip([260, 150]) {
        rows(0..count).iter().for_each(|row| store.apply(Effect::Put { key: &row.key, value: &row.value }));
        store.end_entry(1);
    }
    fixture.wait_until(|_| stores[0].flushed_index() == 1);
    assert_eq!(stores[1].flushed_index(), 0);
}

#[test]
fn cached_rows_outlast_a_flush() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    fill(&mut fixture, &mut *store, 0..1000);
    files(fixture.dir.path(), "table").iter().for_each(|path| std::fs::write(path, "").unwrap());
    rows(0..1000).into_iter().for_each(|row| assert_eq!(store.get(&row.key).unwrap(), Some(row.value)));
}

#[test]
fn cached_rows_outlast_many_deletions_of_other_ranges() {
    let mut fixture = Fixture::new(16 * MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    fill(&mut fixture, &mut *store, 0..8000);
    for round in 0..4 {
        for number in (round * 2..8000u32).step_by(8) {
            store.apply(Effect::DeleteRange(&number.to_be_bytes()..&(number + 1).to_be_bytes()));
        }
        fixture.flush(&mut *store, 8001 + u64::from(round));
    }
    for (number, row) in rows(0..8000).into_iter().enumerate().step_by(2) {
        assert_eq!(store.get(&row.key).unwrap(), None, "row {number}");
    }
    files(fixture.dir.path(), "table").iter().for_each(|path| std::fs::write(path, "").unwrap());
    for row in rows(0..8000).into_iter().skip(1).step_by(2) {
        assert_eq!(store.get(&row.key).unwrap(), Some(row.value));
    }
}

#[test]
fn an_installed_builder_replaces_the_store_but_not_its_snapshots() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    fill(&mut fixture, &mut *store, 9000..11_000);
    let mut snapshot = store.snapshot();
    let builder = build(&mut fixture, 1, 77);
    drop(store);
    assert_holds(&mut *fixture.stores.install(1, builder).unwrap(), 0..5000);
    assert_eq!(std::thread::spawn(move || all_rows(&mut *snapshot).unwrap().len()).join().unwrap(), 2000);

    let mut fixture = fixture.restart();
    let mut store = fixture.stores.open(1).unwrap();
    assert_eq!(store.flushed_index(), 77);
    assert_holds(&mut *store, 0..5000);
}

#[test]
fn a_builder_that_is_not_installed_leaves_nothing() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    drop(build(&mut fixture, 1, 5));
    fixture.stores.builder(2).add(rows(0..5000)).unwrap();
    assert_eq!(fixture.dir.path().read_dir().unwrap().count(), 0);

    // As a crash would leave it.
    std::mem::forget(build(&mut fixture, 3, 5));
    let fixture = fixture.restart();
    assert_eq!(fixture.dir.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_builder_refuses_keys_out_of_order() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let mut builder = fixture.stores.builder(1);
    let outcome = builder.add([rows(5..6), rows(4..5)].concat()).and_then(|()| builder.finish(1));
    assert!(outcome.unwrap_err().to_string().contains("out of order"));
    assert!(fixture.stores.install(1, builder).is_err());
}

#[test]
fn a_destroyed_store_is_gone() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    for id in [1, 2] {
        let mut store = fixture.stores.open(id).unwrap();
        fill(&mut fixture, &mut *store, 0..2000);
    }
    fixture.stores.destroy(1).unwrap();
    let mut fixture = fixture.restart();
    assert_eq!(fixture.stores.list().unwrap(), [2]);
    fixture.stores.destroy(2).unwrap();
    let dir = fixture.dir.path().to_owned();
    fixture.wait_until(|_| table_bytes(&dir) == 0);
    assert_holds(&mut *fixture.stores.open(2).unwrap(), 0..0);
}

#[test]
fn a_deleted_range_gives_its_space_back_without_more_writes() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    fill(&mut fixture, &mut *store, 0..20_000);
    store.apply(Effect::DeleteRange(&1000u32.to_be_bytes()..&[0xff]));
    store.end_entry(20_001);
    let dir = fixture.dir.path().to_owned();
    fixture.wait_until(|_| table_bytes(&dir) < 1200 * VALUE_BYTES);
    assert_holds(&mut *store, 0..1000);
}

#[test]
fn overwritten_rows_give_their_space_back() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    (0..5).for_each(|_| fill(&mut fixture, &mut *store, 0..5000));
    let dir = fixture.dir.path().to_owned();
    fixture.wait_until(|_| table_bytes(&dir) < 5000 * VALUE_BYTES * 5 / 2);
    assert_holds(&mut *store, 0..5000);
}

#[test]
fn a_queue_pops_in_order_from_both_ends() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    fill(&mut fixture, &mut *store, 0..10_000);
    for popped in 0..5000u32 {
        for (direction, number) in [(Direction::Forward, popped), (Direction::Backward, 9999 - popped)] {
            let key = number.to_be_bytes();
            assert_eq!(
                scan(&mut *store, &[]..&[0xff], direction, 1).unwrap(),
                [(key.to_vec(), value(number))]
            );
            store.apply(Effect::Delete { key: &key });
        }
        store.end_entry(10_001 + u64::from(popped));
        fixture.wait_until(|stores| !stores.is_backlogged());
    }
    assert_holds(&mut *store, 0..0);
}

#[test]
fn a_value_may_be_larger_than_memory() {
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let mut store = fixture.stores.open(1).unwrap();
    let (key, large) = ([7; ringleader_storage::MAX_ROW_KEY_BYTES], value(1).repeat(20_000));
    store.apply(Effect::Put { key: &key, value: &large });
    fixture.flush(&mut *store, 1);
    // Writers are paused for a moment after so large an entry.
    fixture.wait_until(|stores| !stores.is_backlogged());
    assert!(fixture.restart().stores.open(1).unwrap().get(&key).unwrap().unwrap() == large);
}
