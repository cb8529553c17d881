//! What it costs a request to span groups.

use anyhow::Result;
use ring::{GroupId, Ring};

use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, Work, random_or_skewed_keys};
use crate::bench::stores::Store;
use crate::bench::table::{Table, count, millis, ratio};
use crate::jobs::{Jobs, Program};

pub(super) const HOT_KEY: &str = "INCR @1 ; SET $next $value ; SET $next $value ; SET $next $value";
const COUNT_EACH: &str = "EVAL for%20_,key%20in%20ipairs(ARGV)do%20redis.call('INCR',key)end;return(1) 0";

/// `@1`, `@2` and `@3` are keys of those groups.
struct Case {
    name: &'static str,
    /// Commands that run first, once for each of so many keys.
    fills: &'static [(&'static str, u64)],
    commands: String,
    is_write: bool,
    shape: Shape,
    is_skewed: bool,
}

impl Case {
    fn new(name: &'static str, commands: impl Into<String>) -> Self {
        Self {
            name,
            fills: &[],
            commands: commands.into(),
            is_write: true,
            shape: Shape::CONCURRENT,
            is_skewed: false,
        }
    }
}

fn cases() -> Vec<Case> {
    const ZADDS: &str = "ZADD @1 $score $key ; ZADD @2 $score $key ; ZADD @3 $score $key";
    const HSETS: &str = "MULTI ; HSET @1 $key $score ; HSET @2 $key $score ; HSET @3 $key $score ; EXEC";
    vec![
        Case {
            shape: Shape::SINGLE,
            ..Case::new("MULTI of two SETs", "MULTI ; SET @1 $value ; SET @2 $value ; EXEC")
        },
        Case { fills: &[(ZADDS, 100_000)], ..Case::new("Pipeline of 3 ZADDs, on sets of 100,000", ZADDS) },
        Case { fills: &[(HSETS, 10_000)], ..Case::new("MULTI of 3 HSETs, on hashes of 10,000", HSETS) },
        Case::new("Script on 5 undeclared keys", format!("{COUNT_EACH}{}", " n$score".repeat(5))),
        Case {
            fills: &[("SET $key $value", 100_020)],
            is_write: false,
            ..Case::new("MGET of 20", format!("MGET{}", " $next".repeat(20)))
        },
        Case::new("MSET of 5", format!("MSET{}", " $next $value".repeat(5))),
        Case::new("Pipeline with a hot key", HOT_KEY),
        Case {
            shape: Shape::PIPELINED,
            is_skewed: true,
            ..Case::new("SET of skewed keys", "SET $key $value")
        },
        Case {
            fills: &[("RPUSH @1 $value", 100_000)],
            ..Case::new("LMOVE there and back", "LMOVE @1 @2 LEFT RIGHT ; LMOVE @2 @1 LEFT RIGHT")
        },
        Case {
            fills: &[("ZADD @1 $score $key", 20_000), ("ZADD @2 $score $key", 200_000)],
            shape: Shape::SINGLE,
            ..Case::new("ZINTERSTORE of 20,000 with 200,000", "ZINTERSTORE @3 2 @1 @2")
        },
    ]
}

pub fn across(bench: &Bench) -> Result<Table> {
    let columns = ["Load", "Connections x depth", "1 group", "p50", "p99", "3 groups", "p50", "p99", "Ratio"];
    let mut table = Table::new("Requests a second that span groups", &columns);
    let cluster = |groups| bench.ringleader(bench.options.memory).groups(groups).start().map(Store::from);
    for case in cases().into_iter().filter(|case| bench.options.chooses(case.name)) {
        let mut stores = [cluster(1)?, cluster(3)?];
        for store in &mut stores {
            for &(commands, keys) in case.fills {
                store.fill(Work::new(Operation::writes(&name_keys(commands)), Shape::CONCURRENT), 0..keys)?;
            }
        }
        let operation =
            if case.is_write { Operation::writes } else { Operation::reads }(&name_keys(&case.commands));
        let keys = case.fills.first().map_or(bench.options.keys, |&(_, keys)| keys.min(bench.options.keys));
        let figures = bench.figures(&mut stores, Work::new(operation, case.shape), |_| {
            random_or_skewed_keys(keys, case.is_skewed)
        })?;
        let cells = figures.iter().flat_map(|figure| {
            [
                count(figure.rate()),
                millis(figure.outcome.percentile(50.0)),
                millis(figure.outcome.percentile(99.0)),
            ]
        });
        let against_one = ratio(Some(figures[1].rate()), figures[0].rate());
        table.row([case.name.into(), case.shape.to_string()].into_iter().chain(cells).chain([against_one]));
    }
    if bench.options.chooses("BullMQ") {
        let (jobs, mut stores) = (Jobs::install()?, [cluster(1)?, cluster(3)?]);
        let rates = bench.medians(
            &mut stores,
            &[(0, ()), (1, ())],
            |&rate| rate,
            |_, store, ()| jobs.per_second(Program::BullMQ, store.leaders()?[0], bench.round()),
        )?;
        let cells = rates.iter().flat_map(|&rate| [count(rate), String::new(), String::new()]);
        table.row(
            ["BullMQ jobs".into(), String::new()]
                .into_iter()
                .chain(cells)
                .chain([ratio(Some(rates[1]), rates[0])]),
        );
    }
    Ok(table)
}

/// Replaces `@1`, `@2` and `@3` by a key of that group, in a new cluster of three.
pub(super) fn name_keys(commands: &str) -> String {
    let ring = Ring::even(3);
    let key_in = |group: GroupId| {
        let mut names = (0..).map(|number| format!("key{number}"));
        names.find(|name| ring.owner(ring::point_of(name.as_bytes())) == group).expect("endless names")
    };
    (1..=3)
        .fold(commands.to_owned(), |commands, group| commands.replace(&format!("@{group}"), &key_in(group)))
}
