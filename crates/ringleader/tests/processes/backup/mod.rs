//! `backup`, `restore` and `import`.

mod faults;
mod import;
mod sources;
mod valve;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Context, Result};
use bytes::Bytes;
use testbed::{Client, Cluster, Node, Value, wait_until};

use crate::support::*;

const MARK: &str = "ringleader:unfinished-load";

/// By database and key: the value and the expiry time.
type Contents = BTreeMap<(u8, Bytes), (Value, Value)>;

fn contents(node: &Node) -> Result<Contents> {
    let (mut client, mut contents) = (node.client()?, Contents::new());
    for db in 0..16 {
        client.run(&["SELECT", &db.to_string()])?;
        let names = client.call(&["KEYS", "*"])?;
        let names = names.as_elements().context("no keys")?;
        assert_eq!(client.call(&["DBSIZE"])?, Value::Integer(names.len() as i64));
        for page in names.chunks(500) {
            let names = || page.iter().filter_map(Value::as_bytes);
            for name in names() {
                client.send(&[b"GET", name])?;
                client.send(&[b"PEXPIRETIME", name])?;
            }
            for name in names() {
                contents.insert((db, Bytes::copy_from_slice(name)), (client.receive()?, client.receive()?));
            }
        }
    }
    Ok(contents)
}

/// `INFO keyspace` shows the counts that groups keep beside their rows.
fn assert_same_data(original: &Node, copy: &Node) -> Result<()> {
    assert!(contents(original)? == contents(copy)?, "the keys differ");
    let counts = |node: &Node| node.client()?.call(&["INFO", "keyspace"]);
    assert_eq!(counts(original)?, counts(copy)?);
    Ok(())
}

/// Writes keys of every form that a row can take.
fn write_assorted_keys(node: &Node) -> Result<()> {
    let mut client = node.client()?;
    let (long_name, large_value) = (random_bytes(1, 5000), random_bytes(2, 3 << 20));
    let pairs: [(&[u8], &[u8]); 4] =
        [(b"", b""), (b"\0\xff\r\n", b"\x1b[2J"), (&long_name, b"long"), (b"large", &large_value)];
    for db in ["0", "7", "15"] {
        client.run(&["SELECT", db])?;
        for (name, value) in pairs {
            assert_eq!(client.call(&[b"SET", name, value])?, ok());
        }
        client.run(&["SET", "expiring", db, "EX", "100000"])?;
    }
    write_many_keys(node, 5000, 10)
}

/// The values can't be compressed.
fn write_many_keys(node: &Node, keys: u64, value_bytes: usize) -> Result<()> {
    let mut client = node.client()?;
    for key in 0..keys {
        client.send(&[b"SET".to_vec(), format!("key {key}").into(), random_bytes(key, value_bytes)])?;
    }
    (0..keys).try_for_each(|_| client.receive().map(|reply| assert_eq!(reply, ok())))
}

fn path_in(cluster: &Cluster, name: &str) -> String {
    cluster.dir().join(name).display().to_string()
}

fn back_up(cluster: &mut Cluster) -> Result<String> {
    let file = path_in(cluster, "backup.rlb");
    cluster.cli(&["backup", &file, "--yes"])?.success()?;
    Ok(file)
}

#[test]
fn a_backup_holds_functions_and_scripts() -> Result<()> {
    let library =
        |result| format!("#!lua name=lib\nredis.register_function('f', function() return {result} end)");
    let (mut original, mut copy) = (one_node().groups(3).start()?, one_node().groups(2).start()?);
    let (mut writer, mut reader) = (original.nodes[0].client()?, copy.nodes[0].client()?);
    writer.call(&["FUNCTION", "LOAD", &library(1)])?;
    let digest = writer.call(&["SCRIPT", "LOAD", "return 3"])?;
    reader.call(&["FUNCTION", "LOAD", &library(2)])?;
    assert_eq!(reader.call(&["FCALL", "f", "0"])?, Value::Integer(2));
    copy.cli(&["restore", &back_up(&mut original)?])?.success()?;
    assert_eq!(reader.call(&["FCALL", "f", "0"])?, Value::Integer(1));
    assert_eq!(reader.call(&[b"EVALSHA", digest.as_bytes().context("no digest")?, b"0"])?, Value::Integer(3));
    Ok(())
}

fn key_count(node: &Node) -> Result<i64> {
    node.client()?.call(&["DBSIZE"])?.as_integer().context("no count")
}

#[test]
fn a_backup_restores_into_other_shapes() -> Result<()> {
    let mut original = three_nodes().groups(3).start()?;
    write_assorted_keys(&original.nodes[0])?;
    let file = back_up(&mut original)?;
    for shape in [one_node(), three_nodes().groups(5)] {
        let mut copy = shape.start()?;
        let summary: serde_json::Value =
            serde_json::from_str(&copy.cli(&["restore", &file, "--json"])?.success()?)?;
        assert_eq!(summary["keys"], 5015);
        assert_same_data(&original.nodes[1], &copy.nodes[0])?;
        verify(&mut copy)?;
    }
    Ok(())
}

#[test]
fn restored_keys_expire_without_being_read() -> Result<()> {
    let mut cluster = one_node().start()?;
    let mut rows = Vec::new();
    commands::packed::push_string(0, b"past", b"", Some(1), &mut rows);
    commands::packed::push_string(0, b"lasting", b"", None, &mut rows);
    assert_eq!(cluster.nodes[0].client()?.call(&[&b"RL.LOAD"[..], &rows])?, ok());
    wait_until("the key to be reclaimed", || Ok(cluster.status()?.groups[0].keys == Some(1)))
}

#[test]
fn rows_of_several_groups_load_together_or_not_at_all() -> Result<()> {
    let cluster = one_node().groups(4).start()?;
    let (node, mut rows) = (&cluster.nodes[0], Vec::new());
    for key in 0..100 {
        commands::packed::push_string(
            0,
            key.to_string().as_bytes(),
            format!("value {key}").as_bytes(),
            None,
            &mut rows,
        );
    }
    let mut client = node.client()?;
    assert_error(&client.call(&[b"RL.LOAD", &rows[..rows.len() - 1]])?, "ERR the rows are malformed");
    assert_eq!(key_count(node)?, 0);
    let (head, tail) = rows.split_at(501);
    assert_eq!(client.call(&[b"RL.LOAD", head, tail])?, ok());
    assert_eq!(client.call(&[&b"RL.LOAD"[..], &rows])?, ok());
    assert_eq!(key_count(node)?, 100);
    check_keys(node, 0..=99)
}

#[test]
fn a_snapshot_belongs_to_its_connection_and_outlasts_keys() -> Result<()> {
    let cluster = one_node().start()?;
    let (mut client, mut other) = (cluster.nodes[0].client()?, cluster.nodes[0].client()?);
    client.set("key", "before")?;
    assert_eq!(client.call(&["RL.PIN"])?, Value::Array(vec![Value::Integer(1)]));
    client.set("key", "after")?;
    client.call(&["KEYS", "*"])?;
    assert_error(&other.call(&["RL.READPIN", "1", ""])?, "ERR RL.PIN has not named");
    client.run(&["RL.READPIN", "1"])?;
    let mut rows = Vec::new();
    commands::packed::push_string(0, b"key", b"before", None, &mut rows);
    let last_piece = |rows: Vec<u8>| Value::Array(vec![Value::Null, Value::Bulk(rows.into())]);
    assert_eq!(client.call(&["RL.READPIN", "1", ""])?, last_piece(rows));
    assert_eq!(client.call(&[&b"RL.READPIN"[..], b"1", b"\xff\xff"])?, last_piece(Vec::new()));
    Ok(())
}

const SPREAD_KEYS: usize = 12;

fn spread_keys(set: &str) -> impl Iterator<Item = String> {
    (0..SPREAD_KEYS).map(move |key| format!("{set} {key}"))
}

/// Gives all keys of each set the same value, by `MSET` and by `MULTI`.
fn write_round(client: &mut Client, round: u32) -> Result<()> {
    let pairs = spread_keys("mset").flat_map(|key| [key, round.to_string()]);
    assert_eq!(client.call(&["MSET".to_owned()].into_iter().chain(pairs).collect::<Vec<_>>())?, ok());
    client.run(&["MULTI"])?;
    spread_keys("multi").try_for_each(|key| client.call(&["INCR", &key]).map(drop))?;
    assert_eq!(client.call(&["EXEC"])?, Value::Array(vec![Value::Integer(round.into()); SPREAD_KEYS]));
    Ok(())
}

fn common_value(client: &mut Client, set: &str) -> Result<u32> {
    let values = spread_keys(set).map(|key| client.get(&key)).collect::<Result<Vec<_>>>()?;
    assert!(values.iter().all(|value| *value == values[0]), "{set} is torn: {values:?}");
    Ok(values[0].as_ref().context("the keys are missing")?.parse()?)
}

#[test]
fn a_backup_under_load_holds_each_transaction_whole() -> Result<()> {
    let (original, mut copy) = (three_nodes().groups(4).start()?, one_node().start()?);
    let mut writer = original.nodes[1].client()?;
    write_round(&mut writer, 1)?;
    let files: Vec<_> = (0..8).map(|index| path_in(&original, &format!("{index}.rlb"))).collect();
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let mut rounds = (2..1_000_000).take_while(|_| !is_done.load(Relaxed));
        let load = scope.spawn(move || rounds.try_for_each(|round| write_round(&mut writer, round)));
        let saved =
            files.iter().try_for_each(|file| original.nodes[0].cli(&["backup", file])?.success().map(drop));
        is_done.store(true, Relaxed);
        saved.and(load.join().expect("the load panicked"))
    })?;
    let (mut client, mut rounds) = (copy.nodes[0].client()?, Vec::new());
    for file in &files {
        client.run(&["FLUSHALL"])?;
        copy.cli(&["restore", file])?.success()?;
        let (mset, multi) = (common_value(&mut client, "mset")?, common_value(&mut client, "multi")?);
        assert!(mset == multi || mset == multi + 1, "MSET {mset} and MULTI {multi} are not of one instant");
        rounds.push(mset);
    }
    assert!(rounds.is_sorted() && rounds.first() < rounds.last(), "{rounds:?}");
    Ok(())
}

#[test]
fn completions_name_the_commands() -> Result<()> {
    for shell in ["bash", "zsh", "fish"] {
        let script = testbed::run(testbed::command(BINARY).args(["completions", shell]))?.success()?;
        assert!(script.contains("restore") && script.contains("set-voters"), "{shell}");
    }
    Ok(())
}
