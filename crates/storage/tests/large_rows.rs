//! Merges and scans of runs whose rows are too large to be held all at once.

mod common;

use common::{Fixture, Rows, scan};
use fastrand::Rng;
use ringleader_storage::{Direction, Effect, Stores};

#[test]
fn rows_that_are_read_again_keep_their_order_and_their_newest_version() {
    let (mut fixture, mut model, mut rng) = (Fixture::new(64 << 20), Rows::new(), Rng::with_seed(1));
    let mut store = Stores::open(&mut fixture.stores, 1).unwrap();
    for index in 1..=20 {
        for _ in 0..4 {
            let key = vec![rng.u8(..8)];
            let value = vec![rng.u8(..); [1, 600_000, 1_100_000][rng.usize(..3)]];
            match rng.u8(..10) {
                0 => store.apply(Effect::Delete { key: &key }),
                1 => store.apply(Effect::DeleteRange(&key[..]..&[key[0], 0][..])),
                _ => {
                    store.apply(Effect::Put { key: &key, value: &value });
                    model.insert(key, value);
                    continue;
                }
            }
            model.remove(&key);
        }
        fixture.flush(&mut *store, index);
        let mut expected: Vec<_> = model.clone().into_iter().collect();
        for direction in [Direction::Forward, Direction::Backward] {
            assert!(scan(&mut *store, &[]..&[0xff], direction, usize::MAX).unwrap() == expected, "{index}");
            expected.reverse();
        }
    }
}
