//! Clusters that grow, shrink and heal, and what those tests share.

mod bank;
mod kills;
mod load;
mod members;
mod moves;
mod placement;
mod recovery;
mod refusals;

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use protocol::Status;
use testbed::{Cluster, Node, retry};

use crate::support::*;

/// A hash tag at point 1, so that its keys move with `ring add 1`.
static EDGE_TAG: LazyLock<String> = LazyLock::new(|| {
    let mut tags = (0..).map(|number| format!("{{{number}}}"));
    tags.find(|tag| ring::point_of(tag.as_bytes()) == 1).expect("every point has a tag")
});

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// Runs a subcommand, which must succeed.
fn operate(node: &Node, line: &str) -> Result<String> {
    node.cli(&words(line))?.success().with_context(|| line.to_owned())
}

fn status_of(node: &Node) -> Result<Status> {
    Ok(serde_json::from_str(&operate(node, "status --json")?)?)
}

/// Waits until every group serves, no work is left, and `holds`.
fn settled_so_that(node: &Node, holds: impl Fn(&Status) -> bool) -> Result<Status> {
    retry("the cluster to settle", || {
        let status = status_of(node)?;
        ensure!(status.is_serving() && status.work.is_empty() && holds(&status), "{status:?}");
        Ok(status)
    })
}

fn settled(node: &Node) -> Result<Status> {
    settled_so_that(node, |_| true)
}

/// Starts one more node, and waits until it is a member.
fn join(cluster: &mut Cluster, role: &str) -> Result<()> {
    let node = cluster.add_node()?;
    node.args.extend(["--role".into(), role.into()]);
    node.start()?;
    settled(node)?;
    cluster.wait_until_healthy().map(drop)
}

/// Writes `value` to every key, in pipelines. `options` follow the value.
fn fill(node: &Node, keys: &[String], value: &[u8], options: &[&str]) -> Result<()> {
    let mut client = node.client()?;
    for batch in keys.chunks(256) {
        for key in batch {
            let options = options.iter().map(|option| option.as_bytes());
            client.send(&[b"SET", key.as_bytes(), value].into_iter().chain(options).collect::<Vec<_>>())?;
        }
        for _ in batch {
            assert_eq!(client.receive()?, ok());
        }
    }
    Ok(())
}

fn key_names(prefix: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{prefix}{number}")).collect()
}

/// The group that owns `point`.
fn owner(status: &Status, point: ring::Point) -> ring::GroupId {
    status.ring.iter().find(|node| node.point >= point).unwrap_or(&status.ring[0]).group
}
