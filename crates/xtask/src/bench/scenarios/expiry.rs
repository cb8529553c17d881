//! What expiry costs: how late its events come beside many lasting keys, and what it adds to a `SET`.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use testbed::{Client, Cluster, Process};

use super::figure::Figure;
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, Work, random_keys};
use crate::bench::stores::{Kind, each_node};
use crate::bench::table::{Table, count, mebibytes, millis, ratio};

const LASTING_VALUE_BYTES: usize = 16;
/// Leaves time to write the keys that will expire, and for an election.
const LEAD_MS: u64 = 2_000;

pub fn expiry(bench: &Bench) -> Result<Table> {
    let columns =
        ["Lasting keys", "Leader", "Median lateness", "Worst lateness", "Leader's CPU", "Leader read"];
    let (most, duration) = (bench.options.lasting_keys, bench.options.duration_or(4));
    let mut table = Table::new(format!("Events of 1,000 expiries a second, for {duration:?}"), &columns);
    for (keys, tag, spread) in
        [(most / 10, "", "spread"), (most, "", "spread"), (most, "{tag}", "under one tag")]
    {
        let mut store = bench.start(Kind::Ringleader)?;
        let work = Work::new(Operation::writes(&format!("SET {tag}$key $value EX 86400")), Shape::PIPELINED);
        store.fill(Work { value_bytes: LASTING_VALUE_BYTES, ..work }, 0..keys)?;
        store.settle()?;
        for (leader, fails_over) in [("The same", false), ("New", true)] {
            let cells = watch_expiries(store.ringleader()?, tag, duration, fails_over)?;
            table.row([format!("{}, {spread}", count(keys as f64)), leader.into()].into_iter().chain(cells));
        }
    }
    Ok(table)
}

/// Has one key expire each millisecond. With `fails_over`, it kills the leader once they are written.
fn watch_expiries(
    cluster: &mut Cluster,
    tag: &str,
    duration: Duration,
    fails_over: bool,
) -> Result<[String; 4]> {
    let old_leader = cluster.leader()?;
    let entry = &cluster.nodes[(old_leader + 1) % cluster.nodes.len()];
    let (mut writer, mut listener) = (entry.client()?, entry.client()?);
    writer.run(&["CONFIG", "SET", "notify-keyspace-events", "Ex"])?;
    listener.call(&["SUBSCRIBE", "__keyevent@0__:expired"])?;
    let first_ms = unix_time()?.as_millis() as u64 + LEAD_MS;
    let times = first_ms..first_ms + (duration.as_millis() as u64).max(1);
    for at_ms in times.clone() {
        writer.send(&["SET", &format!("{tag}:{at_ms}"), "v", "PXAT", &at_ms.to_string()])?;
    }
    times.clone().try_for_each(|_| writer.receive().map(drop))?;
    ensure!(unix_time()? < Duration::from_millis(first_ms), "the keys were not written before they were due");

    let (before, start) = (each_node(cluster, usage)?, Instant::now());
    if fails_over {
        cluster.nodes[old_leader].kill();
    }
    let mut lateness = times.map(|_| next_lateness(&mut listener)).collect::<Result<Vec<_>>>()?;
    lateness.sort_unstable();
    let (elapsed, mut cpu, mut read_bytes) = (start.elapsed(), Duration::ZERO, 0);
    // The busiest of the nodes is the leader.
    for (index, (cpu_before, read_before)) in before.into_iter().enumerate() {
        if !fails_over || index != old_leader {
            let (cpu_after, read_after) = usage(cluster.nodes[index].process()?)?;
            (cpu, read_bytes) = (cpu.max(cpu_after - cpu_before), read_bytes.max(read_after - read_before));
        }
    }
    Ok([
        millis(lateness[lateness.len() / 2]),
        millis(lateness[lateness.len() - 1]),
        format!("{:.1}% of a core", 100.0 * cpu.div_duration_f64(elapsed)),
        mebibytes(read_bytes),
    ])
}

fn usage(process: &Process) -> Result<(Duration, u64)> {
    Ok((process.cpu_time()?, process.read_bytes()?))
}

/// A key's name ends in its expiry.
fn next_lateness(listener: &mut Client) -> Result<Duration> {
    let event = listener.receive()?;
    let key = event.as_elements().and_then(|parts| str::from_utf8(parts.last()?.as_bytes()?).ok());
    let at_ms = key.and_then(|key| key.rsplit(':').next()?.parse().ok()).context("an unexpected event")?;
    Ok(unix_time()?.saturating_sub(Duration::from_millis(at_ms)))
}

fn unix_time() -> Result<Duration> {
    Ok(SystemTime::now().duration_since(UNIX_EPOCH)?)
}

pub fn set_ex(bench: &Bench) -> Result<Table> {
    let columns = ["Load", "Connections x depth", "SET, ops/s", "With EX, ops/s", "Ratio"];
    let mut table = Table::new("SET with an expiry against SET without", &columns);
    let loads = [
        ("Overwrites", "$key", "3600"),
        ("New keys", "$unique", "3600"),
        ("Random times", "$key", "9$score"),
    ];
    for (load, key, seconds) in loads {
        for &shape in bench.options.shapes_or(&[Shape::CONCURRENT, Shape::PIPELINED]) {
            let mut stores = bench.start_all(&[Kind::Ringleader; 2])?;
            let requests = [format!("SET {key} $value"), format!("SET {key} $value EX {seconds}")];
            let works = requests.map(|request| Work::new(Operation::writes(&request), shape));
            let figures = bench.medians(
                &mut stores,
                &[(0, works[0]), (1, works[1])],
                Figure::rate,
                |_, store, work| bench.warm_round(store, work, || random_keys(bench.options.keys)),
            )?;
            let (plain, expiring) = (figures[0].rate(), figures[1].rate());
            table.row([
                load.into(),
                shape.to_string(),
                count(plain),
                count(expiring),
                ratio(Some(expiring), plain),
            ]);
        }
    }
    Ok(table)
}
