//! Load from programs that are not ours: `valkey-benchmark`, Celery and BullMQ.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::bench::load::{Shape, VALUE_BYTES};
use crate::bench::peers::Peer;
use crate::bench::stores::Kind;
use crate::bench::table::{Table, count, ratio};
use crate::jobs::{Jobs, Program};

/// About what Valkey does in a second, by shape.
const BATCHES_PER_SECOND: [(Shape, f64); 3] =
    [(Shape::SINGLE, 2_000.0), (Shape::CONCURRENT, 30_000.0), (Shape::PIPELINED, 10_000.0)];

const KINDS: [Kind; 2] = [Kind::Ringleader, Kind::Peer(Peer::Valkey)];

pub fn tools(bench: &Bench) -> Result<Table> {
    let (jobs, mut stores) = (Jobs::install()?, bench.start_all(&KINDS)?);
    let addrs = [stores[0].leaders()?[0], stores[1].leaders()?[0]];
    let mut table = Table::new(
        "Other people's tools. Valkey's WAIT is pipelined",
        &["Load", "Ringleader, a second", "Valkey", "Ratio"],
    );
    let mut compare = |load: String, round: &dyn Fn(usize) -> Result<f64>| {
        let rates = bench.medians(&mut stores, &[(0, ()), (1, ())], |&rate| rate, |at, _, ()| round(at))?;
        table.row([load, count(rates[0]), count(rates[1]), ratio(Some(rates[0]), rates[1])]);
        anyhow::Ok(())
    };
    for command in ["SET", "GET"] {
        for (shape, batches) in BATCHES_PER_SECOND {
            let batches = (batches * bench.round().as_secs_f64()) as usize;
            let round = |at: usize| valkey_benchmark(addrs[at], KINDS[at], command, shape, batches);
            compare(format!("valkey-benchmark: {command} at {shape}"), &round)?;
        }
    }
    for program in [Program::Celery, Program::BullMQ] {
        compare(format!("{program:?} jobs, which send no WAIT"), &|at| {
            jobs.per_second(program, addrs[at], bench.round())
        })?;
    }
    Ok(table)
}

/// Returns how many of `command` ran in a second. Valkey gets a `WAIT` behind each batch of writes.
fn valkey_benchmark(
    addr: SocketAddr,
    kind: Kind,
    command: &str,
    shape: Shape,
    batches: usize,
) -> Result<f64> {
    let (Shape { connections, depth }, is_write) = (shape, command == "SET");
    let waits = is_write && kind != Kind::Ringleader;
    // It counts each command of a sequence as a request.
    let per_batch = depth + usize::from(waits);
    let arguments = format!(
        "--csv -h {} -p {} -c {connections} -n {} -r 100000 -d {VALUE_BYTES} -- {depth} {command} key:__rand_int__ {} {}",
        addr.ip(),
        addr.port(),
        batches * per_batch,
        if is_write { "__data__" } else { "" },
        if waits { "; WAIT 1 0" } else { "" },
    );
    let mut tool = Command::new(Peer::Valkey.prefix()?.join("bin/valkey-benchmark"));
    let report = testbed::run(tool.args(arguments.split_whitespace()))?.success()?;
    let requests = report.lines().last().and_then(|line| line.split("\",\"").nth(1)?.parse::<f64>().ok());
    Ok(requests.with_context(|| format!("no rate in {report}"))? * depth as f64 / per_batch as f64)
}
