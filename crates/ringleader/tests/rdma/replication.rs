//! All that crosses a data link, over RDMA.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use testbed::{Cluster, retry, wait_until};

use crate::support::*;

const KEYS: u64 = 600;
const DATA_BYTES: u64 = KEYS * VALUE_BYTES as u64;
const PACKET_BYTES: u64 = 4096;

/// One cluster for all steps, because starting one is slow under emulation.
#[test]
#[ignore = "needs the lab"]
fn a_cluster_replicates_loses_its_leader_rebuilds_moves_and_feeds_a_tcp_observer() -> Result<()> {
    let not_ready = device_counter("send_rnr_err")?;
    let mut cluster = three_nodes("rdma").start()?;
    for step in [replicate, kill_the_leader, rebuild_by_snapshot, move_keys, add_a_tcp_observer, rest] {
        step(&mut cluster).with_context(|| cluster.log_tails())?;
    }
    assert_eq!(device_counter("send_rnr_err")?, not_ready, "a send found no buffer");
    Ok(())
}

/// Checks by the device's own count that at least `bytes` cross it during `action`.
fn crosses_the_device(what: &str, bytes: u64, action: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = device_counter("rcvd_pkts")?;
    action()?;
    let packets = || Ok(device_counter("rcvd_pkts")? - before);
    wait_until(what, || packets().map(|packets| packets * PACKET_BYTES >= bytes))?;
    println!("{what}: the device received {} packets", packets()?);
    Ok(())
}

fn replicate(cluster: &mut Cluster) -> Result<()> {
    wait_for_rdma(cluster)?;
    let leader = cluster.leader()?;
    let link_bytes = |node: usize, name| metrics(&cluster.nodes[node]).map(|page| link_total(&page, name));
    let follower = (leader + 1) % 3;
    let (sent, received) = (link_bytes(leader, "sent_bytes")?, link_bytes(follower, "received_bytes")?);
    crosses_the_device("replication", 2 * DATA_BYTES, || write_keys(&cluster.nodes[leader], 0..KEYS))?;
    wait_until("the links' metrics to count the data", || {
        Ok(link_bytes(leader, "sent_bytes")? >= sent + 2 * DATA_BYTES
            && link_bytes(follower, "received_bytes")? >= received + DATA_BYTES)
    })?;
    assert_eq!(
        metrics(&cluster.nodes[leader])?.matches(r#"transport="rdma",encrypted="true"} 1"#).count(),
        2
    );
    Ok(())
}

fn kill_the_leader(cluster: &mut Cluster) -> Result<()> {
    let leader = cluster.leader()?;
    let (mut client, acknowledged) = (cluster.nodes[(leader + 1) % 3].client()?, AtomicU64::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            for count in 1..=200 {
                assert_eq!(client.call(&["INCR", "count"]).unwrap(), testbed::Value::Integer(count));
                acknowledged.fetch_add(1, Relaxed);
            }
        });
        wait_until("some writes", || Ok(acknowledged.load(Relaxed) >= 30))
            .map(|()| cluster.nodes[leader].kill())
    })?;
    check_keys(&cluster.nodes[(leader + 2) % 3], 0..KEYS)?;
    cluster.nodes[leader].start()?;
    wait_for_rdma(cluster)?;
    assert_eq!(cluster.nodes[leader].client()?.get("count")?.as_deref(), Some("200"));
    Ok(())
}

fn rebuild_by_snapshot(cluster: &mut Cluster) -> Result<()> {
    let follower = (cluster.leader()? + 1) % 3;
    crosses_the_device("a snapshot", DATA_BYTES, || {
        let node = &mut cluster.nodes[follower];
        node.wipe()?;
        let earlier_bytes = node.log().len();
        node.start()?;
        let is_it = |line: &str| line.contains("installed a snapshot") && line.contains("group=1");
        wait_until("a snapshot", || Ok(node.log()[earlier_bytes..].lines().any(is_it)))
    })?;
    wait_for_rdma(cluster)?;
    verify(cluster)
}

fn move_keys(cluster: &mut Cluster) -> Result<()> {
    // About half of the keys move, each to two followers.
    crosses_the_device("a move", DATA_BYTES * 3 / 4, || cluster.cli(&["group", "add"])?.success().map(drop))?;
    wait_until("keys in the new group", || Ok(cluster.status()?.groups[1].keys > Some(KEYS / 3)))?;
    check_keys(&cluster.nodes[0], 0..KEYS)
}

fn add_a_tcp_observer(cluster: &mut Cluster) -> Result<()> {
    let observer = cluster.add_node()?;
    observer.args.extend(["--transport=tcp", "--role=observer", "--reads=local"].map(String::from));
    observer.start()?;
    write_keys(&cluster.nodes[0], KEYS..KEYS + 10)?;
    retry("the observer's copy", || cluster.nodes[3].client()?.sync())?;
    check_keys(&cluster.nodes[3], 0..KEYS + 10)?;
    wait_for_transports(&cluster.nodes[0], &["rdma", "rdma", "rdma", "tcp"])?;
    verify(cluster)
}

/// A loop that polled without end would take at least half a core, even with all three sharing two.
fn rest(cluster: &mut Cluster) -> Result<()> {
    const SPAN: Duration = Duration::from_secs(1);
    let process = cluster.nodes[0].process()?;
    wait_until("an idle node to leave its core", || {
        let before = process.cpu_time()?;
        thread::sleep(SPAN);
        Ok(process.cpu_time()? - before < SPAN / 5)
    })
}
