//! What many groups cost, against one.

use std::time::Duration;

use anyhow::Result;

use super::footprint::idle_cost;
use crate::bench::Bench;
use crate::bench::drivers::{Operation, Protocol, Wait};
use crate::bench::load::{Shape, random_keys};
use crate::bench::stores::{Store, Work};
use crate::bench::table::{Table, count, millis, ratio};

const WORK: Work =
    Work { protocol: Protocol::Resp(Wait::Never), operation: Operation::Update, shape: Shape::CONCURRENT };

pub fn groups(bench: &Bench) -> Result<Table> {
    let columns = ["Groups", "Idle RSS", "Idle CPU", "SET at 64 x 1, ops/s", "p99", "Against one group"];
    let mut table = Table::new("The cost of groups", &columns);
    let (keys, duration) = (bench.options.keys, bench.options.duration_or(10));
    let mut rate_of_one = None;
    for groups in [1, 64] {
        let mut cluster = bench.ringleader(bench.options.memory).groups(groups).start()?;
        let [resident, cpu] = idle_cost(&mut cluster, duration)?;
        let mut store = Store::Ringleader(Box::new(cluster));
        bench.preload(&mut store)?;
        store.run(WORK, Duration::from_millis(300), random_keys(keys))?;
        let outcome = store.run(WORK, duration, random_keys(keys))?;
        let rate = outcome.per_second();
        let against_one = ratio(Some(rate), *rate_of_one.get_or_insert(rate));
        table.row([
            groups.to_string(),
            resident,
            cpu,
            count(rate),
            millis(outcome.percentile(99)),
            against_one,
        ]);
    }
    Ok(table)
}
