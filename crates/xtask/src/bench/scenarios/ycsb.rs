//! YCSB's core workloads. As in its Redis binding, a record is a hash and one sorted set indexes them for scans.

use std::cell::Cell;

use anyhow::Result;

use super::figure::Comparison;
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, Work, skewed_keys};
use crate::bench::stores::Kind;
use crate::bench::table::{Table, count};

const FIELDS: usize = 10;
const FIELD_BYTES: usize = 100;
const MAX_SCAN: usize = 100;
/// The latest records that are read lie this far back, so that they exist.
const UNANSWERED_INSERTS: u64 = 64;

#[derive(Clone, Copy)]
enum Step {
    Read,
    ReadLatest,
    Update,
    Insert,
    Scan,
    ReadThenUpdate,
}

/// A name, the usual step with its share in percent, and the other step.
const WORKLOADS: [(&str, Step, u8, Step); 6] = [
    ("YCSB A", Step::Read, 50, Step::Update),
    ("YCSB B", Step::Read, 95, Step::Update),
    ("YCSB C", Step::Read, 100, Step::Read),
    ("YCSB F", Step::Read, 50, Step::ReadThenUpdate),
    // Last, because they add records.
    ("YCSB D", Step::ReadLatest, 95, Step::Insert),
    ("YCSB E", Step::Scan, 95, Step::Insert),
];

pub fn ycsb(bench: &Bench, kinds: &[Kind]) -> Result<Table> {
    let (loaded, mut comparison) = (bench.options.keys, Comparison::default());
    let fields: String = (0..FIELDS).map(|field| format!(" field{field} $value")).collect();
    let insert = Operation::writes(&format!("HSET $key{fields} ; ZADD index $number $key"));
    let (read, update) =
        (Operation::reads("HGETALL $key"), Operation::writes("HSET $key field$digit $value"));
    let read_then_update = Operation::writes("HGETALL $key ; HSET $key field$digit $value");
    let scan = |length| {
        let lookup = format!("ZRANGEBYSCORE index $number +inf LIMIT 0 {length}");
        Operation::reads(&(lookup + &" ; HGETALL $next".repeat(length)))
    };
    let scans: Vec<_> = (1..=MAX_SCAN).map(scan).collect();
    let work = |operation, shape| Work { value_bytes: FIELD_BYTES, ..Work::new(operation, shape) };
    let (mut stores, records) = (bench.start_all(kinds)?, vec![Cell::new(loaded); kinds.len()]);
    stores.iter_mut().try_for_each(|store| store.fill(work(insert, Shape::PIPELINED), 0..loaded))?;
    for (name, usual, percent, other) in WORKLOADS.into_iter().filter(|row| bench.options.chooses(row.0)) {
        let requests = |store: usize| {
            let (records, scans) = (&records[store], &scans);
            skewed_keys(loaded).map(move |key| {
                match if fastrand::u8(..100) < percent { usual } else { other } {
                    Step::Read => (read, key),
                    Step::ReadLatest => (read, records.get().saturating_sub(UNANSWERED_INSERTS + key)),
                    Step::Update => (update, key),
                    Step::ReadThenUpdate => (read_then_update, key),
                    Step::Scan => (scans[fastrand::usize(..MAX_SCAN)], key),
                    Step::Insert => (insert, records.replace(records.get() + 1)),
                }
            })
        };
        for &shape in bench.options.shapes_or(&[Shape::CONCURRENT]) {
            let heaviest = if percent == 100 { read } else { update };
            comparison.add(name, bench.figures(&mut stores, work(heaviest, shape), requests)?);
        }
    }
    Ok(comparison.table(format!("YCSB: {} records", count(loaded as f64))))
}
