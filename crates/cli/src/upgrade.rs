//! `ringleader upgrade`: raises the cluster version, once every node has a build that supports a higher one.

use anyhow::{Context, Result, ensure};
use protocol::{Change, NodeStatus, ProtocolVersion, Status, why_no_cluster};
use serde::Serialize;

use crate::changes::apply_and_wait;
use crate::options::Options;
use crate::render::escaped;

#[derive(Serialize)]
struct Report {
    previous_version: ProtocolVersion,
    cluster_version: ProtocolVersion,
}

pub fn run(options: &Options) -> Result<()> {
    let client = options.client()?;
    let status = client.status()?;
    ensure!(status.cluster.is_some(), why_no_cluster(status.waits_for.as_deref()));
    let previous_version =
        status.cluster_version.context("this node's build is too old to have a cluster version")?;
    let target = newest_common_version(&status, previous_version)?;
    let report = Report { previous_version, cluster_version: target };
    if target == previous_version {
        let text =
            format!("Nothing to do: the cluster is at version {target}, the newest that its nodes support.");
        return options.print(&report, &text);
    }
    options.confirm_risk(&format!(
        "once the cluster version has risen from {previous_version} to {target}, no node can go back to an older build"
    ))?;
    apply_and_wait(Change::Upgrade { target }, &client, options, |_| None)?;
    ensure!(
        client.status()?.cluster_version >= Some(target),
        "the upgrade was called off, because a node came back with an older build: see `ringleader status`"
    );
    options.print(&report, &format!("The cluster version is now {target}."))
}

/// Fails if nodes are down, or if some keep the cluster from a version that others have.
fn newest_common_version(status: &Status, current: ProtocolVersion) -> Result<ProtocolVersion> {
    let names_at = |version| {
        let is_at = |node: &&NodeStatus| node.newest_version == version;
        escaped(&status.nodes.iter().filter(is_at).map(|node| &*node.name).collect::<Vec<_>>().join(", "))
    };
    let versions = || status.nodes.iter().map(|node| node.newest_version);
    let common = versions().min().flatten().with_context(|| {
        format!("nothing was changed: every node must be up, or be removed; down: {}", names_at(None))
    })?;
    ensure!(
        common > current || versions().all(|version| version == Some(common)),
        "nothing was changed: these nodes need the newer build first: {}",
        names_at(Some(common))
    );
    Ok(common)
}
