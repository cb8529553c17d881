//! Observers behind delayed links, and reads from a node's own copy.

use std::time::Duration;

use anyhow::{Context, Result};
use testbed::{Builder, Client, Node, Site, Value, retry, wait_until};

use crate::support::*;

pub const FAR: &str = "us";

/// Three voters, then `count` observers at one far site.
pub fn with_far_observers(count: usize) -> Builder {
    three_nodes().observers(count, Site::new(FAR, Duration::from_millis(20)))
}

fn local_client(node: &Node) -> Result<Client> {
    let mut client = node.client()?;
    client.run(&["READONLY"])?;
    Ok(client)
}

fn token(client: &mut Client) -> Result<String> {
    Ok(String::from_utf8(client.call(&["RL.TOKEN"])?.as_bytes().context("no token")?.into())?)
}

fn until_fed(node: &Node) -> Result<()> {
    retry("a copy to catch up", || node.client()?.sync())
}

#[test]
fn local_reads_see_own_writes_tokens_and_syncs_on_every_node() -> Result<()> {
    let mut cluster = with_far_observers(2).groups(3).start()?;
    let mut clients = cluster.nodes.iter().map(local_client).collect::<Result<Vec<_>>>()?;
    for round in 0..10 {
        let (writer, value) = (&mut clients[round % 5], round.to_string());
        let all_new = Value::Array(vec![Value::Bulk(value.clone().into()); 3]);
        writer.run(&["MSET", "a", &value, "b", &value, "c", &value])?;
        let token = token(writer)?;
        for (offset, before) in [(4, &["RL.AFTER", &token][..]), (3, &["RL.SYNC"]), (0, &["READONLY"])] {
            let reader = &mut clients[(round + offset) % 5];
            reader.run(before)?;
            assert_eq!(reader.call(&["MGET", "a", "b", "c"])?, all_new, "after {before:?}");
        }
    }
    let report = cluster.cli(&["verify"])?.success()?;
    assert_eq!(report.matches(" n5 ").count(), 3, "{report}");

    // With no majority left, only a node's own copy can answer.
    clients.iter_mut().try_for_each(Client::sync)?;
    cluster.nodes[..2].iter_mut().for_each(Node::kill);
    for client in &mut clients[2..] {
        assert_eq!(client.get("a")?.as_deref(), Some("9"));
    }
    Ok(())
}

#[test]
fn malformed_and_foreign_tokens_are_errors() -> Result<()> {
    let (ours, theirs) = (one_node().start()?, one_node().start()?);
    let mut client = local_client(&ours.nodes[0])?;
    client.set("key", "value")?;
    let good = token(&mut client)?;
    for bad in ["", "nonsense", &good[1..], &"A".repeat(100_000)] {
        assert_error(&client.call(&["RL.AFTER", bad])?, "ERR malformed token");
    }
    assert_error(&theirs.nodes[0].client()?.call(&["RL.AFTER", &good])?, "ERR the token is from another");
    assert_eq!(client.get("key")?.as_deref(), Some("value"));
    Ok(())
}

#[test]
fn a_cut_off_site_serves_within_its_bound_refuses_the_rest_and_catches_up() -> Result<()> {
    let mut cluster = with_far_observers(2).args(&["--reads", "local"]).build()?;
    cluster.nodes[4].args.push("--max-staleness=1s".into());
    cluster.start_all()?;
    cluster.init()?;
    let (mut home, unbounded, bounded) = (cluster.nodes[0].client()?, &cluster.nodes[3], &cluster.nodes[4]);
    home.set("key", "old")?;
    [unbounded, bounded].into_iter().try_for_each(until_fed)?;
    wait_until("a fresh copy", || Ok(bounded.client()?.get("key")?.is_some()))?;

    cluster.wan().set_cut(FAR, true);
    home.set("key", "new")?;
    wait_until("the staleness to show", || Ok(unbounded.status()?.nodes[3].stale_ms >= Some(1_500)))?;
    assert_eq!(unbounded.client()?.get("key")?.as_deref(), Some("old"));
    assert_error(&bounded.client()?.call(&["GET", "key"])?, "STALE");
    let (token, mut waiting) = (token(&mut home)?, Vec::new());
    for (mode, command, code) in [
        ("READONLY", &["SET", "key", "lost"][..], "CLUSTERDOWN"),
        ("READWRITE", &["GET", "key"], "CLUSTERDOWN"),
        ("READONLY", &["RL.SYNC"], "CLUSTERDOWN"),
        ("READONLY", &["RL.AFTER", &token], "STALE"),
    ] {
        let mut client = unbounded.client()?;
        client.run(&[mode])?;
        client.send(command)?;
        waiting.push((client, code));
    }
    for (mut client, code) in waiting {
        assert_error(&client.receive()?, code);
    }

    cluster.wan().set_cut(FAR, false);
    for node in [unbounded, bounded] {
        wait_until("the new value", || Ok(node.client()?.get("key")?.as_deref() == Some("new")))?;
    }
    Ok(())
}

#[test]
fn one_copy_crosses_and_each_observer_outlives_the_other_and_resumes_without_a_snapshot() -> Result<()> {
    let mut cluster = with_far_observers(2).start()?;
    let (mut home, value) = (cluster.nodes[0].client()?, random_bytes(1, 256 << 10));
    wait_until("one copy to cross", || {
        let before = cluster.wan().bytes_into(FAR);
        assert_eq!(home.call(&[&b"SET"[..], b"large", &value])?, ok());
        cluster.nodes[3..].iter().try_for_each(until_fed)?;
        Ok((cluster.wan().bytes_into(FAR) - before) / value.len() as u64 == 1)
    })?;

    let snapshots =
        |nodes: &[Node]| nodes.iter().map(|node| node.log().matches("installed a snapshot").count()).sum();
    let before: usize = snapshots(&cluster.nodes);
    for (victim, survivor, keys) in [(3, 4, 1..=20), (4, 3, 21..=40)] {
        cluster.nodes[victim].kill();
        write_keys(&cluster.nodes[0], keys)?;
        until_fed(&cluster.nodes[survivor])?;
        cluster.nodes[victim].start()?;
        until_fed(&cluster.nodes[victim])?;
    }
    assert_eq!(snapshots(&cluster.nodes), before);
    verify(&mut cluster)
}

#[test]
fn local_reads_hold_through_moves() -> Result<()> {
    let mut cluster = with_far_observers(1).start()?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    let (mut client, home) = (local_client(&cluster.nodes[3])?, &cluster.nodes[0]);
    client.sync()?;
    std::thread::scope(|scope| {
        let moves = scope.spawn(|| {
            home.cli(&["group", "add"])?.success()?;
            home.cli(&["group", "remove", "1", "--yes"])?.success()
        });
        for round in (0..).take_while(|&round| round < 5 || !moves.is_finished()) {
            let (key, value) = (format!("own{}", round % 7), round.to_string());
            client.set(&key, &value)?;
            assert_eq!(client.get(&key)?, Some(value));
            for key in 1..=100 {
                assert_eq!(client.get(&key.to_string())?, Some(format!("value {key}")));
            }
        }
        moves.join().expect("no panic")
    })?;
    verify(&mut cluster)
}
