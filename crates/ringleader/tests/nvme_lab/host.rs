//! The guest's own NVMe host, by its tools and its files in /sys.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testbed::{retry, run, wait_until};

use crate::FIRST_PORT;

pub fn tool(line: &str) -> Result<String> {
    run(Command::new("sh").args(["-ec", line]))?.success().with_context(|| line.to_owned())
}

/// Without the file, each `nvme connect` would make up another name for this host.
pub fn prepare() -> Result<()> {
    tool("mkdir -p /etc/nvme; test -s /etc/nvme/hostnqn || nvme gen-hostnqn >/etc/nvme/hostnqn; modprobe -a ext4 loop").map(drop)
}

fn read(file: &Path) -> Result<String> {
    Ok(fs::read_to_string(file).with_context(|| file.display().to_string())?.trim().to_owned())
}

/// The entries of `dir` whose names start with `nvme`.
fn nvme_entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(dir)?.flatten();
    Ok(entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"nvme"))
        .map(|entry| entry.path())
        .collect())
}

/// A subsystem that the host is connected to. Dropping it disconnects.
pub struct Disk {
    nqn: String,
    subsystem: PathBuf,
    namespace: PathBuf,
    /// Such as /dev/nvme0n1.
    pub device: String,
}

impl Disk {
    pub fn await_paths(nqn: &str, transport: &str, count: usize) -> Result<Self> {
        let disk = retry("the block device", || {
            let is_it = |dir: &PathBuf| read(&dir.join("subsysnqn")).is_ok_and(|found| found == nqn);
            let subsystem = nvme_entries(Path::new("/sys/class/nvme-subsystem"))?.into_iter().find(is_it);
            let subsystem = subsystem.context("no subsystem")?;
            let namespace = nvme_entries(&subsystem)?.into_iter().find(|dir| dir.join("size").exists());
            let namespace = namespace.context("no namespace")?;
            let device = format!("/dev/{}", namespace.file_name().unwrap_or_default().display());
            ensure!(Path::new(&device).exists(), "no device file");
            Ok(Self { nqn: nqn.into(), subsystem, namespace, device })
        })?;
        disk.await_live_paths(count)?;
        let transports = tool(&format!("cat {}/nvme*/transport", disk.subsystem.display()))?;
        ensure!(transports == format!("{transport}\n").repeat(count), "the paths use {transports}");
        Ok(disk)
    }

    pub fn await_live_paths(&self, count: usize) -> Result<()> {
        retry("every path", || {
            let paths = self.live_paths()?;
            ensure!(
                paths.len() == count && paths.iter().all(|(_, state)| state.ends_with("optimized")),
                "{paths:?}"
            );
            Ok(())
        })
    }

    /// The index of the node through which the host writes.
    pub fn writing_node(&self) -> Result<usize> {
        retry("one optimized path", || {
            let paths = self.live_paths()?;
            let optimized: Vec<_> = paths.iter().filter(|(_, state)| state == "optimized").collect();
            ensure!(optimized.len() == 1, "{paths:?}");
            Ok(optimized[0].0)
        })
    }

    /// Each with its node's index and its ANA state.
    fn live_paths(&self) -> Result<Vec<(usize, String)>> {
        let describe = |controller: &PathBuf| {
            let address = read(&controller.join("address"))?;
            let port =
                address.split(',').find_map(|part| part.strip_prefix("trsvcid=")).context("no port")?;
            let path = nvme_entries(controller)?.pop().context("no namespace")?;
            Ok((port.parse::<usize>()? - FIRST_PORT, read(&path.join("ana_state"))?))
        };
        let is_live = |dir: &&PathBuf| read(&dir.join("state")).is_ok_and(|state| state == "live");
        nvme_entries(&self.subsystem)?.iter().filter(is_live).map(describe).collect()
    }

    pub fn bytes(&self) -> Result<u64> {
        Ok(read(&self.namespace.join("size"))?.parse::<u64>()? * 512)
    }

    /// Waits until this many more writes have completed.
    pub fn await_writes(&self, count: u64) -> Result<()> {
        let writes = || {
            anyhow::Ok(
                read(&self.namespace.join("stat"))?.split_whitespace().nth(4).unwrap_or("").parse::<u64>()?,
            )
        };
        let goal = writes()? + count;
        wait_until("writes to complete", || Ok(writes()? >= goal))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = tool(&format!("nvme disconnect -n {}", self.nqn));
    }
}
