//! A write of each data type, a transaction and a script, against other Redis servers.

use anyhow::Result;

use super::figure::{Comparison, Figure};
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, VALUE_BYTES, Work, random_keys};
use crate::bench::stores::{Kind, Store};
use crate::bench::table::{Table, count};

const PUSH: &str = "LPUSH list $value";
const POP: &str = "LPOP list";
/// More than a store pops at 64 x 1 in a second.
const PUSHES_PER_SECOND: f64 = 100_000.0;

const LIMITER: &str = "EVAL local%20n=redis.call('INCR',KEYS[1]);if(n==1)then%20redis.call('EXPIRE',KEYS[1],600)end;return(n) 1 $key";

const WORKLOADS: &[(&str, &str)] = &[
    ("HSET, one key", "HSET hash $key $value"),
    ("HSET, many keys", "HSET $key $digit $value"),
    ("LPUSH, one key", PUSH),
    ("LPUSH, many keys", "LPUSH $key $value"),
    ("LPOP, one key", POP),
    ("SADD, one key", "SADD set $unique"),
    ("SADD, many keys", "SADD $key $score"),
    ("ZADD, one key", "ZADD zset $score $key"),
    ("ZADD, many keys", "ZADD $key $score $digit"),
    ("XADD, one key", "XADD stream * field $value"),
    ("INCR, one key", "INCR counter"),
    ("BITFIELD, one key", "BITFIELD bitmap INCRBY u8 $score 1"),
    ("PFADD, many keys", "PFADD $key $score"),
    ("GEOADD, many keys", "GEOADD $key 13.$score 52.$score $digit"),
    ("MULTI", "MULTI ; SET $key $value ; INCR counter ; EXEC"),
    ("Script", LIMITER),
];

pub fn families(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let (keys, mut comparison) = (bench.options.keys, Comparison::default());
    for &(name, commands) in WORKLOADS.iter().filter(|(name, _)| bench.options.chooses(name)) {
        for &shape in bench.options.shapes_or(&[Shape::CONCURRENT]) {
            let (mut stores, work) = (bench.start_all(kinds)?, Work::new(Operation::writes(commands), shape));
            let figures = match commands == POP {
                true => bench.figures_by(&mut stores, work, |_, store, work| pop(bench, store, work))?,
                false => bench.figures(&mut stores, work, |_| random_keys(keys))?,
            };
            comparison.add(name, figures);
        }
    }
    Ok(comparison.table(format!("Writes: {VALUE_BYTES}-byte values, {} keys", count(keys as f64))))
}

fn pop(bench: &Bench, store: &mut Store, work: Work) -> Result<Figure> {
    let elements = 0..(PUSHES_PER_SECOND * bench.round().as_secs_f64()) as u64;
    store.fill(Work::new(Operation::writes(PUSH), Shape::PIPELINED), elements.clone())?;
    Figure::measure(store, work, bench.round(), elements)
}
