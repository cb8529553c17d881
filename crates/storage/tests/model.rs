//! Random operations on stores with very little memory, compared with a `BTreeMap`.

mod common;

use std::collections::BTreeMap;

use common::{Fixture, Rows, scan};
use fastrand::Rng;
use ringleader_storage::{Direction, Effect, ReadRows, Snapshot, Store, Stores};

const MEMORY_BYTES: usize = 256 << 10;

/// Short keys, keys that share their first eight bytes, and a few hot ones.
fn random_key(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..10) {
        0 => vec![0, rng.u8(..3)],
        1..5 => [&[1][..], &rng.u16(..1500).to_be_bytes()].concat(),
        5..9 => [&[2; 8][..], &rng.u16(..1500).to_be_bytes()].concat(),
        _ => vec![rng.u8(..4); rng.usize(1..200)],
    }
}

fn random_value(rng: &mut Rng) -> Vec<u8> {
    let length = match rng.u16(..1000) {
        0 => rng.usize(..50_000),
        1..100 => 0,
        100..130 => rng.usize(..2000),
        _ => rng.usize(..120),
    };
    let mut value = vec![rng.u8(..); length];
    if rng.bool() {
        rng.fill(&mut value);
    }
    value
}

/// Mostly narrow, and sometimes wide or backwards.
fn random_range(rng: &mut Rng) -> (Vec<u8>, Vec<u8>) {
    let start = random_key(rng);
    let mut end = start.clone();
    let last = end.last_mut().unwrap();
    *last = last.saturating_add(rng.u8(..));
    if rng.u8(..8) == 0 { (start, random_key(rng)) } else { (start, end) }
}

fn check_reads(reader: &mut dyn ReadRows, model: &Rows, rng: &mut Rng) {
    let key = random_key(rng);
    if rng.bool() {
        reader.prefetch(&[&random_key(rng), &key]);
    }
    assert_eq!(reader.get(&key).unwrap().as_deref(), model.get(&key).map(Vec::as_slice), "get {key:?}");
    if rng.u8(..8) == 0 {
        let (start, end) = random_range(rng);
        let direction = if rng.bool() { Direction::Forward } else { Direction::Backward };
        let mut expected: Vec<_> = model.range(start.clone()..).take_while(|(key, _)| **key < end).collect();
        if direction == Direction::Backward {
            expected.reverse();
        }
        let limit = rng.usize(1..300);
        let found = scan(reader, &start..&end, direction, limit).unwrap();
        let is_equal = found.iter().map(|(key, value)| (key, value)).eq(expected.into_iter().take(limit));
        assert!(is_equal, "scan {direction:?} {start:?}..{end:?}");
    }
}

/// For each entry, the keys that it changed and the values that they had.
type UndoLog = BTreeMap<u64, Vec<(Vec<u8>, Option<Vec<u8>>)>>;

struct Replica {
    store: Box<dyn Store>,
    model: Rows,
    index: u64,
    log: UndoLog,
    snapshots: Vec<(Snapshot, Rows)>,
}

impl Replica {
    fn write(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        let old = match value {
            Some(value) => self.model.insert(key.clone(), value),
            None => self.model.remove(&key),
        };
        self.log.entry(self.index + 1).or_default().push((key, old));
    }

    fn apply_random(&mut self, rng: &mut Rng) {
        let key = random_key(rng);
        if let Some(value) = self.store.recently_written(&key) {
            assert_eq!(Some(&value[..]), self.model.get(&key).map(Vec::as_slice), "written {key:?}");
        }
        match rng.u16(..400) {
            kind @ 0..4 => {
                let (start, end) = random_range(rng);
                let keys = self.model.range(start.clone()..).map(|(key, _)| key.clone());
                for key in keys.take_while(|key| *key < end).collect::<Vec<_>>() {
                    if kind == 0 {
                        self.store.apply(Effect::Delete { key: &key });
                    }
                    self.write(key, None);
                }
                if kind != 0 {
                    self.store.apply(Effect::DeleteRange(&start..&end));
                }
            }
            4..80 => {
                self.store.apply(Effect::Delete { key: &key });
                self.write(key, None);
            }
            _ => {
                let value = random_value(rng);
                self.store.apply(Effect::Put { key: &key, value: &value });
                assert_eq!(self.store.recently_written(&key).as_deref(), Some(&value[..]));
                self.write(key, Some(value));
            }
        }
    }

    fn run_entry(&mut self, rng: &mut Rng) {
        for _ in 0..rng.u8(..12) {
            self.apply_random(rng);
            check_reads(&mut *self.store, &self.model, rng);
        }
        self.index += 1;
        self.store.end_entry(self.index);
        match rng.u8(..100) {
            0 => self.store.request_flush(),
            1 => self.snapshots.push((self.store.snapshot(), self.model.clone())),
            _ => {}
        }
        if self.snapshots.len() > 2 {
            let (mut snapshot, model) = self.snapshots.remove(0);
            assert!(common::all_rows(&mut *snapshot).unwrap() == model, "an old snapshot changed");
        }
        for (snapshot, model) in &mut self.snapshots {
            check_reads(&mut **snapshot, model, rng);
        }
    }
}

/// What a replica must come back as.
#[derive(Default)]
struct Closed {
    model: Rows,
    log: UndoLog,
    flushed_index: u64,
}

impl Closed {
    fn reopen(mut self, mut store: Box<dyn Store>) -> Replica {
        let index = store.flushed_index();
        assert!(index >= self.flushed_index, "flushed {} but opened at {index}", self.flushed_index);
        for (key, old) in self.log.split_off(&(index + 1)).into_values().flatten().rev() {
            match old {
                Some(value) => self.model.insert(key, value),
                None => self.model.remove(&key),
            };
        }
        assert!(common::all_rows(&mut *store).unwrap() == self.model, "the rows differ at index {index}");
        Replica { store, model: self.model, index, log: BTreeMap::new(), snapshots: Vec::new() }
    }
}

fn run(seed: u64, memory_bytes: usize) {
    println!("seed {seed}");
    let mut rng = Rng::with_seed(seed);
    let mut fixture = Fixture::new(memory_bytes);
    let mut closed = vec![Closed::default(), Closed::default()];
    for _ in 0..5 {
        let open = |(id, closed): (u64, Closed)| closed.reopen(fixture.stores.open(id).unwrap());
        let mut replicas: Vec<_> = (0..).zip(closed).map(open).collect();
        for _ in 0..rng.usize(500..2000) {
            fixture.wait_until(|stores| !stores.is_backlogged());
            replicas[usize::from(rng.u8(..4) == 0)].run_entry(&mut rng);
        }
        let close =
            |Replica { store, model, log, .. }| Closed { model, log, flushed_index: store.flushed_index() };
        closed = replicas.into_iter().map(close).collect();
        if rng.bool() {
            fixture = fixture.restart();
        }
    }
    assert!(closed.iter().all(|replica| replica.flushed_index > 0), "the run never reached the disk");
}

#[test]
fn stores_that_flush_all_the_time_match_a_map() {
    (0..3).for_each(|seed| run(seed, MEMORY_BYTES));
}

#[test]
fn stores_with_large_buffers_match_a_map() {
    (3..6).for_each(|seed| run(seed, 32 * MEMORY_BYTES));
}

#[test]
fn a_table_with_several_index_pages_matches_a_map() {
    let (mut rng, mut fixture) = (Rng::with_seed(6), Fixture::new(64 << 20));
    let mut row = || (random_key(&mut rng), std::iter::repeat_with(|| rng.u8(..)).take(1500).collect());
    let model: Rows = (0..3000).map(|_| row()).collect();
    let mut store = fixture.stores.open(1).unwrap();
    model.iter().for_each(|(key, value)| store.apply(Effect::Put { key, value }));
    fixture.flush(&mut *store, 1);
    drop(store);
    let mut fixture = fixture.restart();
    let mut store = fixture.stores.open(1).unwrap();
    (0..5000).for_each(|_| check_reads(&mut *store, &model, &mut rng));
}
