//! The scenarios that compare stores on `SET` and `GET`.

use std::time::Duration;

use anyhow::Result;

use super::figure::{Comparison, Figure, fastest};
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, VALUE_BYTES, Work, random_keys, scatter, skewed_keys};
use crate::bench::stores::Kind;
use crate::bench::table::{Table, count, millis};

const VALUE_SIZES: [(&str, usize); 4] =
    [("16 B", 16), ("4 KiB", 4 << 10), ("64 KiB", 64 << 10), ("1 MiB", 1 << 20)];
/// Large values get fewer keys, so that they fit in memory as small ones do.
const MAX_DATA_BYTES: usize = 128 << 20;

/// `SET` or `GET`.
pub fn command_name(operation: Operation) -> &'static str {
    if operation.is_write() { "SET" } else { "GET" }
}

pub fn random_access(bench: &Bench, kinds: &[Kind], operation: Operation) -> Result<Table> {
    let (keys, command, mut comparison) =
        (bench.options.keys, command_name(operation), Comparison::default());
    let mut stores = bench.start_all(kinds)?;
    stores.iter_mut().try_for_each(|store| bench.preload(store))?;
    for &shape in bench.options.shapes_or(&Shape::ALL) {
        comparison
            .add(command, bench.figures(&mut stores, Work::new(operation, shape), |_| random_keys(keys))?);
    }
    Ok(comparison.table(format!("{command}: {VALUE_BYTES}-byte values, {} keys", count(keys as f64))))
}

pub fn values(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let mut comparison = Comparison::default();
    let sizes = VALUE_SIZES.map(|(name, bytes)| (name, bytes, false));
    let loads = sizes.into_iter().chain([("skewed keys", VALUE_BYTES, true)]);
    for (name, value_bytes, is_skewed) in loads {
        let named =
            [Operation::Get, Operation::Update].map(|it| (it, format!("{}, {name}", command_name(it))));
        let chosen: Vec<_> =
            named.into_iter().filter(|(_, load)| bench.options.chooses(&load.replace(',', ""))).collect();
        if chosen.is_empty() {
            continue;
        }
        let keys = bench.options.keys.min((MAX_DATA_BYTES / value_bytes) as u64);
        let work = |operation, shape| Work { value_bytes, ..Work::new(operation, shape) };
        let mut stores = bench.start_all(kinds)?;
        stores
            .iter_mut()
            .try_for_each(|store| store.fill(work(Operation::Insert, Shape::CONCURRENT), 0..keys))?;
        for (operation, load) in chosen {
            for &shape in bench.options.shapes_or(&[Shape::CONCURRENT]) {
                let figures = match is_skewed {
                    true => bench.figures(&mut stores, work(operation, shape), |_| skewed_keys(keys))?,
                    false => bench.figures(&mut stores, work(operation, shape), |_| random_keys(keys))?,
                };
                comparison.add(&load, figures);
            }
        }
    }
    Ok(comparison.table("Other values and keys".into()))
}

pub fn insert(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let (duration, mut comparison) = (bench.options.duration_or(60), Comparison::default());
    for &shape in bench.options.shapes_or(&[Shape::PIPELINED]) {
        for &kind in kinds {
            let figures = kind.ways(Work::new(Operation::Insert, shape)).map(|work| {
                // A random start keeps the keys fresh on a --target that was loaded before.
                let keys = (fastrand::u64(..1 << 63)..).map(scatter);
                Figure::measure(&mut bench.start(kind)?, work, duration, keys)
            });
            comparison.add("SET, fresh keys", Vec::from_iter(fastest(figures.collect::<Result<Vec<_>>>()?)));
        }
    }
    let title = format!("Fresh inserts: {VALUE_BYTES}-byte values, {duration:?} from an empty store");
    Ok(comparison.table_with(title, &["ops/s in the last quarter"], |outcome| {
        vec![count(outcome.per_second_in_last_quarter())]
    }))
}

pub fn hundred(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let (mut stores, mut comparison) = (bench.start_all(kinds)?, Comparison::default());
    stores.iter_mut().try_for_each(|store| bench.preload(store))?;
    let mut fresh_keys = bench.options.keys..;
    for (load, shuffle) in [("100 keys in order", false), ("100 keys shuffled", true)] {
        let figures = bench.figures_by(
            &mut stores,
            Work::new(Operation::Insert, Shape::SINGLE),
            |_, store, work| {
                let mut keys: Vec<_> = fresh_keys.by_ref().take(100).collect();
                if shuffle {
                    fastrand::shuffle(&mut keys);
                }
                Figure::measure(store, work, Duration::MAX, keys.into_iter())
            },
        )?;
        comparison.add(load, figures);
    }
    let title = "100 writes from one client".into();
    Ok(comparison.table_with(title, &["Total"], |outcome| vec![millis(outcome.elapsed)]))
}
