//! Reads that must come from the disk: of strings, and of members of large keys.

use std::time::Duration;

use anyhow::Result;

use super::figure::{Comparison, Figure};
use super::spill::{DEFAULT_MEMORY, drop_from_page_cache, overfill};
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, Work, random_keys};
use crate::bench::stores::{Kind, Store};
use crate::bench::table::Table;

/// A longer round would warm the files.
const ROUND: Duration = Duration::from_secs(1);
const MEMBERS: u64 = 4_000_000;
const MEMBERS_PER_COMMAND: usize = 64;

pub fn cold(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let (memory, mut comparison) = (bench.options.memory.unwrap_or(DEFAULT_MEMORY), Comparison::default());
    let loads = [
        ("GET", Operation::Get, None),
        ("HGET", Operation::reads("HGET large $key"), Some(("HSET large", " $next $value"))),
        ("ZSCORE", Operation::reads("ZSCORE large $key"), Some(("ZADD large", " $score $next"))),
    ];
    for (name, operation, adding) in loads.into_iter().filter(|(name, ..)| bench.options.chooses(name)) {
        let (mut stores, mut keys) = (Vec::new(), MEMBERS);
        for &kind in kinds {
            let store = stores.push_mut(bench.start_with(kind, Some(memory))?);
            match adding {
                Some((command, member)) => add_members(store, command, member)?,
                None => keys = overfill(store, memory)?,
            }
            store.settle()?;
        }
        for &shape in bench.options.shapes_or(&[Shape::CONCURRENT, Shape::PIPELINED]) {
            let figures = bench.figures_by(&mut stores, Work::new(operation, shape), |_, store, work| {
                drop_from_page_cache(store.dir()?)?;
                Figure::measure(store, work, bench.options.seconds.unwrap_or(ROUND), random_keys(keys))
            })?;
            comparison.add(&format!("{name}, cold files"), figures);
        }
    }
    Ok(comparison.table(format!("Cold reads, with {memory} of memory")))
}

fn add_members(store: &mut Store, command: &str, member: &str) -> Result<()> {
    let add = Operation::writes(&format!("{command}{}", member.repeat(MEMBERS_PER_COMMAND)));
    store.fill(Work::new(add, Shape::CONCURRENT), (0..MEMBERS).step_by(MEMBERS_PER_COMMAND))
}
