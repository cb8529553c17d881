//! What it costs to span groups.

use anyhow::Result;
use ring::Ring;

use super::figure::{Figure, WARMUP};
use crate::bench::Bench;
use crate::bench::drivers::{Operation, Protocol, Wait};
use crate::bench::load::{Outcome, Shape, random_keys};
use crate::bench::stores::{Store, Work};
use crate::bench::table::{Table, count, millis, ratio};

pub fn across(bench: &Bench) -> Result<Table> {
    let start = |groups| {
        bench.ringleader(bench.options.memory).groups(groups).start().map(Box::new).map(Store::Ringleader)
    };
    let measure = |store: &mut Store, operation, shape| -> Result<Outcome> {
        let (work, keys) =
            (Work { protocol: Protocol::Resp(Wait::Never), operation, shape }, bench.options.keys);
        store.run(work, WARMUP, random_keys(keys))?;
        Ok(Figure::measure(store, work, bench.options.duration_or(5), random_keys(keys))?.outcome)
    };
    let mut table = Table::new("Across groups", &["Load", "ops/s", "p50", "Against one group"]);
    let mut row = |load: &str, outcome: &Outcome, against: String| {
        table.row([load.into(), count(outcome.per_second()), millis(outcome.percentile(50)), against]);
    };
    let p50 = |outcome: &Outcome| outcome.percentile(50).as_secs_f64();

    let one = measure(&mut start(1)?, Operation::Update, Shape::PIPELINED)?;
    let mut store = start(3)?;
    let three = measure(&mut store, Operation::Update, Shape::PIPELINED)?;
    row("SET at 64 x 16, one group", &one, String::new());
    row(
        "SET at 64 x 16, three groups",
        &three,
        ratio(Some(three.per_second()), one.per_second()) + " the ops/s",
    );

    // The one connection goes to the leader of group 1.
    let within = measure(&mut store, transaction([1, 1]), Shape::SINGLE)?;
    let between = measure(&mut store, transaction([1, 2]), Shape::SINGLE)?;
    row("MULTI of two SETs at 1 x 1, one group", &within, String::new());
    row(
        "MULTI of two SETs at 1 x 1, two groups",
        &between,
        ratio(Some(p50(&between)), p50(&within)) + " the p50",
    );
    Ok(table)
}

/// Sets one key in each of these groups of a new cluster of three.
fn transaction(groups: [ring::GroupId; 2]) -> Operation {
    let (ring, mut names) = (Ring::even(3), (0..).map(|number| format!("key{number}")));
    let [one, other] = groups.map(|group| {
        let key =
            names.find(|name| ring.owner(ring::point_of(name.as_bytes())) == group).expect("endless names");
        &*vec!["SET", &*key.leak(), "$value"].leak()
    });
    Operation::Commands(vec![&["MULTI"], one, other, &["EXEC"]].leak())
}
