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
    let (mut table, mut rates_of_one) = (Table::new("The cost of groups", &columns), Vec::new());
    let shapes = bench.options.shapes_or(&[Shape::CONCURRENT, Shape::PIPELINED]);
    let works = |operation| shapes.iter().map(move |&shape| Work::new(operation, shape));
    let chosen = [3, 16, 64].into_iter().filter(|groups| bench.options.chooses(&format!("{groups} groups")));
    for groups in std::iter::once(1).chain(chosen) {
        let mut cluster = bench.ringleader(bench.options.memory).groups(groups).start()?;
        let [resident, cpu] = idle_cost(&mut cluster, bench.round())?;
        let mut store = Store::from(cluster);
        bench.preload(&mut store)?;
        for (index, work) in works(Operation::Get).chain(works(Operation::Update)).enumerate() {
            let figure = bench.figure(&mut store, work, random_keys(bench.options.keys))?;
            rates_of_one.extend((groups == 1).then(|| figure.rate()));
            table.row([
                groups.to_string(),
                resident.clone(),
                cpu.clone(),
                command_name(work.operation).into(),
                work.shape.to_string(),
                count(figure.rate()),
                millis(figure.outcome.percentile(99.0)),
                ratio(Some(figure.rate()), rates_of_one[index]),
            ]);
        }
    }
    Ok(table)
}
