//! How fast keys move between groups, and what clients feel of it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use testbed::{Cluster, Process};

use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{KEY_BYTES, Load, Shape, VALUE_BYTES, Work, random_keys, scatter};
use crate::bench::stores::Store;
use crate::bench::stores::worst_node;
use crate::bench::table::{Table, count, mebibytes, millis};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

struct Move {
    elapsed: Duration,
    resident_bytes_before: u64,
    peak_resident_bytes: u64,
}

/// Moves all keys from group 1 to group 2 while idle, then to group 3 under load.
pub fn moving(bench: &Bench) -> Result<Table> {
    let size = bench.options.move_size;
    let keys = (size.as_u64() / (KEY_BYTES + VALUE_BYTES) as u64).max(1);
    let mut store = Store::from(bench.ringleader(bench.options.memory).groups(1).start()?);
    eprintln!("loading {} keys", count(keys as f64));
    store.saturate(Operation::Insert, Duration::MAX, (0..keys).map(scatter))?;
    let cluster = store.ringleader()?;
    add_empty_group(cluster, "2")?;
    let idle = remove_group(cluster, "1")?;
    add_empty_group(cluster, "3")?;

    let addrs = &[cluster.nodes[0].ports.client()];
    let load = |duration| Load::new(addrs, Work::new(Operation::Update, Shape::CONCURRENT), duration);
    let hot_keys = || random_keys(bench.options.keys.min(keys)).map(scatter);
    let before = load(bench.options.duration_or(10)).run(hot_keys())?;
    let has_ended = AtomicBool::new(false);
    let (loaded, during) = thread::scope(|scope| {
        let until_the_end = || hot_keys().take_while(|_| !has_ended.load(Relaxed));
        let clients = scope.spawn(move || load(Duration::MAX).run(until_the_end()));
        let loaded = remove_group(cluster, "2");
        has_ended.store(true, Relaxed);
        anyhow::Ok((loaded?, clients.join().map_err(|_| anyhow!("the load panicked"))??))
    })?;
    let left: Vec<_> = cluster.wait_until_healthy()?.groups.iter().map(|group| group.keys).collect();
    ensure!(left == [Some(keys)], "{keys} keys were moved, but the groups hold {left:?}");

    let mut table = Table::new(format!("Moving {size} to another group"), &["Measure", "Result"]);
    for (when, moved) in [("idle", idle), ("under load", loaded)] {
        let rate = mebibytes((size.as_u64() as f64 / moved.elapsed.as_secs_f64()) as u64);
        let (peak, start) = (mebibytes(moved.peak_resident_bytes), mebibytes(moved.resident_bytes_before));
        table.row([format!("Speed, {when}"), format!("{rate}/s")]);
        table.row([format!("Peak RSS, {when}"), format!("{peak} ({start} before)")]);
    }
    let (rate, usual) = (during.per_second(), before.per_second());
    let (wait, usual_wait) = (millis(during.percentile(100.0)), millis(before.percentile(100.0)));
    table.row([
        "SET at 64 x 1 during the move".into(),
        format!("{}/s ({:.0}% of {}/s before)", count(rate), 100.0 * rate / usual, count(usual)),
    ]);
    table.row(["Longest wait".into(), format!("{wait} ({usual_wait} before)")]);
    Ok(table)
}

/// The first node leads it, so that clients talk to the leader before and after a move.
fn add_empty_group(cluster: &mut Cluster, id: &str) -> Result<()> {
    cluster.cli(&["group", "add", "--points", "0"])?.success()?;
    cluster.cli(&["group", "set-leader", id, "n1"])?.success().map(drop)
}

fn remove_group(cluster: &mut Cluster, id: &str) -> Result<Move> {
    eprintln!("moving the keys of group {id}");
    let resident_bytes_before = worst_node(cluster, Process::resident_bytes)?;
    let (log, start) = (cluster.dir().join("move.log"), Instant::now());
    let mut command =
        cluster.nodes[0].spawn_cli(&["group", "remove", id, "--yes", "--timeout", "1h"], &log)?;
    let mut peak_resident_bytes = resident_bytes_before;
    while command.exit_status()?.is_none() {
        peak_resident_bytes = peak_resident_bytes.max(worst_node(cluster, Process::resident_bytes)?);
        thread::sleep(SAMPLE_INTERVAL);
    }
    ensure!(command.wait_for_exit()?.success(), "{}{}", std::fs::read_to_string(log)?, cluster.log_tails());
    Ok(Move { elapsed: start.elapsed(), resident_bytes_before, peak_resident_bytes })
}
