//! Crowds of clients that would need many times a node's memory.

mod catching_up;
mod connections;
mod greedy;
mod stalled;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::thread;

use anyhow::{Context, Result, ensure};
use testbed::{Builder, Cluster, Node};

use crate::monitoring::metric;
use crate::support::*;

const MIB: usize = 1 << 20;
/// The value of the key `big`.
const BIG_BYTES: usize = 8 * MIB;
/// The most that any node may have resident. Large values are copied a few times when they are written.
const PEAK_MIB: usize = 200;
const WRITING_PEAK_MIB: usize = 300;

/// Each of these tests keeps a small machine busy.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// The election timeout allows for other tests that compete for the processors. A stuck loop exceeds it.
fn small_cluster() -> Builder {
    three_nodes().args(&["--memory", "32MiB", "--election-timeout", "2s"])
}

fn big_value() -> Vec<u8> {
    random_bytes(1, BIG_BYTES)
}

/// Runs `overload` against the leader and then a follower, each time beside a client that behaves.
fn withstands(
    builder: Builder,
    most_mib: usize,
    overload: impl Fn(&Node) -> Result<()> + Sync,
) -> Result<()> {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut cluster = builder.start()?;
    let leader = cluster.leader()?;
    assert_eq!(cluster.nodes[leader].client()?.call(&[&b"SET"[..], b"big", &big_value()])?, ok());
    let terms_before = terms(&cluster)?;
    for node in [&cluster.nodes[leader], &cluster.nodes[(leader + 1) % 3]] {
        let is_over = AtomicBool::new(false);
        let (overloaded, behaved) = thread::scope(|scope| {
            let bystander = scope.spawn(|| behave(node, &is_over));
            let overloaded = scope.spawn(|| overload(node)).join();
            is_over.store(true, Relaxed);
            (overloaded, bystander.join())
        });
        overloaded.expect("the crowd panicked").with_context(|| cluster.log_tails())?;
        let rounds = behaved.expect("the bystander panicked").with_context(|| cluster.log_tails())?;
        println!("{}: the bystander had {rounds} rounds", node.name);
        assert!(rounds > 1, "the bystander was not served meanwhile");
        check_keys(&cluster.nodes[(leader + 2) % 3], 1..=rounds.min(100))?;
    }
    assert_eq!(terms(&cluster)?, terms_before);
    for (index, node) in cluster.nodes.iter_mut().enumerate() {
        let peak_mib = node.process()?.peak_resident_bytes()? as usize / MIB;
        let role =
            ["the leader", "the follower with clients", "the other follower"][(index + 3 - leader) % 3];
        println!("{role} peaked at {peak_mib} MiB");
        assert!(peak_mib < most_mib, "{role} peaked at {peak_mib} MiB");
    }
    verify(&mut cluster)
}

/// Writes and reads small values, and ones that need room in the budget. Returns how many rounds it made.
fn behave(node: &Node, is_over: &AtomicBool) -> Result<u32> {
    let (mut client, mut rounds) = (node.client()?, 0);
    while !is_over.load(Relaxed) {
        rounds += 1;
        client.set(&rounds.to_string(), &format!("value {rounds}"))?;
        let medium = format!("{rounds:08}").repeat(2048);
        client.set("medium", &medium)?;
        ensure!(client.get("medium")? == Some(medium), "a write was lost");
    }
    Ok(rounds)
}

/// Of the control group and the data group.
fn terms(cluster: &Cluster) -> Result<Vec<f64>> {
    let term = |group| metric(&cluster.nodes[0], &format!("ringleader_group_term{{group=\"{group}\"}}"));
    (0..=1).map(|group| term(group)?.context("a group has no term")).collect()
}

fn evicted_clients(node: &Node) -> Result<usize> {
    Ok(metric(node, "ringleader_evicted_clients_total")?.context("no such metric")? as usize)
}
