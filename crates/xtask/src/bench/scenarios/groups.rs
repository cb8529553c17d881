//! What many groups cost, against one.

use anyhow::Result;

use super::footprint::idle_cost;
use super::throughput::command_name;
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, Work, random_keys};
use crate::bench::stores::Store;
use crate::bench::table::{Table, count, millis, ratio};

pub fn groups(bench: &Bench) -> Result<Table> {
    let columns = [
        "Groups",
        "Idle RSS",
        "Idle CPU",
        "Load",
        "Connections x depth",
        "ops/s",
        "p99",
        "Against one group",
    ];
    let (mut table, mut stores, mut clusters) =
        (Table::new("The cost of groups", &columns), Vec::new(), Vec::new());
    for groups in [1, 3, 16, 64] {
        let mut cluster = bench.ringleader(bench.options.memory).groups(groups).start()?;
        let [resident, cpu] = idle_cost(&mut cluster, bench.options.duration_or(10))?;
        clusters.push([groups.to_string(), resident, cpu]);
        bench.preload(stores.push_mut(Store::from(cluster)))?;
    }
    for operation in [Operation::Get, Operation::Update] {
        for &shape in bench.options.shapes_or(&[Shape::CONCURRENT, Shape::PIPELINED]) {
            let figures = bench
                .figures(&mut stores, Work::new(operation, shape), |_| random_keys(bench.options.keys))?;
            for (cluster, figure) in clusters.iter().zip(&figures) {
                table.row(cluster.iter().cloned().chain([
                    command_name(operation).into(),
                    shape.to_string(),
                    count(figure.rate()),
                    millis(figure.outcome.percentile(99.0)),
                    ratio(Some(figure.rate()), figures[0].rate()),
                ]));
            }
        }
    }
    Ok(table)
}
