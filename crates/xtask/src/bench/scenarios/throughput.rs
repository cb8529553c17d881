//! The scenarios that compare stores on `SET` and `GET`.

use std::time::Duration;

use anyhow::Result;

use super::figure::{COLUMNS, Figure, WARMUP};
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Outcome, Shape, VALUE_BYTES, random_keys, scatter};
use crate::bench::stores::Kind;
use crate::bench::table::{Table, count, millis, ratio};

pub fn random_access(bench: &Bench, kinds: &[Kind], operation: Operation) -> Result<Table> {
    let (keys, duration) = (bench.options.keys, bench.options.duration_or(10));
    let mut figures = Vec::new();
    for &kind in kinds {
        let mut store = bench.start(kind)?;
        bench.preload(&mut store)?;
        for &shape in bench.options.shapes_or(&[Shape::SINGLE, Shape::CONCURRENT, Shape::PIPELINED]) {
            figures.push(Figure::best(kind, operation, shape, |work| {
                store.run(work, WARMUP, random_keys(keys))?;
                Figure::measure(&mut store, work, duration, random_keys(keys))
            })?);
        }
    }
    figures.sort_by_key(|figure| (figure.work.shape.connections, figure.work.shape.depth));
    let command = if operation == Operation::Get { "GET" } else { "SET" };
    let title =
        format!("{command}: {VALUE_BYTES}-byte values, {} keys, {duration:?} each", count(keys as f64));
    let mut table = Table::new(title, &COLUMNS);
    figures.iter().for_each(|figure| table.row(figure.cells(&figures)));
    Ok(table)
}

pub fn insert(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let duration = bench.options.duration_or(120);
    let mut figures = Vec::new();
    for &shape in bench.options.shapes_or(&[Shape::PIPELINED]) {
        for &kind in kinds {
            figures.push(Figure::best(kind, Operation::Insert, shape, |work| {
                // A random start keeps the keys fresh on a --target that was loaded before.
                let keys = (fastrand::u64(..1 << 63)..).map(scatter);
                Figure::measure(&mut bench.start(kind)?, work, duration, keys)
            })?);
        }
    }
    let title = format!("Fresh inserts: {VALUE_BYTES}-byte values, {duration:?} from an empty store");
    let mut table = Table::new(title, &[&COLUMNS[..], &["ops/s in the last quarter"]].concat());
    for figure in &figures {
        table.row(
            figure.cells(&figures).into_iter().chain([count(figure.outcome.per_second_in_last_quarter())]),
        );
    }
    Ok(table)
}

pub fn hundred(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let (mut in_order, mut shuffled) = (Vec::new(), Vec::new());
    for &kind in kinds {
        let mut store = bench.start(kind)?;
        bench.preload(&mut store)?;
        let mut fresh_keys = bench.options.keys..;
        for (figures, shuffle) in [(&mut in_order, false), (&mut shuffled, true)] {
            figures.push(Figure::best(kind, Operation::Insert, Shape::SINGLE, |work| {
                let mut keys: Vec<_> = fresh_keys.by_ref().take(100).collect();
                if shuffle {
                    fastrand::shuffle(&mut keys);
                }
                Figure::measure(&mut store, work, Duration::MAX, keys.into_iter())
            })?);
        }
    }
    let mut table =
        Table::new("100 writes from one client", &["Keys", "Store", "Total", "Ringleader's ops/s"]);
    for (order, figures) in [("in order", in_order), ("shuffled", shuffled)] {
        for figure in &figures {
            let ours = ratio(figure.ours(&figures).map(Outcome::per_second), figure.outcome.per_second());
            table.row([order.into(), figure.label(), millis(figure.outcome.elapsed), ours]);
        }
    }
    Ok(table)
}
