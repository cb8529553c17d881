//! A write of each data type, a transaction and a script, against other Redis servers.

use std::time::Duration;

use anyhow::Result;

use super::figure::{COLUMNS, Figure, WARMUP};
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, VALUE_BYTES, random_keys};
use crate::bench::stores::{Kind, Store, Work};
use crate::bench::table::{Table, count};

type Commands = &'static [&'static [&'static str]];

const PUSH: Commands = &[&["LPUSH", "list", "$value"]];
const POP: Commands = &[&["LPOP", "list"]];
/// More than a store pops at 64 x 1 in a second.
const PUSHES_PER_SECOND: u64 = 80_000;

const LIMITER: &str =
    "local n = redis.call('INCR', KEYS[1]) if n == 1 then redis.call('EXPIRE', KEYS[1], 600) end return n";

const WORKLOADS: &[(&str, Commands)] = &[
    ("HSET, one key", &[&["HSET", "hash", "$key", "$value"]]),
    ("HSET, many keys", &[&["HSET", "$key", "$digit", "$value"]]),
    ("LPUSH, one key", PUSH),
    ("LPUSH, many keys", &[&["LPUSH", "$key", "$value"]]),
    ("LPOP, one key", POP),
    ("SADD, one key", &[&["SADD", "set", "$score"]]),
    ("SADD, many keys", &[&["SADD", "$key", "$score"]]),
    ("ZADD, one key", &[&["ZADD", "zset", "$score", "$key"]]),
    ("ZADD, many keys", &[&["ZADD", "$key", "$score", "$digit"]]),
    ("XADD, one key", &[&["XADD", "stream", "*", "field", "$value"]]),
    ("INCR, one key", &[&["INCR", "counter"]]),
    ("MULTI", &[&["MULTI"], &["SET", "$key", "$value"], &["INCR", "counter"], &["EXEC"]]),
    ("Script", &[&["EVAL", LIMITER, "1", "$key"]]),
];

pub fn families(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let (keys, duration) = (bench.options.keys, bench.options.duration_or(5));
    let title = format!("Writes: {VALUE_BYTES}-byte values, {} keys, {duration:?} each", count(keys as f64));
    let mut table = Table::new(title, &[&["Command"], &COLUMNS[..]].concat());
    let is_chosen = |name: &str| bench.options.only.as_ref().is_none_or(|part| name.contains(part));
    for &(name, commands) in WORKLOADS.iter().filter(|(name, _)| is_chosen(name)) {
        for &shape in bench.options.shapes_or(&[Shape::CONCURRENT]) {
            let best = |&kind: &Kind| {
                Figure::best(kind, Operation::Commands(commands), shape, |work| {
                    measure(&mut bench.start(kind)?, work, duration, keys)
                })
            };
            let figures = kinds.iter().map(best).collect::<Result<Vec<_>>>()?;
            figures
                .iter()
                .for_each(|figure| table.row([name.into()].into_iter().chain(figure.cells(&figures))));
        }
    }
    Ok(table)
}

fn measure(store: &mut Store, work: Work, duration: Duration, keys: u64) -> Result<Figure> {
    if work.operation != Operation::Commands(POP) {
        store.run(work, WARMUP, random_keys(keys))?;
        return Figure::measure(store, work, duration, random_keys(keys));
    }
    let elements = 0..PUSHES_PER_SECOND * duration.as_secs();
    store.saturate(Operation::Commands(PUSH), Duration::MAX, elements.clone())?;
    Figure::measure(store, work, duration, elements)
}
