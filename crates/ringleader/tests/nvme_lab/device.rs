//! A volume as a raw block device.

use std::process::Command;

use anyhow::{Result, ensure};
use testbed::{Process, retry, wait_until};

use crate::Lab;
use crate::host::{Disk, tool};

pub fn discover_and_connect(lab: &mut Lab) -> Result<Disk> {
    let (volume, path) = (lab.cluster.create_volume("raw", "1TiB")?, lab.first_path());
    let log: serde_json::Value = serde_json::from_str(&tool(&format!("nvme discover {path} -o json"))?)?;
    let is_ours =
        |record: &&serde_json::Value| record["subnqn"] == *volume.nqn && record["trtype"] == lab.transport;
    ensure!(
        log["records"].as_array().is_some_and(|records| records.iter().filter(is_ours).count() == 3),
        "{log}"
    );

    for login in ["", "--dhchap-secret=$(nvme gen-dhchap-key)"] {
        ensure!(
            tool(&format!("nvme connect {path} -n {} {login}", volume.nqn)).is_err(),
            "connected with {login:?}"
        );
    }
    let digests = if lab.transport == "tcp" { "--hdr-digest --data-digest" } else { "" };
    for path in volume.paths.iter().filter(|path| path.transport == lab.transport) {
        tool(&format!("{} {digests}", path.connect))?;
    }
    let disk = Disk::await_paths(&volume.nqn, lab.transport, 3)?;
    ensure!(disk.bytes()? == volume.bytes, "the device has {} bytes", disk.bytes()?);
    Ok(disk)
}

pub fn verify_through_kills(lab: &mut Lab, disk: &Disk) -> Result<()> {
    let (stop, log) = (lab.cluster.dir().join("stop"), lab.cluster.dir().join("fio.log"));
    let mut fio = Command::new("fio");
    fio.current_dir(lab.cluster.dir()).arg(format!("--trigger-file={}", stop.display()));
    fio.args([
        "--name=kills",
        "--filename",
        &disk.device,
        "--size=32M",
        "--direct=1",
        "--ioengine=libaio",
        "--iodepth=8",
    ]);
    fio.args([
        "--rw=randwrite",
        "--bssplit=4k/55:16k/25:64k/10:128k/5:256k/5",
        "--time_based",
        "--runtime=1h",
    ]);
    fio.args(["--verify=crc32c", "--verify_backlog=64", "--verify_fatal=1"]);
    let mut fio = Process::spawn(&mut fio, &log)?;
    let mut kill_each = || {
        disk.await_writes(100)?;
        for victim in 0..3 {
            lab.cluster.nodes[victim].kill();
            disk.await_writes(100)?;
            lab.cluster.nodes[victim].start()?;
            disk.await_live_paths(3)?;
            disk.await_writes(50)?;
        }
        anyhow::Ok(())
    };
    let killed = kill_each();
    std::fs::write(stop, "")?;
    let (status, report) = (fio.wait_for_exit()?, std::fs::read_to_string(log)?);
    ensure!(status.success() && report.contains("err= 0"), "fio ended with {status}: {report}");
    killed?;
    let verified = report
        .split_once("issued rwts: total=")
        .and_then(|(_, counts)| counts.split(',').next()?.parse().ok());
    ensure!(verified.is_some_and(|reads: u64| reads >= 400), "fio verified too little: {report}");
    retry("equal replicas", || lab.cluster.cli(&["verify"])?.success().map(drop))
}

/// Fills the first blocks with lines of a word.
fn fill(disk: &Disk, word: &str, kibibytes: usize) -> Result<()> {
    tool(&format!("yes {word} | dd of={} bs={kibibytes}k count=1 iflag=fullblock oflag=direct", disk.device))
        .map(drop)
}

fn read(disk: &Disk, kibibytes: usize) -> Result<String> {
    tool(&format!("dd if={} bs={kibibytes}k count=1 iflag=direct", disk.device))
}

pub fn overtake_a_stuck_write(lab: &mut Lab, disk: &Disk) -> Result<()> {
    fill(disk, "one", 4)?;
    let stopped = disk.writing_node()?;
    lab.cluster.nodes[stopped].pause()?;
    // This waits in the stopped node until the host gives that path up, and sends it again by another.
    fill(disk, "old", 4)?;
    fill(disk, "new", 4)?;
    ensure!(disk.writing_node()? != stopped, "the host still writes through the stopped node");
    lab.cluster.nodes[stopped].resume()?;
    disk.await_live_paths(3)?;
    retry("the node to catch up", || lab.cluster.nodes[stopped].cli(&["verify"])?.success())?;
    let found = read(disk, 4)?;
    ensure!(found == "new\n".repeat(1024), "the block starts with {found:.8}");
    Ok(())
}

pub fn erase(disk: &Disk) -> Result<()> {
    let (lines, zeros) =
        (|kibibytes: usize| "abc\n".repeat(kibibytes * 256), |kibibytes: usize| "\0".repeat(kibibytes << 10));
    fill(disk, "abc", 1024)?;
    tool(&format!("blkdiscard -f --zeroout -o 4K -l 8K {0}; blkdiscard -f -o 512K -l 16G {0}", disk.device))?;
    ensure!(
        read(disk, 1024)? == [lines(4), zeros(8), lines(500), zeros(512)].concat(),
        "the wrong blocks are zeros"
    );
    Ok(())
}

pub fn delete(lab: &mut Lab, disk: Disk) -> Result<()> {
    let delete = ["volume", "delete", "raw", "--yes"];
    let refusal = lab.cluster.cli(&delete)?;
    ensure!(refusal.stderr.contains("is attached"), "{refusal:?}");
    drop(disk);
    wait_until("the controllers to end", || Ok(lab.cluster.volume("raw")?.controllers == 0))?;
    lab.cluster.cli(&delete)?.success().map(drop)
}
