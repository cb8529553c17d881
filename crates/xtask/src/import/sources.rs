//! Real sources that can't give all of their current data.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use testbed::{Client, Cluster, Ports, Process, Value, retry, wait_until};

use crate::bench::peers::Peer;

const KEYS: i64 = 100_000;

struct Valkey {
    process: Process,
    client: Client,
    ports: Ports,
    _dir: TempDir,
}

impl Valkey {
    fn start(parent: &Path, settings: &str) -> Result<Self> {
        let (dir, ports) = (tempfile::tempdir_in(parent)?, Ports::reserve()?);
        let port = ports.client().port();
        // A Sentinel needs a file.
        let config = format!("bind 127.0.0.1\nport {port}\nenable-debug-command yes\n");
        std::fs::write(dir.path().join("valkey.conf"), config)?;
        let mut valkey = Command::new(Peer::Valkey.prefix()?.join("bin/valkey-server"));
        valkey.arg("valkey.conf").args(settings.split_whitespace()).current_dir(&dir);
        let process = Process::spawn(&mut valkey, &dir.path().join("log"))?;
        Ok(Self { process, client: retry("Valkey", || Client::connect(ports.client()))?, ports, _dir: dir })
    }

    fn primary(parent: &Path) -> Result<Self> {
        let mut primary = Self::start(parent, "--repl-diskless-sync-delay 0 --repl-ping-replica-period 1")?;
        primary.client.run(&["DEBUG", "POPULATE", &KEYS.to_string()])?;
        Ok(primary)
    }

    fn replica(&self, parent: &Path) -> Result<Self> {
        let settings =
            format!("--repl-diskless-sync-delay 0 --replicaof 127.0.0.1 {}", self.ports.client().port());
        let mut replica = Self::start(parent, &settings)?;
        replica.wait_for(&["INFO"], "master_link_status:up")?;
        Ok(replica)
    }

    fn wait_for(&mut self, request: &[&str], phrase: &str) -> Result<()> {
        wait_until(phrase, || {
            Ok(String::from_utf8_lossy(self.client.call(request)?.as_bytes().context("no text")?)
                .contains(phrase))
        })
    }

    fn url(&self) -> String {
        format!("redis://{}", self.ports.client())
    }
}

/// `cluster` is empty before and after.
pub fn check(cluster: &mut Cluster) -> Result<()> {
    check_replicas(cluster)?;
    check_changes_midway(cluster)?;
    check_shards_and_sentinels(cluster)?;
    check_users(cluster)
}

fn key_count(cluster: &Cluster) -> Result<Value> {
    cluster.nodes[0].client()?.call(&["DBSIZE"])
}

pub fn check_refused(cluster: &mut Cluster, args: &[&str], phrase: &str) -> Result<()> {
    let output = cluster.cli(&[&["import"], args].concat())?;
    ensure!(!output.status.success() && output.stderr.contains(phrase), "expected {phrase:?}: {output:?}");
    ensure!(key_count(cluster)? == Value::Integer(0), "a refused import wrote keys: {output:?}");
    Ok(())
}

fn check_imported(cluster: &mut Cluster, args: &[&str], keys: i64) -> Result<()> {
    cluster.cli(&[&["import"], args].concat())?.success()?;
    ensure!(key_count(cluster)? == Value::Integer(keys), "keys are missing");
    cluster.nodes[0].client()?.run(&["FLUSHALL"])
}

fn check_replicas(cluster: &mut Cluster) -> Result<()> {
    let mut primary = Valkey::primary(cluster.dir())?;
    let mut replica = primary.replica(cluster.dir())?;
    let chained = replica.replica(cluster.dir())?;
    check_imported(cluster, &[&chained.url()], KEYS)?;

    // Both links still count as up.
    primary.process.pause()?;
    check_refused(cluster, &[&chained.url(), "--yes"], "heard nothing from its primary")?;
    primary.process.begin_kill();
    replica.wait_for(&["INFO"], "master_link_status:down")?;
    check_refused(cluster, &[&replica.url(), "--yes"], "link to its primary is down")?;
    let empty =
        Valkey::start(cluster.dir(), &format!("--replicaof 127.0.0.1 {}", primary.ports.client().port()))?;
    check_refused(cluster, &[&empty.url(), "--yes"], "link to its primary is down")
}

fn check_changes_midway(cluster: &mut Cluster) -> Result<()> {
    for phrase in ["link to its primary is down", "failed over"] {
        let mut primary = Valkey::primary(cluster.dir())?;
        let mut replica = primary.replica(cluster.dir())?;
        let log = cluster.dir().join(phrase);
        let mut import = cluster.nodes[0].spawn_cli(&["import", &replica.url()], &log)?;
        let mut client = cluster.nodes[0].client()?;
        let has_begun = |_: &u32| client.call(&["DBSIZE"]).is_ok_and(|keys| keys != Value::Integer(0));
        (0..1_000_000).find(has_begun).context("the import did not begin")?;
        // That holds the import, which reads no faster than it can write.
        cluster.nodes[0].pause()?;
        if phrase == "failed over" {
            replica.client.run(&["REPLICAOF", "NO", "ONE"])?;
        } else {
            primary.process.begin_kill();
            replica.wait_for(&["INFO"], "master_link_status:down")?;
        }
        cluster.nodes[0].resume()?;
        let (status, output) = (import.wait_for_exit()?, std::fs::read_to_string(&log)?);
        ensure!(!status.success() && output.contains(phrase), "expected {phrase:?}: {status}: {output}");
        client.run(&["FLUSHALL"])?;
    }
    Ok(())
}

fn check_shards_and_sentinels(cluster: &mut Cluster) -> Result<()> {
    check_refused(cluster, &[&Valkey::start(cluster.dir(), "--sentinel")?.url(), "--yes"], "Sentinel")?;

    let mut shard = Valkey::start(cluster.dir(), "--cluster-enabled yes --cluster-require-full-coverage no")?;
    shard.client.run(&["CLUSTER", "ADDSLOTSRANGE", "0", "8191"])?;
    retry("the shard to serve", || shard.client.set("b", "in slot 3300"))?;
    check_refused(cluster, &[&shard.url(), "--yes"], "--one-shard")?;
    check_imported(cluster, &[&shard.url(), "--one-shard"], 1)?;
    shard.client.run(&["CLUSTER", "ADDSLOTSRANGE", "8192", "16383"])?;
    check_imported(cluster, &[&shard.url()], 1)
}

fn check_users(cluster: &mut Cluster) -> Result<()> {
    let mut valkey = Valkey::primary(cluster.dir())?;
    valkey.client.run(&["SELECT", "5"])?;
    valkey.client.call(&["SADD", "other", "member"])?;
    let url = valkey.url().replace("//", "//reader:word@");
    let mut allow = |rules: &str| {
        let user = ["ACL", "SETUSER", "reader", "reset", "on", ">word", "+@all"];
        valkey.client.run(&user.into_iter().chain(rules.split(' ')).collect::<Vec<_>>())
    };
    for rules in ["~key:*", "~key:* %W~other", "~* -sscan", "~* -select"] {
        allow(rules)?;
        check_refused(cluster, &[&url, "--yes"], "cannot be read whole")?;
    }
    allow("%R~key:* %R~other -@stream")?;
    check_imported(cluster, &[&url], KEYS)
}
