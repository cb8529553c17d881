//! What it costs a transaction to span groups.

use anyhow::Result;
use ring::Ring;

use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, Work};
use crate::bench::stores::Store;
use crate::bench::table::{Table, count, millis, ratio};

pub fn across(bench: &Bench) -> Result<Table> {
    let mut store = Store::from(bench.ringleader(bench.options.memory).groups(3).start()?);
    let columns = ["Groups", "ops/s", "p50", "p50 against one group"];
    let (mut table, mut p50_of_one) = (Table::new("MULTI of two SETs at 1 x 1", &columns), None);
    // The one connection goes to the leader of group 1.
    for (name, groups) in [("one", [1, 1]), ("two", [1, 2])] {
        let outcome = bench.figure(&mut store, Work::new(transaction(groups), Shape::SINGLE), 0..)?.outcome;
        let p50 = outcome.percentile(50.0);
        let against_one = ratio(Some(p50.as_secs_f64()), *p50_of_one.get_or_insert(p50.as_secs_f64()));
        table.row([name.into(), count(outcome.per_second()), millis(p50), against_one]);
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
