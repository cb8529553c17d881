//! Small and large values of every type, through everything that carries or drops rows.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, thread};

use anyhow::{Context, Result};
use commands::packed;
use testbed::samples::{self, Contents};
use testbed::{Cluster, Node, Value, retry, wait_until};

use crate::http_data::send;
use crate::observers::with_far_observers;
use crate::support::*;

fn write_samples(node: &Node) -> Result<Contents> {
    let mut client = node.client()?;
    samples::write(&mut client)?;
    Contents::read(&mut client)
}

/// Also checks the counts that groups keep beside their rows, and that the replicas agree.
fn check(cluster: &mut Cluster, contents: &Contents) -> Result<()> {
    contents.check(&mut cluster.nodes[0].client()?)?;
    let keys: Option<u64> = cluster.wait_until_healthy()?.groups.iter().map(|group| group.keys).sum();
    assert_eq!(keys, Some(samples::KEYS));
    verify(cluster)
}

/// How many member rows the cluster stores, whether or not a key owns them.
fn member_rows(node: &Node) -> Result<usize> {
    let (mut client, mut count) = (node.client()?, 0);
    for group in client.call(&["RL.PIN"])?.as_elements().context("no groups")? {
        let (group, mut cursor) = (group.as_integer().context("no group")?.to_string(), Some(Vec::new()));
        while let Some(from) = cursor {
            let piece = client.call(&[b"RL.READPIN", group.as_bytes(), &from])?;
            let Some([next, Value::Bulk(rows)]) = piece.as_elements() else { panic!("{piece:?}") };
            count += packed::unpack(rows).flatten().filter(|row| !row.is_key()).count();
            cursor = next.as_bytes().map(Vec::from);
        }
    }
    Ok(count)
}

/// Runs `command KEY argument` for every key.
fn for_each_key(node: &Node, command: &str, argument: &str) -> Result<()> {
    let mut client = node.client()?;
    for db in 0..16 {
        client.run(&["SELECT", &db.to_string()])?;
        for name in client.call(&["KEYS", "*"])?.as_elements().context("no keys")? {
            let reply = client.call(&[
                command.as_bytes(),
                name.as_bytes().context("no name")?,
                argument.as_bytes(),
            ])?;
            assert!(!matches!(reply, Value::Error(_)), "{reply:?}");
        }
    }
    Ok(())
}

fn back_up(cluster: &mut Cluster) -> Result<String> {
    let file = cluster.dir().join("backup.rlb").display().to_string();
    cluster.cli(&["backup", &file])?.success().map(|_| file)
}

#[test]
fn a_backup_carries_every_type_into_another_shape() -> Result<()> {
    let (mut original, mut copy) = (one_node().groups(2).start()?, three_nodes().groups(5).start()?);
    let contents = write_samples(&original.nodes[0])?;
    let said = copy.cli(&["restore", &back_up(&mut original)?])?.success()?;
    assert!(said.contains(&format!("Restored {} keys", samples::KEYS)), "{said}");
    check(&mut copy, &contents)?;
    assert_eq!(member_rows(&copy.nodes[0])?, member_rows(&original.nodes[0])?);
    Ok(())
}

#[test]
fn moves_carry_every_type_and_leave_nothing_behind() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    let contents = write_samples(&cluster.nodes[1])?;
    let rows = member_rows(&cluster.nodes[0])?;
    for change in [&["group", "add"][..], &["group", "add"], &["group", "remove", "1", "--yes"]] {
        cluster.cli(change)?.success()?;
        check(&mut cluster, &contents)?;
        assert_eq!(member_rows(&cluster.nodes[0])?, rows, "after {change:?}");
    }
    Ok(())
}

#[test]
fn a_move_follows_changes_to_the_members_that_it_has_passed() -> Result<()> {
    let (mut cluster, unmoved) = (one_node().start()?, one_node().start()?);
    let mut clients = [cluster.nodes[0].client()?, unmoved.nodes[0].client()?];
    clients.iter_mut().try_for_each(samples::write)?;
    let mut change = |round: usize| -> Result<()> {
        let script = format!(
            "HSET large-hash {round} new,LMOVE large-list large-list LEFT RIGHT,SADD large-set {round},\
             ZPOPMIN large-zset,SETBIT large-bitmap {round}000 1,XADD large-stream MAXLEN 2000 9000-{round} f v,\
             COPY large-list copy-{} REPLACE,DEL copy-{}",
            round % 7,
            round % 11
        );
        for request in script.split(',').map(|line| line.split(' ').collect::<Vec<_>>()) {
            assert_eq!(clients[0].call(&request)?, clients[1].call(&request)?, "{request:?}");
        }
        Ok(())
    };
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let writer =
            scope.spawn(|| (1..100_000).take_while(|_| !is_done.load(Relaxed)).try_for_each(&mut change));
        let moves = [&["group", "add"][..], &["group", "add"], &["group", "remove", "1", "--yes"]];
        let moved = moves.into_iter().try_for_each(|change| cluster.cli(change)?.success().map(drop));
        is_done.store(true, Relaxed);
        moved.and(writer.join().expect("the writer panicked"))
    })?;
    assert_ne!(clients[0].call(&["HGET", "large-hash", "2"])?, Value::Null, "nothing was written meanwhile");
    // The two were given their expiry times at different instants.
    for node in [&cluster.nodes[0], &unmoved.nodes[0]] {
        for_each_key(node, "EXPIREAT", "99999999999")?;
    }
    Contents::read(&mut clients[1])?.check(&mut clients[0])?;
    assert_eq!(member_rows(&cluster.nodes[0])?, member_rows(&unmoved.nodes[0])?);
    Ok(())
}

#[test]
fn observers_read_every_type_from_their_own_copies() -> Result<()> {
    let mut cluster = with_far_observers(1).groups(3).start()?;
    let contents = write_samples(&cluster.nodes[0])?;
    // The first observer followed the writes, and this one starts after them.
    let late = cluster.add_node()?;
    late.args.extend(["--role".into(), "observer".into()]);
    late.start()?;
    check(&mut cluster, &contents)?;
    let mut clients = cluster.nodes[3..].iter().map(Node::client).collect::<Result<Vec<_>>>()?;
    for client in &mut clients {
        client.run(&["READONLY"])?;
        retry("a copy to catch up", || client.sync())?;
    }
    cluster.nodes[..3].iter_mut().for_each(Node::kill);
    clients.iter_mut().try_for_each(|client| contents.check(client))
}

#[test]
fn keys_that_expire_unread_take_their_members_along_also_in_a_restore() -> Result<()> {
    let mut cluster = one_node().groups(2).start()?;
    write_samples(&cluster.nodes[0])?;
    assert!(member_rows(&cluster.nodes[0])? > 100);
    for_each_key(&cluster.nodes[0], "EXPIRE", "8")?;
    let file = back_up(&mut cluster)?;
    assert!(fs::metadata(&file)?.len() > 100_000, "the keys expired before the backup");
    for is_restored in [false, true] {
        if is_restored {
            cluster.cli(&["restore", &file])?.success()?;
        }
        wait_until("the keys to expire", || {
            Ok(cluster.status()?.groups.iter().all(|group| group.keys == Some(0)))
        })?;
        assert_eq!(member_rows(&cluster.nodes[0])?, 0);
    }
    Ok(())
}

#[test]
fn an_import_carries_every_type_and_replaces_any_type() -> Result<()> {
    let (source, mut copy) = (one_node().start()?, three_nodes().groups(3).start()?);
    let contents = write_samples(&source.nodes[0])?;
    let import = ["import", &format!("redis://{}", source.nodes[0].ports.client()), "--yes"];
    for _ in 0..2 {
        let said = copy.cli(&import)?.success()?;
        assert!(said.contains(&format!("Imported {} keys", samples::KEYS)), "{said}");
        check(&mut copy, &contents)?;
    }
    for_each_key(&source.nodes[0], "SET", "a string by now")?;
    copy.cli(&import)?.success()?;
    check(&mut copy, &Contents::read(&mut source.nodes[0].client()?)?)?;
    assert_eq!(member_rows(&copy.nodes[0])?, 0);
    Ok(())
}

#[test]
fn an_unfinished_restore_notices_a_changed_member_and_admits_no_other_load() -> Result<()> {
    let mut cluster = one_node().start()?;
    let mut client = cluster.nodes[0].client()?;
    client.call(&["SETRANGE", "long", "10000", "old"])?;
    let file = back_up(&mut cluster)?;
    let summary: serde_json::Value =
        serde_json::from_str(&cluster.cli(&["restore", &file, "--check", "--json"])?.success()?)?;
    let mark = |checksum: &str| format!("restore of backup {checksum}");
    client.set("ringleader:unfinished-load", &mark(summary["checksum"].as_str().context("no checksum")?))?;
    client.call(&["SETRANGE", "long", "10000", "new"])?;
    assert_refused(&cluster.cli(&["restore", &file])?, &["written since"]);

    client.call(&["DEL", "long"])?;
    client.set("ringleader:unfinished-load", &mark("another"))?;
    let url = format!("redis://{}", cluster.nodes[0].ports.client());
    for load in [["restore", &file, "--yes"], ["import", &url, "--yes"]] {
        assert_refused(&cluster.cli(&load)?, &["unfinished restore", "FLUSHALL"]);
    }
    Ok(())
}

#[test]
fn a_load_takes_only_commands_that_build_keys() -> Result<()> {
    let cluster = one_node().start()?;
    let (node, push) = (&cluster.nodes[0], resp::encode_request(&[b"RPUSH", b"list", b"a"]));
    for rest in [&resp::encode_request(&[b"BLPOP", b"other", b"0"])[..], &push[..9], b"*0\r\n", b"PING\r\n"] {
        assert_eq!(send(node, "POST /api/v1/load/commands", &[&push, rest].concat())?.0, 400);
    }
    assert_eq!(node.client()?.call(&["DBSIZE"])?, Value::Integer(0));
    Ok(())
}
