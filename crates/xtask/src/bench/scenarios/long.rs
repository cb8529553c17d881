//! Full load for long enough that compaction has to keep up.

use anyhow::{Context, Result};
use testbed::Process;

use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{KEY_BYTES, Shape, VALUE_BYTES, Work, random_keys};
use crate::bench::stores::Kind;
use crate::bench::table::{Table, count, mebibytes, millis, ratio};

/// 2.5 GiB. The first minute is mostly inserts, and the rest overwrites.
const KEYS: u64 = 10_000_000;

pub fn long(bench: &Bench) -> Result<Table> {
    let (shape, duration) = (bench.options.shapes_or(&[Shape::PIPELINED])[0], bench.options.duration_or(600));
    let mut store = bench.start(Kind::Ringleader)?;
    let outcome = store.run(Work::new(Operation::Update, shape), duration, random_keys(KEYS))?;
    let thousands: Vec<_> =
        outcome.by_second().iter().map(|operations| (operations / 1000).to_string()).collect();
    eprintln!("thousands in each second: {}", thousands.join(" "));
    let mut seconds = outcome.by_second().to_vec();
    seconds.sort_unstable();
    let median = *seconds.get(seconds.len() / 2).context("the run was shorter than a second")?;
    let slowest = seconds[0] as f64;
    let written = outcome.operations as f64 * (KEY_BYTES + VALUE_BYTES) as f64;
    let title = format!("SET at {shape} on {} keys for {duration:?}", count(KEYS as f64));
    let mut table = Table::new(title, &["Measure", "Result"]);
    let against_median = ratio(Some(slowest), median as f64);
    for (measure, result) in [
        ("Median second", count(median as f64)),
        ("Slowest second", format!("{} ({against_median} the median)", count(slowest))),
        (
            "Seconds under 0.6x the median",
            seconds.partition_point(|&second| second < median * 3 / 5).to_string(),
        ),
        ("p50", millis(outcome.percentile(50.0))),
        ("p99", millis(outcome.percentile(99.0))),
        ("p99.9", millis(outcome.percentile(99.9))),
        ("Longest wait", millis(outcome.percentile(100.0))),
        ("Write amplification", ratio(Some(store.worst_process(Process::written_bytes)? as f64), written)),
        ("Peak RSS", mebibytes(store.worst_process(Process::peak_resident_bytes)?)),
    ] {
        table.row([measure.into(), result]);
    }
    Ok(table)
}
