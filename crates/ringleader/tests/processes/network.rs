//! Secrets, other clusters, and addresses.

mod stale_addresses;

use std::net::{Ipv6Addr, SocketAddr, TcpListener};

use anyhow::Result;
use testbed::{Client, Ports, Value, wait_until};

use crate::support::*;

#[test]
fn a_cluster_with_secrets_serves_only_those_who_know_the_password() -> Result<()> {
    let mut cluster = three_nodes()
        .env("RINGLEADER_PASSWORD", PASSWORD)
        .env("RINGLEADER_CLUSTER_KEY", CLUSTER_KEY)
        .start()?;
    let value = random_bytes(1, 5 << 20);
    for node in &cluster.nodes {
        let mut client = node.client()?;
        assert_error(&client.call(&["GET", "a"])?, "NOAUTH");
        assert_error(&client.call(&["AUTH", "wrong"])?, "WRONGPASS");
        assert_eq!(client.call(&["AUTH", PASSWORD])?, ok());
        assert_eq!(client.call(&[&b"SET"[..], b"a", &value])?, ok());
        assert!(client.call(&["GET", "a"])?.as_bytes() == Some(&value));
    }
    let hello = cluster.nodes[0].client()?.call(&["HELLO", "3", "AUTH", "default", PASSWORD])?;
    assert!(matches!(hello, Value::Map(_)), "{hello:?}");
    verify(&mut cluster)?;

    let help = cluster.cli(&["serve", "--help"])?.stdout;
    for text in cluster.nodes.iter().map(|node| node.log()).chain([help]) {
        assert!(!text.contains(PASSWORD) && !text.contains(CLUSTER_KEY), "{text}");
    }
    set_env(&mut cluster.nodes[0], "RINGLEADER_PASSWORD", "wrong");
    assert_refused(&cluster.nodes[0].cli(&["status"])?, &["missing or wrong", "RINGLEADER_PASSWORD"]);
    Ok(())
}

#[test]
fn a_node_with_the_wrong_key_is_turned_away_and_both_sides_say_why() -> Result<()> {
    let mut cluster = one_node().env("RINGLEADER_CLUSTER_KEY", CLUSTER_KEY).start()?;
    let stranger = cluster.add_node()?;
    set_env(stranger, "RINGLEADER_CLUSTER_KEY", "some other key, long enough");
    stranger.start()?;
    cluster.nodes.iter().try_for_each(|node| wait_for_log(node, "does not have this node's cluster key"))?;
    assert_eq!(cluster.status()?.nodes.len(), 1);

    set_env(&mut cluster.nodes[1], "RINGLEADER_CLUSTER_KEY", CLUSTER_KEY);
    cluster.nodes[1].restart()?;
    cluster.wait_until_healthy().map(drop)
}

#[test]
fn a_directory_of_another_cluster_is_refused_and_both_sides_say_why() -> Result<()> {
    let (mut ours, mut theirs) = (one_node().start()?, one_node().start()?);
    let stray = &mut theirs.nodes[0];
    write_keys(stray, 1..=3)?;
    stray.kill();
    let own_join = std::mem::replace(&mut stray.join, ours.nodes[0].join.clone());
    check_start_fails(stray, &["belongs to another cluster", "--dir or --join"])?;
    wait_for_log(&ours.nodes[0], "it belongs to another cluster")?;
    assert_eq!(ours.status()?.nodes.len(), 1);

    stray.join = own_join;
    stray.start()?;
    check_keys(stray, 1..=3)
}

#[test]
fn nodes_link_over_ipv6_and_host_names() -> Result<()> {
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_err() {
        eprintln!("skipped: this machine has no IPv6 loopback");
        return Ok(());
    }
    let mut cluster = three_nodes().build()?;
    let hosts = ["[::1]", "[::1]", "localhost"];
    let peers: Vec<_> = cluster
        .nodes
        .iter()
        .zip(hosts)
        .map(|(node, host)| format!("{host}:{}", node.ports.peer().port()))
        .collect();
    for (node, peer) in cluster.nodes.iter_mut().zip(&peers) {
        node.args = vec!["--peer-listen".into(), peer.clone()];
        node.join = peers.join(",");
    }
    cluster.start_all()?;
    cluster.init()?;
    write_keys(&cluster.nodes[0], 1..=10)?;
    check_keys(&cluster.nodes[2], 1..=10)?;

    let ports = Ports::reserve()?;
    let address = SocketAddr::from((Ipv6Addr::LOCALHOST, ports.client().port()));
    let mut router = testbed::command(BINARY);
    router.args([
        "serve",
        "--role",
        "router",
        "--listen",
        &address.to_string(),
        "--join",
        &peers[0],
        "--dir",
    ]);
    let _router =
        testbed::Process::spawn(router.arg(cluster.dir().join("router")), &cluster.dir().join("router.log"))?;
    wait_until("the router to serve", || Ok(Client::connect(address)?.get("1")?.is_some()))?;
    let api = format!("http://[::1]:{}", ports.http().port());
    let status = testbed::run(testbed::command(BINARY).args(["status", "--api", &api]))?.success()?;
    assert!(status.contains(&address.to_string()), "{status}");
    Ok(())
}

#[test]
fn a_node_comes_back_on_a_new_address() -> Result<()> {
    let mut cluster = three_nodes().start()?;
    write_keys(&cluster.nodes[0], 1..=10)?;
    cluster.nodes[2].kill();
    let _old_ports = std::mem::replace(&mut cluster.nodes[2].ports, Ports::reserve()?);
    cluster.nodes[2].start()?;
    let address = cluster.nodes[2].ports.client().to_string();
    wait_until("the new address", || {
        Ok(cluster.status()?.nodes.iter().any(|node| node.up && node.addr == address))
    })?;
    assert_eq!(cluster.status()?.nodes.len(), 3);

    cluster.nodes[0].kill();
    write_keys(&cluster.nodes[2], 11..=20)?;
    check_keys(&cluster.nodes[1], 1..=20)
}

#[test]
fn a_node_on_a_wildcard_advertises_the_address_that_leads_to_its_peer() -> Result<()> {
    let mut cluster =
        one_node().env("RINGLEADER_PASSWORD", PASSWORD).env("RINGLEADER_CLUSTER_KEY", CLUSTER_KEY).start()?;
    let (ports, peer, log) =
        (Ports::reserve()?, cluster.nodes[0].ports.peer(), cluster.dir().join("any.log"));
    let mut serve = testbed::command(BINARY);
    serve.args(["serve", "--listen", &format!("0.0.0.0:{}", ports.client().port())]);
    serve.args(["--join", &format!("{},{peer}", ports.peer())]).arg("--dir").arg(cluster.dir().join("any"));
    let _node = testbed::Process::spawn(serve.envs(cluster.nodes[0].env.clone()), &log)?;
    let address = ports.client().to_string();
    wait_until("the node to join", || {
        Ok(cluster.status()?.nodes.iter().any(|node| node.up && node.addr == address))
    })?;
    let log = std::fs::read_to_string(log)?;
    assert!(log.contains(&format!("advertising 127.0.0.1, the address of the route to {peer}")), "{log}");
    Ok(())
}
