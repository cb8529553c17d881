//! `ringleader upgrade`, between this build and one with the protocol version for tests.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::{Cluster, NEXT_RELEASE, Node, retry};

use crate::support::BINARY;

fn install(node: &mut Node, is_new: bool) {
    node.kill();
    node.env = Vec::from_iter(is_new.then(|| (NEXT_RELEASE.0.into(), NEXT_RELEASE.1.into())));
}

fn until_refused(node: &Node, args: &[&str], cause: &str) -> Result<()> {
    retry(cause, || {
        let output = node.cli(args)?;
        ensure!(output.status.code() == Some(1) && output.stderr.contains(cause), "{output:?}");
        Ok(())
    })
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "a release build lacks the version for tests")]
fn the_cluster_version_rises_only_with_every_node_and_a_confirmation() -> Result<()> {
    let mut cluster = Cluster::builder(BINARY).start()?;
    let upgrade = |cluster: &mut Cluster| -> Result<Value> {
        Ok(serde_json::from_str(&cluster.cli(&["upgrade", "--yes", "--json"])?.success()?)?)
    };
    assert_eq!(upgrade(&mut cluster)?, json!({"previous_version": 2, "cluster_version": 2}));

    cluster.nodes[..2].iter_mut().for_each(|node| install(node, true));
    cluster.start_all()?;
    until_refused(&cluster.nodes[0], &["upgrade", "--yes"], "these nodes need the newer build first: n3")?;
    install(&mut cluster.nodes[2], true);
    until_refused(&cluster.nodes[0], &["upgrade", "--yes"], "down: n3")?;
    cluster.start_all()?;
    until_refused(&cluster.nodes[0], &["upgrade"], "Nothing was changed: give --yes")?;
    let status = cluster.wait_until_healthy()?;
    assert_eq!((status.cluster_version, status.available_version), (Some(2), Some(1000)));
    assert!(status.nodes.iter().all(|node| node.newest_version == Some(1000)), "{status:?}");
    assert!(cluster.cli(&["status"])?.success()?.contains("Every node supports version 1000"));

    assert_eq!(upgrade(&mut cluster)?, json!({"previous_version": 2, "cluster_version": 1000}));
    assert_eq!(cluster.status()?.cluster_version, Some(1000));

    let file = cluster.dir().join("newer.rlb").display().to_string();
    retry("a row of the new format", || {
        let mut client = cluster.nodes[0].client()?;
        client.set("key", "value")?;
        ensure!(client.call(&["RL.ROWVERSION", "key"])? == testbed::Value::Integer(1000));
        Ok(())
    })?;
    cluster.cli(&["backup", &file])?.success()?;
    let older = Cluster::builder(BINARY).nodes(1).replicas(1).start()?;
    until_refused(&older.nodes[0], &["restore", &file], "the backup needs cluster version 1000")?;
    assert_eq!(older.nodes[0].client()?.call(&["DBSIZE"])?, testbed::Value::Integer(0));

    let member = &mut cluster.nodes[2];
    install(member, false);
    member.spawn()?;
    assert_eq!(member.process()?.wait_for_exit()?.code(), Some(1));
    assert!(member.log().contains("start the node with the newer build"), "{}", member.log());

    cluster.add_node()?.start()?;
    for (node, words) in [
        (3, "it speaks protocol version 1000 and this node protocol version 2: give this node a newer build"),
        (0, "it speaks protocol version 2 and this node protocol version 1000: give it a newer build"),
    ] {
        retry(words, || {
            ensure!(cluster.nodes[node].log().contains(words));
            Ok(())
        })?;
    }
    Ok(())
}
