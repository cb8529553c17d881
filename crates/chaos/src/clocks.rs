//! Clocks that can be set, and the scenario in which one is wrong.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use resp::Value;
use testbed::wait_until;

use crate::Setting;
use crate::cluster::{Cluster, Shape};

const SHAPE: Shape = Shape { voters: 3, observers: 0, groups: 3 };
const KEYS: i64 = 300;

/// The wall clock of one node, by `libfaketime`. The node sees a change within two seconds.
pub struct Clock {
    file: PathBuf,
    library: String,
}

impl Clock {
    pub fn new(file: PathBuf) -> Result<Self> {
        let mut faketime = Command::new("faketime");
        let library = testbed::run(faketime.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]))?.success()?;
        let clock = Self { file, library: library.trim().into() };
        clock.set_error(0)?;
        Ok(clock)
    }

    pub fn variables(&self) -> [(&str, String); 4] {
        [
            ("LD_PRELOAD", self.library.clone()),
            ("FAKETIME_TIMESTAMP_FILE", self.file.display().to_string()),
            ("FAKETIME_CACHE_DURATION", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }

    pub fn set_error(&self, hours: i64) -> Result<()> {
        // The node must not read half a file.
        let draft = self.file.with_extension("draft");
        fs::write(&draft, format!("{hours:+}h"))?;
        Ok(fs::rename(draft, &self.file)?)
    }
}

/// One voter leads every group. It restarts a day ahead, and then jumps to a day behind.
pub fn wrong_clock(setting: &Setting) -> Result<()> {
    let mut cluster = Cluster::found(setting, SHAPE)?;
    let mut client = cluster.admin.client(1)?;
    let mut store = |keys: std::ops::Range<i64>| {
        keys.into_iter()
            .try_for_each(|key| client.run(&["SET", &key.to_string(), "value", "EX", "3600"]).map(drop))
    };
    store(0..KEYS)?;
    cluster.machines[0].kill()?;
    cluster.machines[0].clock.set_error(24)?;
    cluster.settle()?;
    for group in 1..=SHAPE.groups {
        cluster.admin.run(1, &format!("group set-leader {group} n0"))?.success()?;
    }
    for (round, hours) in [24, -24].into_iter().enumerate() {
        cluster.machines[0].clock.set_error(hours)?;
        until_named(&cluster, hours)?;
        let stored = (round as i64 + 1) * KEYS;
        store(stored..stored + KEYS)?;
    }
    let text = cluster.admin.run(1, "status")?.success()?;
    ensure!(text.contains("wrong clock") && text.contains("The clock of node n0 is"), "{text}");
    ensure!(cluster.count_in_logs("The clock of node n0 is")? > 0, "the node has not logged its wrong clock");
    cluster.machines[0].clock.set_error(0)?;
    until_named(&cluster, 0)?;
    for key in 0..3 * KEYS {
        let ttl = client.call(&["TTL", &key.to_string()])?;
        ensure!(matches!(ttl, Value::Integer(3400..=3600)), "the TTL of {key} is {ttl:?}");
    }
    Ok(())
}

fn until_named(cluster: &Cluster, hours: i64) -> Result<()> {
    wait_until("status to show the clock's error", || {
        let node = cluster.admin.status(1)?.nodes.remove(0);
        let offset_ms = node.clock_offset_ms.context("the offset is not known")?;
        Ok(node.wrong_clock == (hours != 0) && (offset_ms - hours * 3_600_000).abs() < 1_000)
    })
}
