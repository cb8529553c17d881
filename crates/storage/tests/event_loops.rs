//! Reads that must not wait for the disk, and reads from the threads of other event loops.

mod common;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use common::{Fixture, all_rows};
use ringleader_storage::{Effect, Hold, StorageError, Stores};

const MEMORY_BYTES: usize = 4 << 20;

#[test]
fn a_read_that_would_wait_succeeds_once_its_fetch_is_done() {
    let (mut fixture, keys) = (Fixture::new(MEMORY_BYTES), (1..5_000_u32).map(u32::to_be_bytes));
    let mut store = fixture.stores.open(1).unwrap();
    keys.clone().for_each(|key| store.apply(Effect::Put { key: &key, value: &key.repeat(50) }));
    fixture.flush(store.as_mut(), 1);
    drop(store);
    let mut fixture = fixture.restart();
    let (mut store, mut misses) = (fixture.stores.open(1).unwrap(), 0);
    for key in keys.step_by(97) {
        let value = loop {
            match store.try_get(&key) {
                Err(StorageError::WouldBlock) => misses += 1,
                value => break value.unwrap(),
            }
            let awaited = store.fetches().begun;
            fixture.wait_until(|stores| stores.fetches().done >= awaited);
        };
        assert_eq!(value.as_deref(), Some(&key.repeat(50)[..]));
    }
    assert!((1..200).contains(&misses), "{misses} misses");
}

#[test]
fn readers_on_other_threads_see_only_whole_entries() {
    const ROWS: u8 = 40;
    let mut fixture = Fixture::new(MEMORY_BYTES);
    let (mut store, is_done) = (fixture.stores.open(1).unwrap(), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        let readers = [0, 1].map(|_| {
            let mut stores = fixture.stores.share(Arc::new(|| {}));
            scope.spawn(move || {
                let (mut reader, mut last_index) = (stores.reader(1), 0);
                while !is_done.load(Relaxed) || last_index == 0 {
                    let Hold::At(index) = reader.hold() else { continue };
                    assert!(index >= std::mem::replace(&mut last_index, index));
                    let expected = (index > 0).then(|| index.to_be_bytes().repeat(100));
                    (1..=ROWS).for_each(|row| {
                        assert_eq!(reader.get(&[row]).unwrap().as_deref(), expected.as_deref())
                    });
                    assert!(
                        all_rows(reader.as_mut())
                            .unwrap()
                            .values()
                            .all(|value| Some(value) == expected.as_ref())
                    );
                    reader.release();
                }
            })
        });
        for index in 1..=1_000_u64 {
            (1..=ROWS).for_each(|row| {
                store.apply(Effect::Put { key: &[row], value: &index.to_be_bytes().repeat(100) })
            });
            store.end_entry(index);
            if index % 50 == 0 {
                store.request_flush();
            }
            fixture.wait_until(|stores| !stores.is_backlogged());
        }
        is_done.store(true, Relaxed);
        readers.into_iter().for_each(|reader| reader.join().unwrap());
    });
}
