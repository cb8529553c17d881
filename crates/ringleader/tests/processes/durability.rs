//! Acknowledged writes outlive crashes, stops and partitions.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::thread;

use anyhow::{Result, ensure};
use testbed::{Cluster, Value, retry, wait_until};

use crate::support::*;

#[test]
fn keys_survive_the_death_of_the_leader_and_of_all_nodes() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    cluster.nodes.iter().try_for_each(|node| check_keys(node, 1..=100))?;

    let leader = cluster.leader()?;
    cluster.nodes[leader].kill();
    check_keys(&cluster.nodes[(leader + 1) % 3], 1..=100)?;
    write_keys(&cluster.nodes[(leader + 2) % 3], 101..=110)?;

    cluster.kill_all();
    cluster.start_all()?;
    cluster.wait_until_healthy()?;
    cluster.nodes.iter().try_for_each(|node| check_keys(node, 1..=110))?;

    cluster.nodes[1].client()?.set("50", "updated")?;
    for node in &cluster.nodes {
        assert_eq!(node.client()?.get("50")?.as_deref(), Some("updated"));
    }
    assert_eq!(cluster.status()?.groups[0].keys, Some(110));
    verify(&mut cluster)
}

#[test]
fn keys_spread_over_groups_and_any_node_serves_them() -> Result<()> {
    let mut cluster = three_nodes().groups(4).start()?;
    write_keys(&cluster.nodes[2], 1..=100)?;
    cluster.nodes.iter().try_for_each(|node| check_keys(node, 1..=100))?;
    let keys: Vec<_> = cluster.status()?.groups.iter().filter_map(|group| group.keys).collect();
    assert!(keys.len() == 4 && !keys.contains(&0) && keys.iter().sum::<u64>() == 100, "{keys:?}");
    verify(&mut cluster)
}

/// Counts up through a follower while `disturb` acts on the leader. No increment may fail or repeat.
fn check_counting_goes_on(disturb: impl FnOnce(&mut Cluster, usize) -> Result<()>) -> Result<()> {
    let mut cluster = three_nodes().start()?;
    let leader = cluster.leader()?;
    let mut client = cluster.nodes[(leader + 1) % 3].client()?;
    let (count, is_over) = (AtomicI64::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let counter = scope.spawn(|| {
            while !is_over.load(Relaxed) {
                let reply = client.call(&["INCR", "count"])?;
                ensure!(reply == Value::Integer(count.fetch_add(1, Relaxed) + 1), "{reply:?}");
            }
            Ok(())
        });
        let progress = || {
            let goal = count.load(Relaxed) + 50;
            wait_until("increments", || Ok(count.load(Relaxed) > goal || counter.is_finished()))
        };
        let outcome = progress().and_then(|()| disturb(&mut cluster, leader)).and_then(|()| progress());
        is_over.store(true, Relaxed);
        outcome.and(counter.join().expect("the counter does not panic"))
    })
}

#[test]
fn sigterm_hands_over_without_a_client_error() -> Result<()> {
    check_counting_goes_on(|cluster, leader| {
        let node = &mut cluster.nodes[leader];
        ensure!(node.stop()?.success(), "{}", node.log());
        let log = node.log();
        ensure!(
            log.split_once("stopping").is_some_and(|(_, rest)| rest.contains("no longer leading")),
            "{log}"
        );
        Ok(())
    })
}

#[test]
fn a_killed_leader_is_only_a_pause() -> Result<()> {
    check_counting_goes_on(|cluster, leader| {
        cluster.nodes[leader].kill();
        Ok(())
    })
}

#[test]
fn a_hung_leader_is_only_a_pause() -> Result<()> {
    check_counting_goes_on(|cluster, leader| cluster.nodes[leader].pause())
}

#[test]
fn without_a_quorum_requests_end_in_errors_that_keep_their_word() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    let leader = cluster.leader()?;
    write_keys(&cluster.nodes[leader], 1..=1)?;
    cluster.nodes[(leader + 1) % 3].kill();
    cluster.nodes[(leader + 2) % 3].kill();

    let (mut writer, mut reader) = (cluster.nodes[leader].client()?, cluster.nodes[leader].client()?);
    writer.send(&["SET", "lonely", "write"])?;
    assert_error(&reader.call(&["GET", "1"])?, "CLUSTERDOWN");
    let reply = writer.receive()?;
    let is_unknown = matches!(&reply, Value::Error(text) if text.starts_with("UNKNOWN"));
    if is_unknown {
        assert!(writer.receive().is_err(), "the connection closes after UNKNOWN");
    } else {
        assert_error(&reply, "CLUSTERDOWN");
    }

    cluster.start_all()?;
    cluster.wait_until_healthy()?;
    check_keys(&cluster.nodes[leader], 1..=1)?;
    assert!(is_unknown || cluster.nodes[leader].client()?.get("lonely")?.is_none());
    Ok(())
}

#[test]
fn a_follower_far_behind_catches_up_by_snapshot() -> Result<()> {
    let mut cluster = three_nodes().args(&["--memory", "32MiB"]).start()?;
    let leader = cluster.leader()?;
    let (behind, other) = ((leader + 1) % 3, (leader + 2) % 3);
    cluster.nodes[behind].kill();
    write_keys(&cluster.nodes[leader], 1..=100)?;

    // Writes until neither log holds its start, so only a snapshot can bring the keys above.
    let (mut client, value) = (cluster.nodes[leader].client()?, random_bytes(1, 1 << 20));
    let has_first_segment = |node: usize| cluster.nodes[node].dir.join("log/0000000001.log").exists();
    assert!(has_first_segment(leader));
    for mebibytes in (0..).take_while(|_| has_first_segment(leader) || has_first_segment(other)) {
        assert!(mebibytes < 1024, "the log is never trimmed");
        assert_eq!(client.call(&[b"SET", format!("bulk {}", mebibytes % 8).as_bytes(), &value])?, ok());
    }

    cluster.nodes[behind].start()?;
    verify(&mut cluster)?;
    cluster.nodes[leader].kill();
    retry("a write that needs the follower", || write_keys(&cluster.nodes[behind], 101..=101))?;
    check_keys(&cluster.nodes[behind], 1..=101)
}
