//! What can't work is refused, with what to do about it.

use std::fs;
use std::net::TcpListener;

use anyhow::Result;
use testbed::Node;

use crate::support::*;

#[test]
fn a_directory_in_use() -> Result<()> {
    let cluster = one_node().start()?;
    let mut second = Node::new(BINARY.as_ref(), cluster.dir(), "second")?;
    second.dir.clone_from(&cluster.nodes[0].dir);
    check_start_fails(&mut second, &["in use by another ringleader", "--dir"])?;
    write_keys(&cluster.nodes[0], 1..=1)
}

#[test]
fn a_port_in_use_before_any_data_is_touched() -> Result<()> {
    let mut cluster = one_node().build()?;
    let node = &mut cluster.nodes[0];
    let ports = &node.ports;
    for (address, flag) in
        [(ports.client(), "--listen"), (ports.http(), "--http-listen"), (ports.peer(), "--peer-listen")]
    {
        let _squatter = TcpListener::bind(address)?;
        check_start_fails(node, &[&format!("{address} is already in use"), flag])?;
        assert!(!node.dir.exists());
    }
    Ok(())
}

#[test]
fn a_directory_with_other_files_which_stays_as_it_is() -> Result<()> {
    let mut cluster = one_node().build()?;
    let node = &mut cluster.nodes[0];
    fs::create_dir(&node.dir)?;
    fs::write(node.dir.join("notes.txt"), "mine")?;
    check_start_fails(node, &["not empty", "notes.txt"])?;
    assert_eq!(files(&node.dir)?, [node.dir.join("notes.txt")]);
    Ok(())
}

#[test]
fn another_nodes_directory() -> Result<()> {
    let mut cluster = one_node().start()?;
    let node = &mut cluster.nodes[0];
    node.kill();
    node.name = "other".into();
    check_start_fails(node, &["belongs to node n1", "--name n1"])
}

#[test]
fn flags_that_make_no_sense() -> Result<()> {
    let root = tempfile::tempdir()?;
    let dir = root.path().join("data");
    let serve = |args: &[&str], env: &[(&str, &str)]| {
        testbed::run(
            testbed::command(BINARY).arg("serve").arg("--dir").arg(&dir).args(args).envs(env.iter().copied()),
        )
    };
    for (args, phrase) in [
        (["--memory", "31MiB"], "at least 32"),
        (["--memory", "lots"], "such as 512MiB"),
        (["--election-timeout", "0ms"], "from 10ms"),
        (["--name", "a,b"], "letters, digits"),
        (["--name", "\x1b[2J"], "letters, digits"),
        (["--role", "king"], "voter, observer or router"),
        (["--join", "db1"], "HOST:PORT"),
        (["--listen", "127.0.0.1:60000"], "--peer-listen"),
        (["--listen", "0.0.0.0:6379"], "RINGLEADER_PASSWORD (or --password-file) and RINGLEADER_CLUSTER_KEY"),
        (["--peer-listen", "[::]:16379"], "RINGLEADER_CLUSTER_KEY"),
    ] {
        assert_refused(&serve(&args, &[])?, &[phrase]);
    }
    let (password, key) = (("RINGLEADER_PASSWORD", PASSWORD), ("RINGLEADER_CLUSTER_KEY", CLUSTER_KEY));
    assert_refused(&serve(&["--listen", "0.0.0.0:6379"], &[password])?, &["set RINGLEADER_CLUSTER_KEY"]);
    assert_refused(
        &serve(&["--advertise", "0.0.0.0"], &[password, key])?,
        &["cannot connect", "--advertise"],
    );
    assert_refused(&serve(&[], &[(key.0, "short")])?, &["at least 16 bytes"]);
    assert_refused(&serve(&[], &[(password.0, "")])?, &["RINGLEADER_PASSWORD is empty"]);
    assert!(!dir.exists());
    Ok(())
}

#[test]
fn init_before_every_node_is_there_and_a_second_time() -> Result<()> {
    let mut cluster = three_nodes().build()?;
    cluster.nodes[0].start()?;
    cluster.nodes[1].start()?;
    let absent = cluster.nodes[2].ports.peer().to_string();
    assert_refused(
        &cluster.cli(&["init", "--replicas", "1", "--timeout", "300ms"])?,
        &["waiting for a link", &absent],
    );
    assert!(cluster.status()?.groups.is_empty());
    assert_error(&cluster.nodes[0].client()?.call(&["SET", "a", "b"])?, "CLUSTERDOWN");

    cluster.start_all()?;
    cluster.init()?;
    write_keys(&cluster.nodes[0], 1..=3)?;
    assert_refused(&cluster.nodes[1].cli(&["init"])?, &["already"]);
    check_keys(&cluster.nodes[2], 1..=3)
}

#[test]
fn a_command_with_no_node_to_ask() -> Result<()> {
    let cluster = one_node().build()?;
    assert_refused(&cluster.nodes[0].cli(&["status"])?, &["no answer from", "Is a node running"]);
    Ok(())
}
