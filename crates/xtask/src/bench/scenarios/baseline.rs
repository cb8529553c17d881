//! This build against another, such as the last release.

use anyhow::{Context, Result};

use super::across::{HOT_KEY, name_keys};
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, Work, random_or_skewed_keys};
use crate::bench::stores::Store;
use crate::bench::table::{Table, count, ratio};

pub fn baseline(bench: &Bench) -> Result<Table> {
    let other = bench.options.baseline.as_ref().context("name the other binary with --baseline")?;
    let columns = ["Groups", "Load", "Connections x depth", "This build", "The baseline", "Ratio"];
    let mut table = Table::new("Against another build", &columns);
    let plain = [("SET", Operation::Update), ("GET", Operation::Get)]
        .into_iter()
        .flat_map(|(name, operation)| Shape::ALL.map(|shape| (name, Work::new(operation, shape), false)));
    let contended = vec![
        ("SET of skewed keys", Work::new(Operation::Update, Shape::PIPELINED), true),
        (
            "Pipeline with a hot key",
            Work::new(Operation::writes(&name_keys(HOT_KEY)), Shape::CONCURRENT),
            false,
        ),
    ];
    for (groups, mut loads) in [(1, plain.collect()), (3, contended.clone()), (16, contended)] {
        loads.retain(|(name, ..)| bench.options.chooses(name));
        let mut stores = Vec::new();
        for binary in [&bench.binary, other] {
            let cluster = bench.ringleader_from(binary, bench.options.memory).groups(groups).start()?;
            bench.preload(stores.push_mut(Store::from(cluster)))?;
        }
        for (name, work, is_skewed) in loads {
            let figures =
                bench.figures(&mut stores, work, |_| random_or_skewed_keys(bench.options.keys, is_skewed))?;
            let (ours, theirs) = (figures[0].rate(), figures[1].rate());
            let shape = work.shape.to_string();
            table.row([
                groups.to_string(),
                name.into(),
                shape,
                count(ours),
                count(theirs),
                ratio(Some(ours), theirs),
            ]);
        }
    }
    Ok(table)
}
