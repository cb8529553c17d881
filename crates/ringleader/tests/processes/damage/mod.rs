//! Damage is never served. The node names the file and is rebuilt, or keeps its files if nobody can do that.

mod directory;
mod only_copy;
mod stores;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use testbed::{Builder, Client, Cluster, Node, Value, retry, wait_until};

use crate::monitoring::metric;
use crate::support::*;

/// Enough for two tables or so, with the memory that [`with_tables`] gives.
const LARGE_KEYS: u64 = 100;

fn large_value(key: u64) -> Vec<u8> {
    random_bytes(key, 64 << 10)
}

/// A cluster in which every node has flushed some of the large keys.
fn with_tables(builder: Builder) -> Result<Cluster> {
    let cluster = builder.args(&["--memory", "32MiB"]).start()?;
    let mut client = cluster.nodes[0].client()?;
    for key in 0..LARGE_KEYS {
        assert_eq!(client.call(&[b"SET", format!("large {key}").as_bytes(), &large_value(key)])?, ok());
    }
    for node in &cluster.nodes {
        wait_until("two tables", || Ok(store_files(node, "filter")?.len() >= 2))?;
    }
    Ok(cluster)
}

fn stopped_with_keys() -> Result<Cluster> {
    let mut cluster = one_node().start()?;
    write_keys(&cluster.nodes[0], 1..=100)?;
    assert!(cluster.nodes[0].stop()?.success());
    Ok(cluster)
}

fn check_large_keys(client: &mut Client) -> Result<()> {
    for key in 0..LARGE_KEYS {
        let value = client.call(&["GET", &format!("large {key}")])?;
        assert!(value == Value::Bulk(large_value(key).into()), "key {key} is {:.100}", format!("{value:?}"));
    }
    Ok(())
}

/// By rising store, and then oldest first. The control group has the lowest store.
fn store_files(node: &Node, extension: &str) -> Result<Vec<PathBuf>> {
    let mut found = files(&node.dir.join("stores"))?;
    found.retain(|path| path.extension().is_some_and(|found| found == extension));
    found.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    Ok(found)
}

fn oldest_table(node: &Node) -> Result<PathBuf> {
    store_files(node, "table")?.into_iter().next().context("no table")
}

fn first_segment(node: &Node) -> PathBuf {
    node.dir.join("log/0000000001.log")
}

/// In place, so that a running node never sees half a file. Doing it again mends the file.
fn flip_at(path: &Path, position: u64) -> Result<()> {
    let (file, mut byte) = (File::options().read(true).write(true).open(path)?, [0]);
    file.read_exact_at(&mut byte, position)?;
    file.write_all_at(&[byte[0] ^ 1], position)?;
    Ok(file.sync_all()?)
}

fn flip(path: &Path) -> Result<()> {
    flip_at(path, fs::metadata(path)?.len() / 2)
}

/// Flips a bit of a value in the log.
fn flip_in_log(node: &Node, value: &str) -> Result<PathBuf> {
    let path = first_segment(node);
    let position = fs::read(&path)?.windows(value.len()).position(|window| window == value.as_bytes());
    flip_at(&path, position.context("the value is not in the log")? as u64).map(|()| path)
}

fn complaint(path: &Path) -> String {
    format!("{} is damaged", path.file_name().unwrap().display())
}

/// Waits for one more error that names the file than `earlier_log` has.
fn wait_for_complaint(node: &Node, earlier_log: &str, path: &Path) -> Result<()> {
    let is_complaint = |line: &str| line.contains("ERROR") && line.contains(&complaint(path));
    wait_until(&complaint(path), || Ok(node.log()[earlier_log.len()..].lines().any(is_complaint)))
        .with_context(|| node.log())
}

fn node_metric(node: &Node, name: &str) -> Result<Option<f64>> {
    metric(node, &format!("{name}{{node=\"{}\",site=\"default\"}}", node.name))
}

/// Runs `action` while a client counts upwards, and fails if that one sees anything but a pause.
fn unnoticed_by(mut client: Client, action: impl FnOnce() -> Result<()>) -> Result<()> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    client.set("count", "0")?;
    std::thread::scope(|scope| {
        let counter = scope.spawn(|| {
            for count in (1..).take_while(|_| !is_done.load(Relaxed)) {
                let reply = client.call(&["INCR", "count"])?;
                ensure!(reply == Value::Integer(count), "{reply:?} instead of {count}");
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            Ok(())
        });
        let stop = Stop(&is_done);
        action()?;
        drop(stop);
        counter.join().unwrap()
    })
}

fn set_leader(cluster: &mut Cluster, index: usize) -> Result<()> {
    let name = cluster.nodes[index].name.clone();
    retry("a change of leader", || cluster.cli(&["group", "set-leader", "1", &name])?.success().map(drop))
}
