//! SQLite on ext4.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Instant;

use anyhow::{Result, ensure};
use testbed::{retry, wait_until};

use crate::host::{Disk, tool};
use crate::{FIRST_PORT, Lab, fabric_address};

const MOUNT: &str = "/run/volume";
const TIMED_TRANSACTIONS: usize = 150;
const TRANSACTIONS_PER_RUN: usize = 10;

fn sql(statements: &str) -> Result<String> {
    tool(&format!("sqlite3 -bail {MOUNT}/db 'pragma synchronous = full; {statements}'"))
}

fn create(disk: &Disk) -> Result<()> {
    tool(&format!("mkfs.ext4 -q {0}; mkdir -p {MOUNT}; mount {0} {MOUNT}", disk.device))?;
    sql("pragma journal_mode = wal; create table t (id integer primary key, tag blob unique, body blob);")
        .map(drop)
}

/// Each insert is a transaction.
fn insert(count: usize) -> Result<()> {
    sql(&"insert into t (tag, body) values (randomblob(16), randomblob(2000));".repeat(count)).map(drop)
}

fn transactions_per_second() -> Result<f64> {
    let start = Instant::now();
    insert(TIMED_TRANSACTIONS)?;
    Ok(TIMED_TRANSACTIONS as f64 / start.elapsed().as_secs_f64())
}

/// Returns the transactions a second, from before the faults.
pub fn outlive_faults(lab: &mut Lab) -> Result<f64> {
    let volume = lab.cluster.create_volume("db", "256MiB")?;
    let secret = volume.secret.as_deref().unwrap_or_default();
    tool(&format!("nvme connect-all {} --dhchap-secret={secret} --reconnect-delay=2", lab.first_path()))?;
    let disk = Disk::await_paths(&volume.nqn, lab.transport, 3)?;
    create(&disk)?;
    let rate = transactions_per_second()?;

    let (committed, is_done) = (AtomicUsize::new(TIMED_TRANSACTIONS), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            while !is_done.load(Relaxed) {
                insert(TRANSACTIONS_PER_RUN)?;
                committed.fetch_add(TRANSACTIONS_PER_RUN, Relaxed);
            }
            anyhow::Ok(())
        });
        let disturbed = disturb(lab, &disk, &committed);
        is_done.store(true, Relaxed);
        writer.join().expect("it does not panic").and(disturbed)
    })?;

    // Mounting it anew has the check read the volume, and not the page cache.
    tool(&format!("umount {MOUNT}; e2fsck -fn {0}; mount {0} {MOUNT}", disk.device))?;
    let found = sql("pragma integrity_check; select count(*) from t;")?;
    tool(&format!("umount {MOUNT}"))?;
    ensure!(
        found == format!("ok\n{}\n", committed.load(Relaxed)),
        "{found} after {committed:?} transactions"
    );
    retry("equal replicas", || lab.cluster.cli(&["verify"])?.success())?;
    Ok(rate)
}

fn disturb(lab: &mut Lab, disk: &Disk, committed: &AtomicUsize) -> Result<()> {
    let await_commits = || {
        let goal = committed.load(Relaxed) + 2 * TRANSACTIONS_PER_RUN;
        wait_until("transactions to commit", || Ok(committed.load(Relaxed) >= goal))
    };
    let victim = disk.writing_node()?;
    lab.cluster.nodes[victim].kill();
    await_commits()?;
    lab.cluster.nodes[victim].start()?;
    disk.await_live_paths(3)?;

    lab.cluster.cli(&["volume", "resize", "db", "512MiB"])?.success()?;
    wait_until("the device to grow", || Ok(disk.bytes()? == 512 << 20))?;
    let grown =
        tool(&format!("resize2fs {} >/dev/null; df -m --output=size {MOUNT} | tail -n 1", disk.device))?;
    ensure!(grown.trim().parse::<u32>()? > 400, "the file system has {grown} MiB");

    lab.cluster.cli(&["group", "add"])?.success()?;
    await_commits()
}

/// One copy, in the guest's memory.
pub fn rate_on_kernel_target(transport: &str) -> Result<f64> {
    let (nqn, address) = (format!("nqn.2014-08.org.example:{transport}"), fabric_address());
    let (root, port) = ("/sys/kernel/config/nvmet", FIRST_PORT + 10);
    tool(&format!(
        "modprobe nvmet-{transport}
        truncate -s 256M /run/{transport}.image
        mkdir -p {root}/subsystems/{nqn}/namespaces/1 {root}/ports/1
        cd {root}/subsystems/{nqn}
        echo 1 >attr_allow_any_host
        losetup --find --show /run/{transport}.image >namespaces/1/device_path
        echo 1 >namespaces/1/enable
        cd {root}/ports/1
        echo ipv4 >addr_adrfam; echo {transport} >addr_trtype; echo {address} >addr_traddr; echo {port} >addr_trsvcid
        ln -s {root}/subsystems/{nqn} subsystems/
        nvme connect -t {transport} -a {address} -s {port} -n {nqn}"
    ))?;
    let disk = Disk::await_paths(&nqn, transport, 1)?;
    create(&disk)?;
    let rate = transactions_per_second()?;
    tool(&format!("umount {MOUNT}"))?;
    drop(disk);
    tool(&format!("rm {root}/ports/1/subsystems/{nqn}; rmdir {root}/ports/1"))?;
    Ok(rate)
}
