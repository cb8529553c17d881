//! What a node costs when idle and when full, and how soon it is back after a crash.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testbed::{Cluster, Node, Process, Value};

use super::spill::{DATA_PER_MEMORY, DEFAULT_MEMORY, overfill};
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{key_name, random_keys};
use crate::bench::stores::{Kind, each_node, worst_node};
use crate::bench::table::{Table, count, mebibytes, millis};

/// Lets the work of starting up end before idleness is measured.
const SETTLE: Duration = Duration::from_secs(2);

pub fn footprint(bench: &Bench) -> Result<Table> {
    let memory = bench.options.memory.unwrap_or(DEFAULT_MEMORY);
    let duration = bench.options.duration_or(10);
    let mut table = Table::new(format!("Footprint with --memory {memory}"), &["Measure", "Worst node"]);
    let mut store = bench.start_with(Kind::Ringleader, Some(memory))?;
    let [resident, cpu] = idle_cost(store.ringleader()?, duration)?;
    table.row(["Idle RSS".into(), resident]);
    table.row(["Idle CPU".into(), cpu]);

    let keys = overfill(&mut store, memory)?;
    store.saturate(Operation::Get, duration, random_keys(keys))?;
    let cluster = store.ringleader()?;
    let peak = worst_node(cluster, Process::peak_resident_bytes)?;
    table.row([
        format!("Peak RSS with {DATA_PER_MEMORY}x that much data ({} keys)", count(keys as f64)),
        format!("{} ({:.0}% of --memory)", mebibytes(peak), 100.0 * peak as f64 / memory.as_u64() as f64),
    ]);

    let follower = (cluster.leader()? + 1) % cluster.nodes.len();
    let one = time_restart(&mut cluster.nodes[follower..=follower])?;
    table.row(["From a restart of one node to its first GET".into(), millis(one)]);
    table.row([
        "From a restart of all nodes to a GET on each".into(),
        millis(time_restart(&mut cluster.nodes)?),
    ]);
    Ok(table)
}

/// The RSS and the CPU use of the worst node, as table cells.
pub fn idle_cost(cluster: &mut Cluster, duration: Duration) -> Result<[String; 2]> {
    sleep(SETTLE);
    let before = each_node(cluster, Process::cpu_time)?;
    sleep(duration);
    let after = each_node(cluster, Process::cpu_time)?;
    let cpu = after.into_iter().zip(before).map(|(after, before)| after - before).max().unwrap_or_default();
    let resident = worst_node(cluster, Process::resident_bytes)?;
    Ok([mebibytes(resident), format!("{:.1}% of a core", 100.0 * cpu.div_duration_f64(duration))])
}

/// Kills the nodes, and times from their start until each has served a stored key.
fn time_restart(nodes: &mut [Node]) -> Result<Duration> {
    nodes.iter_mut().for_each(Node::kill);
    let start = Instant::now();
    nodes.iter_mut().try_for_each(Node::spawn)?;
    for node in nodes {
        node.wait_until_listening()?;
        testbed::retry("a restarted node to answer", || {
            let reply = node.client()?.call(&[b"GET", &key_name(1)[..]])?;
            ensure!(matches!(reply, Value::Bulk(_)), "GET got {reply:?}");
            Ok(())
        })?;
    }
    Ok(start.elapsed())
}
