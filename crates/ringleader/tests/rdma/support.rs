//! What the tests share.

use std::ops::Range;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testbed::{Builder, Cluster, Node, Value, retry, run};

pub const BINARY: &str = env!("CARGO_BIN_EXE_ringleader");

pub fn fabric_address() -> String {
    std::env::var("FABRIC_ADDR").expect("this runs in the lab")
}

/// Clients and handshakes stay on loopback.
pub fn three_nodes(transport: &str) -> Builder {
    Cluster::builder(BINARY)
        .env("RINGLEADER_CLUSTER_KEY", "a key that the nodes share")
        .env("RINGLEADER_TRANSPORT", transport)
        .env("RINGLEADER_RDMA_ADDRESS", &fabric_address())
        .args(&["--election-timeout", "3s", "--memory", "64MiB", "--rdma-tos", "106"])
}

pub fn tool(line: &str) -> Result<String> {
    run(Command::new("sh").args(["-c", line]))?.success()
}

pub fn device_counter(name: &str) -> Result<u64> {
    let file = format!("/sys/class/infiniband/rxe0/ports/1/hw_counters/{name}");
    Ok(std::fs::read_to_string(file)?.trim().parse()?)
}

pub fn metrics(node: &Node) -> Result<String> {
    Ok(ureq::get(format!("http://{}/metrics", node.ports.http())).call()?.body_mut().read_to_string()?)
}

/// Over all of the node's links.
pub fn link_total(metrics: &str, name: &str) -> u64 {
    let lines = metrics.lines().filter(|line| line.starts_with(&format!("ringleader_link_{name}_total")));
    lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
}

/// Waits until `status` at this node shows these, by node.
pub fn wait_for_transports(node: &Node, expected: &[&str]) -> Result<()> {
    let outcome = retry("the links", || {
        let nodes = node.status()?.nodes;
        ensure!(nodes.iter().map(|node| &node.transport).eq(expected), "{nodes:?}");
        Ok(())
    });
    outcome.with_context(|| node.log())
}

pub fn wait_for_rdma(cluster: &Cluster) -> Result<()> {
    cluster.nodes.iter().try_for_each(|node| wait_for_transports(node, &["rdma"; 3]))
}

pub const VALUE_BYTES: usize = 4000;

fn value(key: u64) -> Vec<u8> {
    let mut value = vec![0; VALUE_BYTES];
    fastrand::Rng::with_seed(key).fill(&mut value);
    value
}

pub fn write_keys(node: &Node, keys: Range<u64>) -> Result<()> {
    let mut client = node.client()?;
    keys.clone().try_for_each(|key| client.send(&[b"SET".into(), key.to_string().into(), value(key)]))?;
    for key in keys {
        let reply = client.receive()?;
        ensure!(reply == Value::Simple("OK".into()), "SET {key} got {reply:?}");
    }
    Ok(())
}

pub fn check_keys(node: &Node, keys: Range<u64>) -> Result<()> {
    let mut client = node.client()?;
    keys.clone().try_for_each(|key| client.send(&["GET", &key.to_string()]))?;
    for key in keys {
        ensure!(client.receive()?.as_bytes() == Some(&value(key)), "key {key} is wrong at {}", node.name);
    }
    Ok(())
}

pub fn verify(cluster: &mut Cluster) -> Result<()> {
    retry("every replica's checksum", || {
        let output = cluster.cli(&["verify"])?;
        assert!(!output.stderr.contains("differ"), "{output:?}");
        output.success().map(drop)
    })
}
