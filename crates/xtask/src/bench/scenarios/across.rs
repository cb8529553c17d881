//! What it costs a transaction to span groups.

use anyhow::Result;
use ring::Ring;

use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Outcome, Shape, Work};
use crate::bench::stores::Store;
use crate::bench::table::{Table, count, millis, ratio};

pub fn across(bench: &Bench) -> Result<Table> {
    let mut stores = [Store::from(bench.ringleader(bench.options.memory).groups(3).start()?)];
    // The one connection goes to the leader of group 1.
    let works = [[1, 1], [1, 2]].map(|groups| (0, Work::new(transaction(groups), Shape::SINGLE)));
    let outcomes = bench.medians(&mut stores, &works, Outcome::per_second, |_, store, work| {
        store.run(work, bench.round(), 0..)
    })?;
    let mut table =
        Table::new("MULTI of two SETs at 1 x 1", &["Groups", "ops/s", "p50", "p50 against one group"]);
    let p50 = |outcome: &Outcome| outcome.percentile(50.0);
    for (name, outcome) in ["one", "two"].into_iter().zip(&outcomes) {
        let against_one = ratio(Some(p50(outcome).as_secs_f64()), p50(&outcomes[0]).as_secs_f64());
        table.row([name.into(), count(outcome.per_second()), millis(p50(outcome)), against_one]);
    }
    Ok(table)
}

/// Sets one key in each of these groups of a new cluster of three.
fn transaction(groups: [ring::GroupId; 2]) -> Operation {
    let (ring, mut names) = (Ring::even(3), (0..).map(|number| format!("key{number}")));
    let [one, other] = groups.map(|group| {
        names.find(|name| ring.owner(ring::point_of(name.as_bytes())) == group).expect("endless names")
    });
    Operation::writes(&format!("MULTI ; SET {one} $value ; SET {other} $value ; EXEC"))
}
