//! Hosts that can't do RDMA, or stop being able to.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use testbed::{Node, Process, wait_until};

use crate::support::*;

/// A script that runs the binary after `prefix`.
fn wrapper(dir: &Path, name: &str, prefix: &str) -> Result<PathBuf> {
    let path = dir.join(name);
    std::fs::write(&path, format!("#!/bin/sh\n{prefix} '{BINARY}' \"$@\""))?;
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755))?;
    Ok(path)
}

/// Root is exempt from the limit unless it gives up the capability.
fn with_memlock(dir: &Path, kibibytes: u32) -> Result<PathBuf> {
    wrapper(dir, "limited", &format!("ulimit -l {kibibytes}\nexec setpriv --bounding-set -ipc_lock"))
}

fn wait_for_log(nodes: &[Node], phrase: &str) -> Result<()> {
    let logs = || nodes.iter().map(Node::log).collect::<String>();
    wait_until(phrase, || Ok(logs().contains(phrase))).map_err(|error| error.context(logs()))
}

#[test]
#[ignore = "needs the lab"]
fn a_node_says_why_it_cannot_start() -> Result<()> {
    let mut cluster = three_nodes("rdma").build()?;
    cluster.nodes[0].binary = with_memlock(cluster.dir(), 64)?;
    cluster.nodes[1].args.push("--rdma-address=127.0.0.1".into());
    cluster.nodes[2].env.retain(|(name, _)| name != "RINGLEADER_CLUSTER_KEY");
    let causes =
        ["memlock limit is 64 KiB", "not an address of an RDMA device (rxe0)", "needs a cluster key"];
    for (node, cause) in cluster.nodes.iter_mut().zip(causes) {
        let error = node.start().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_missing_connection_manager_is_named() -> Result<()> {
    let mut cluster = three_nodes("rdma").build()?;
    let hide = r#"exec unshare -m sh -c 'mount --bind /dev/null /dev/infiniband/rdma_cm && exec "$@"' sh"#;
    cluster.nodes[0].binary = wrapper(cluster.dir(), "no-manager", hide)?;
    let error = cluster.nodes[0].start().unwrap_err().to_string();
    assert!(error.contains("modprobe rdma_ucm"), "{error}");
    let check = testbed::run(Command::new(&cluster.nodes[0].binary).args(["fabric", "check"]))?;
    assert!(!check.status.success() && check.stdout.contains("modprobe rdma_ucm"), "{check:?}");
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn the_capability_to_lock_memory_lifts_the_limit() -> Result<()> {
    let mut cluster = three_nodes("rdma").build()?;
    let exempt = wrapper(cluster.dir(), "exempt", "ulimit -l 64\nexec")?;
    tool(&format!("'{}' fabric check", exempt.display()))?;
    cluster.nodes[0].binary = exempt;
    cluster.nodes[0].start()?;
    cluster.nodes[1].start()?;
    wait_for_transports(&cluster.nodes[0], &["rdma", "rdma"])
}

#[test]
#[ignore = "needs the lab"]
fn a_link_that_finds_no_lockable_memory_uses_tcp_and_names_the_cause() -> Result<()> {
    let mut cluster = three_nodes("rdma").build()?;
    cluster.nodes[0].binary = with_memlock(cluster.dir(), 3000)?;
    cluster.nodes[0].start()?;
    cluster.nodes[1].start()?;
    wait_for_transports(&cluster.nodes[0], &["rdma", "rdma"])?;
    cluster.nodes[2].start()?;
    cluster.init()?;
    wait_for_transports(&cluster.nodes[0], &["rdma", "rdma", "tcp"])?;
    wait_for_log(&cluster.nodes[..1], "under a memlock limit of 3000 KiB")?;
    wait_for_log(&cluster.nodes[2..], "at the peer: cannot lock")?;
    write_keys(&cluster.nodes[0], 0..10)?;
    check_keys(&cluster.nodes[2], 0..10)
}

#[test]
#[ignore = "needs the lab"]
fn links_outlive_failed_queue_pairs_and_a_removed_device() -> Result<()> {
    tool(
        "ip link add spare0 type dummy && ip link set spare0 up && ip address add 198.51.100.1/24 dev spare0 \
         && rdma link add rxe1 type rxe netdev spare0",
    )?;
    let mut cluster = three_nodes("rdma").args(&["--rdma-address=198.51.100.1"]).start()?;
    wait_for_transports(&cluster.nodes[0], &["rdma"; 3])?;
    write_keys(&cluster.nodes[0], 0..10)?;

    // Without its address, the next send puts a queue pair in error.
    tool("ip address delete 198.51.100.1/24 dev spare0")?;
    write_keys(&cluster.nodes[0], 10..20)?;
    wait_for_log(&cluster.nodes, "the queue pair is closed or in error")?;
    wait_for_transports(&cluster.nodes[0], &["rdma", "tcp", "tcp"])?;
    tool("ip address add 198.51.100.1/24 dev spare0")?;
    wait_for_rdma(&cluster)?;

    // Soft-RoCE finishes a removal only when every process has closed the device.
    let log = cluster.dir().join("removal.log");
    let mut removal = Process::spawn(Command::new("rdma").args(["link", "delete", "rxe1"]), &log)?;
    let outcome = (|| {
        wait_for_log(&cluster.nodes, "the RDMA device was removed")?;
        wait_for_transports(&cluster.nodes[0], &["rdma", "tcp", "tcp"])?;
        write_keys(&cluster.nodes[1], 20..30)?;
        check_keys(&cluster.nodes[2], 0..30)
    })();
    cluster.kill_all();
    assert!(removal.wait_for_exit()?.success());
    outcome.and(tool("ip link delete spare0").map(drop))
}
