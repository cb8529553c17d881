//! A torn write is cut off. Any other damage stops the node, and is never served.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use testbed::{Cluster, Node, Value, retry};

use crate::support::*;

const BLOCK_BYTES: usize = 4096;

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
    let mut bytes = fs::read(path)?;
    change(&mut bytes);
    Ok(fs::write(path, bytes)?)
}

fn first_segment(node: &Node) -> PathBuf {
    node.dir.join("log/0000000001.log")
}

fn stopped_with_keys() -> Result<Cluster> {
    let mut cluster = one_node().start()?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    assert!(cluster.nodes[0].stop()?.success());
    Ok(cluster)
}

#[test]
fn a_torn_tail_is_cut() -> Result<()> {
    let mut cluster = stopped_with_keys()?;
    edit(&first_segment(&cluster.nodes[0]), |log| {
        let end = log.iter().rposition(|&byte| byte != 0).unwrap().next_multiple_of(BLOCK_BYTES);
        log[end..end + 1000].copy_from_slice(&random_bytes(1, 1000));
    })?;
    cluster.start_all()?;
    write_keys(&cluster.nodes[0], 101..=110)?;
    cluster.nodes[0].restart()?;
    check_keys(&cluster.nodes[0], 1..=110)
}

#[test]
fn damage_to_even_the_last_write_in_the_log_stops_the_node() -> Result<()> {
    let mut cluster = stopped_with_keys()?;
    edit(&first_segment(&cluster.nodes[0]), |log| {
        let at = log.windows(9).position(|window| window == b"value 100").unwrap();
        log[at] ^= 1;
    })?;
    check_start_fails(&mut cluster.nodes[0], &["0000000001.log is damaged", "empty"])
}

#[test]
fn a_damaged_table_stops_the_node_and_is_not_served() -> Result<()> {
    const KEYS: u64 = 600;
    let mut cluster = one_node().args(&["--memory", "32MiB"]).start()?;
    let node = &mut cluster.nodes[0];
    let (mut client, value) = (node.client()?, |key| random_bytes(key, 64 << 10));
    for key in 0..KEYS {
        assert_eq!(client.call(&[b"SET", key.to_string().as_bytes(), &value(key)])?, ok());
    }
    let tables = |node: &Node| -> Result<Vec<_>> {
        let is_large = |path: &PathBuf| fs::metadata(path).is_ok_and(|file| file.len() > 1 << 20);
        Ok(files(&node.dir.join("stores"))?.into_iter().filter(is_large).collect())
    };
    retry("a table", || tables(node)?.pop().context("none yet"))?;
    assert!(node.stop()?.success());
    for table in tables(node)? {
        edit(&table, |bytes| bytes[512 << 10] ^= 1)?;
    }

    // The damage is met at the start, or by the read that needs that block.
    let _ = node.start().and_then(|()| -> Result<()> {
        let mut client = node.client()?;
        for key in 0..KEYS {
            assert!(client.call(&["GET", &key.to_string()])? == Value::Bulk(value(key).into()), "key {key}");
        }
        panic!("every key was served from damaged tables");
    });
    assert_eq!(node.process()?.wait_for_exit()?.code(), Some(1));
    assert!(node.log().contains("is damaged"), "{}", node.log());
    Ok(())
}

#[test]
fn a_directory_that_lost_a_part_is_refused() -> Result<()> {
    let mut cluster = stopped_with_keys()?;
    let (aside, node) = (cluster.dir().join("aside"), &mut cluster.nodes[0]);
    for (part, cause) in [
        ("log", "log is missing"),
        ("stores", "stores are missing"),
        ("identity", "identity file is missing"),
    ] {
        fs::rename(node.dir.join(part), &aside)?;
        check_start_fails(node, &["damaged", cause])?;
        fs::rename(&aside, node.dir.join(part))?;
    }
    node.start()?;
    check_keys(node, 1..=100)
}

#[test]
fn an_edited_identity_is_refused() -> Result<()> {
    let mut cluster = stopped_with_keys()?;
    let node = &mut cluster.nodes[0];
    let (path, identity) = (node.dir.join("identity"), fs::read_to_string(node.dir.join("identity"))?);
    fs::write(&path, identity.replace("incarnation = 1", "incarnation = 0"))?;
    check_start_fails(node, &["damaged", "checksum"])?;
    fs::write(&path, identity.replace("format = 1", "format = 2"))?;
    check_start_fails(node, &["format 2", "run a newer ringleader"])
}
