//! Talks to the nodes as an operator does: by the command line.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use testbed::{Client, Output, Status};

use crate::network::{CLIENT_PORT, HTTP_PORT, address};

/// Nodes that listen beyond loopback insist on both.
pub const PASSWORD: &str = "the-password-of-a-sandbox";
pub const SECRETS: [(&str, &str); 2] = [
    ("RINGLEADER_PASSWORD", PASSWORD),
    ("RINGLEADER_CLUSTER_KEY", "the-cluster-key-of-the-nodes-in-a-sandbox"),
];

#[derive(Clone)]
pub struct Admin {
    pub binary: PathBuf,
    pub nodes: usize,
}

impl Admin {
    /// `arguments` are words with spaces between them.
    pub fn run(&self, node: usize, arguments: &str) -> Result<Output> {
        let api = format!("--api=http://{}:{HTTP_PORT}", address(node));
        testbed::run(testbed::command(&self.binary).envs(SECRETS).args(arguments.split(' ')).arg(api))
    }

    pub fn status(&self, node: usize) -> Result<Status> {
        Ok(serde_json::from_str(&self.run(node, "status --json")?.success()?)?)
    }

    pub fn client(&self, node: usize) -> Result<Client> {
        let mut client = Client::connect((address(node), CLIENT_PORT).into())?;
        client.run(&["AUTH", PASSWORD])?;
        Ok(client)
    }

    /// The leader of the first group, as `node` sees it.
    pub fn leader(&self, node: usize) -> Result<usize> {
        let status = self.status(node)?;
        Ok(status.groups[0].leader.as_ref().context("the group has no leader")?[1..].parse()?)
    }

    /// Fails unless all nodes are up and agree on the topology, every group answers, and no work is left.
    pub fn check_settled(&self) -> Result<()> {
        let mut version = None;
        for node in 0..self.nodes {
            let status = self.status(node)?;
            let is_serving =
                !status.groups.is_empty() && status.groups.iter().all(|group| group.keys.is_some());
            let fit_nodes = status.nodes.iter().filter(|node| node.up && !node.disk_full).count();
            let agrees = *version.get_or_insert(status.version) == status.version;
            ensure!(
                is_serving && fit_nodes == self.nodes && status.work.is_empty() && agrees,
                "n{node}: {status:?}"
            );
        }
        Ok(())
    }

    /// A replica that is still catching up gets more time, but those that answer must agree.
    pub fn verify(&self) -> Result<()> {
        testbed::retry("every replica's checksum", || {
            let output = self.run(0, "verify --json")?;
            let verification: serde_json::Value =
                serde_json::from_str(&output.stdout).with_context(|| format!("{output:?}"))?;
            for group in verification["groups"].as_array().context("no groups")? {
                let replicas = group["replicas"].as_array().context("no replicas")?;
                let sums: Vec<_> =
                    replicas.iter().filter_map(|replica| replica["checksum"].as_str()).collect();
                assert!(sums.iter().all(|sum| *sum == sums[0]), "replicas differ: {group}");
            }
            output.success().map(drop)
        })
    }
}
