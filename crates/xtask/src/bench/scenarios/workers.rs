//! Several workers on each node against one.

use std::thread;

use anyhow::Result;
use testbed::{Builder, retry};

use super::cpu::{Costs, on_one_core};
use super::figure::WARMUP;
use super::paths::{self, Path};
use super::throughput::command_name;
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Load, Shape, Work, random_keys};
use crate::bench::stores::Store;
use crate::bench::table::{Table, count, ratio};

const CONNECTIONS: usize = 256;

/// A name, the way in, and the depths. `None` is four groups, loaded through their leaders.
const CASES: [(&str, Option<Path>, &[usize]); 4] = [
    ("1 group", Some(Path::Leader), &[1]),
    ("1 group, TLS", Some(Path::Tls), &[1]),
    ("4 groups", None, &[1, 16]),
    ("Local reads", Some(Path::Observer), &[1, 16]),
];

pub fn workers(bench: &Bench) -> Result<Table> {
    let columns = [
        "Case",
        "Load",
        "Depth",
        "ops/s",
        "Against 1 worker",
        "Busiest thread per op",
        "Allows",
        "All threads per op",
        "Against 1 worker",
    ];
    let (workers, cores) =
        (bench.options.workers, if bench.options.all_cores { "all cores" } else { "one core" });
    let mut table = Table::new(format!("{workers} workers against 1, on {cores}"), &columns);
    for (name, path, depths) in CASES.into_iter().filter(|(name, ..)| bench.options.chooses(name)) {
        let mut stores = Vec::new();
        for workers in [1, workers] {
            let builder = bench.ringleader(bench.options.memory).args(&[&format!("--workers={workers}")]);
            let store = if bench.options.all_cores {
                start(builder, path)
            } else {
                on_one_core(|| start(builder, path))
            };
            let store = stores.push_mut(store?);
            bench.preload(store)?;
            if path == Some(Path::Observer) {
                let observer = store.ringleader()?.nodes.last().expect("it has nodes");
                retry("the observer", || observer.client()?.sync())?;
            }
        }
        let is_wanted = |operation: &Operation| path != Some(Path::Observer) || !operation.is_write();
        for operation in [Operation::Update, Operation::Get].into_iter().filter(is_wanted) {
            for &depth in depths {
                let worst = |(costs, _): &(Costs, f64)| costs.worst();
                let rounds = bench.medians(&mut stores, &[(0, ()), (1, ())], worst, |_, store, ()| {
                    measure(bench, store, operation, depth)
                })?;
                let ((one, one_rate), (many, rate)) = (&rounds[0], &rounds[1]);
                table.row([
                    name.into(),
                    command_name(operation).into(),
                    depth.to_string(),
                    count(*rate),
                    ratio(Some(*rate), *one_rate),
                    format!("{:.2} µs", many.worst()),
                    ratio(Some(one.worst()), many.worst()),
                    format!("{:.2} µs", many.total),
                    ratio(Some(many.total), one.total),
                ]);
            }
        }
    }
    Ok(table)
}

fn start(builder: Builder, path: Option<Path>) -> Result<Store> {
    match path {
        Some(Path::Observer) => paths::start(builder.groups(1).args(&["--reads=local"]), Path::Observer),
        Some(path) => paths::start(builder.groups(1), path),
        None => Ok(builder.groups(4).start()?.into()),
    }
}

/// Also returns the rate.
fn measure(bench: &Bench, store: &mut Store, operation: Operation, depth: usize) -> Result<(Costs, f64)> {
    // One thread of the generator can't keep several workers busy.
    let generators = if bench.options.all_cores { usize::from(bench.options.workers) } else { 1 };
    let work = Work::new(operation, Shape { connections: CONNECTIONS / generators, depth });
    let (keys, addrs, tls) = (bench.options.keys, store.leaders()?, store.tls());
    store.run(work, WARMUP, random_keys(keys))?;
    let load = Load { addrs: &addrs, tls: tls.as_ref(), work, duration: bench.options.duration_or(2) };
    let mut rate = 0.0;
    let costs = Costs::measure(store, |_| {
        thread::scope(|scope| {
            let runs: Vec<_> = (0..generators).map(|_| scope.spawn(|| load.run(random_keys(keys)))).collect();
            runs.into_iter().try_fold(0, |operations, run| {
                let outcome = run.join().expect("it does not panic")?;
                rate += outcome.per_second();
                Ok(operations + outcome.operations)
            })
        })
    })?;
    Ok((costs, rate))
}
