//! What the tests share.

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use testbed::{Builder, Cluster, Node, Output, Value, retry, wait_until};

pub const BINARY: &str = env!("CARGO_BIN_EXE_ringleader");
pub const PASSWORD: &str = "correct horse: bätterie";
pub const CLUSTER_KEY: &str = "a key that the nodes share";

pub fn three_nodes() -> Builder {
    Cluster::builder(BINARY)
}

pub fn one_node() -> Builder {
    three_nodes().nodes(1)
}

pub fn write_keys(node: &Node, keys: RangeInclusive<u32>) -> Result<()> {
    let mut client = node.client()?;
    keys.into_iter().try_for_each(|key| client.set(&key.to_string(), &format!("value {key}")))
}

pub fn check_keys(node: &Node, keys: RangeInclusive<u32>) -> Result<()> {
    let mut client = node.client()?;
    for key in keys {
        assert_eq!(client.get(&key.to_string())?, Some(format!("value {key}")), "through {}", node.name);
    }
    Ok(())
}

/// Waits for every replica to answer. Replicas that answer and differ fail the test at once.
pub fn verify(cluster: &mut Cluster) -> Result<()> {
    retry("every replica's checksum", || {
        let output = cluster.cli(&["verify"])?;
        assert!(!output.stderr.contains("differ"), "{output:?}");
        output.success().map(drop)
    })
}

pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn ok() -> Value {
    Value::Simple("OK".into())
}

#[track_caller]
pub fn assert_error(reply: &Value, start: &str) {
    assert!(
        matches!(reply, Value::Error(text) if text.starts_with(start)),
        "expected {start}, got {reply:?}"
    );
}

/// The command failed without a panic, and said each of `phrases`.
#[track_caller]
pub fn assert_refused(output: &Output, phrases: &[&str]) {
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    assert!(
        phrases.iter().all(|phrase| output.stderr.contains(phrase)),
        "expected {phrases:?} in {output:?}"
    );
}

/// Starts the node, which must end by itself with an error that has each of `phrases`.
pub fn check_start_fails(node: &mut Node, phrases: &[&str]) -> Result<()> {
    let earlier_bytes = node.log().len();
    node.spawn()?;
    let status = node.process()?.wait_for_exit()?;
    assert_refused(
        &Output { status, stdout: String::new(), stderr: node.log().split_off(earlier_bytes) },
        phrases,
    );
    Ok(())
}

pub fn wait_for_log(node: &Node, phrase: &str) -> Result<()> {
    wait_until(phrase, || Ok(node.log().contains(phrase))).map_err(|error| error.context(node.log()))
}

pub fn set_env(node: &mut Node, name: &str, value: &str) {
    node.env.retain(|(other, _)| other != name);
    node.env.push((name.to_owned(), value.to_owned()));
}

/// All files below `dir`.
pub fn files(dir: &Path) -> Result<Vec<PathBuf>> {
    ensure!(dir.is_dir(), "{} is missing", dir.display());
    let mut found = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        found.extend(if path.is_dir() { files(&path)? } else { vec![path] });
    }
    Ok(found)
}
