//! How much disk a data set takes while it is overwritten, and how soon deleting it gives that back.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Shape, Work, random_keys};
use crate::bench::stores::Store;
use crate::bench::table::{Table, count, mebibytes, millis, ratio};
use crate::run_tool;

const VALUE_BYTES: usize = 64 << 10;
const OVERWRITES: u64 = 5;
const SMALL_DISK_BYTES: u64 = 4 << 30;
const GLANCE: Duration = Duration::from_millis(50);
const OVERWRITE_COLUMNS: [&str; 7] = [
    "Live data",
    "MiB/s",
    "Longest wait",
    "Peak of the stores",
    "Against the live data",
    "Peak of the log",
    "Write amplification",
];

/// A name, the write of each value, and what deletes them: for each value if it names a key, or else once.
const DELETIONS: [(&str, &str, &str); 5] = [
    ("DEL", "SET $key $value", "DEL $key"),
    ("Expiry", "SET $key $value", "PEXPIRE $key 1"),
    ("SET to a short value", "SET $key $value", "SET $key short"),
    ("LTRIM", "RPUSH list $value", "LTRIM list 0 0"),
    (
        "DEL of a hash with a long name",
        "HSET a-hash-whose-name-is-far-longer-than-sixty-bytes-as-those-of-job-queues-are $key $value",
        "DEL a-hash-whose-name-is-far-longer-than-sixty-bytes-as-those-of-job-queues-are",
    ),
];
const DELETED_BYTES: u64 = 472 << 20;

fn work(operation: Operation) -> Work {
    Work { value_bytes: VALUE_BYTES, ..Work::new(operation, Shape::CONCURRENT) }
}

/// One node, because every replica has the same files.
fn start(bench: &Bench, dir: &Path) -> Result<Store> {
    Ok(bench.ringleader(bench.options.memory).parent_dir(dir).nodes(1).start()?.into())
}

/// Files come and go meanwhile.
fn bytes_in(dir: &Path) -> u64 {
    let files = fs::read_dir(dir).into_iter().flatten().filter_map(|entry| entry.ok()?.metadata().ok());
    files.map(|file| file.len()).sum()
}

pub fn roomy_disk(bench: &Bench) -> Result<Table> {
    let mut table = Table::new("64 KiB values, overwritten five times at full speed", &OVERWRITE_COLUMNS);
    for live_bytes in [1 << 30, 4 << 30] {
        table.row(overwrite(start(bench, &bench.dir)?, live_bytes)?);
    }
    Ok(table)
}

/// Fails if a write is refused.
pub fn small_disk(bench: &Bench) -> Result<Table> {
    let dir = tempfile::tempdir_in(&bench.dir)?;
    let mut mount = Command::new("mount");
    mount.args(["-t", "tmpfs", "-o", &format!("size={SMALL_DISK_BYTES}"), "tmpfs"]).arg(dir.path());
    run_tool(&mut mount).context("mounting a small disk needs root")?;
    let row = start(bench, dir.path()).and_then(|store| overwrite(store, SMALL_DISK_BYTES * 7 / 10));
    run_tool(Command::new("umount").arg(dir.path()))?;
    let mut table =
        Table::new("70% of a disk of 4 GiB in memory, overwritten five times", &OVERWRITE_COLUMNS);
    table.row(row?);
    Ok(table)
}

fn overwrite(mut store: Store, live_bytes: u64) -> Result<[String; 7]> {
    let keys = live_bytes / VALUE_BYTES as u64;
    store.fill(work(Operation::Insert), 0..keys)?;
    let (dir, is_done) = (store.ringleader()?.nodes[0].dir.clone(), AtomicBool::new(false));
    let written_before = store.each_process(testbed::Process::written_bytes)?[0];
    let (outcome, [stores_bytes, log_bytes]) = thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let mut peaks = [0; 2];
            while !is_done.load(Relaxed) {
                let now = ["stores", "log"].map(|name| bytes_in(&dir.join(name)));
                peaks = [peaks[0].max(now[0]), peaks[1].max(now[1])];
                thread::sleep(GLANCE);
            }
            peaks
        });
        let keys = random_keys(keys).take((OVERWRITES * keys) as usize);
        let outcome = store.run(work(Operation::Update), Duration::MAX, keys);
        is_done.store(true, Relaxed);
        (outcome, watcher.join().expect("the watcher does not panic"))
    });
    let outcome = outcome?;
    let written_bytes = store.each_process(testbed::Process::written_bytes)?[0] - written_before;
    Ok([
        mebibytes(live_bytes),
        count(outcome.per_second() * VALUE_BYTES as f64 / f64::from(1 << 20)),
        millis(outcome.percentile(100.0)),
        mebibytes(stores_bytes),
        ratio(Some(stores_bytes as f64), live_bytes as f64),
        mebibytes(log_bytes),
        // A disk in memory counts no writes.
        ratio((written_bytes > live_bytes).then_some(written_bytes as f64), (OVERWRITES * live_bytes) as f64),
    ])
}

pub fn deletions(bench: &Bench) -> Result<Table> {
    let title = format!("Deleting {}, beside as much that stays", mebibytes(DELETED_BYTES));
    let mut table = Table::new(title, &["Deleted by", "Four fifths back after"]);
    let keys = DELETED_BYTES / VALUE_BYTES as u64;
    for (name, write, deletion) in DELETIONS.into_iter().filter(|(name, ..)| bench.options.chooses(name)) {
        let mut store = start(bench, &bench.dir)?;
        store.fill(work(Operation::Insert), keys..2 * keys)?;
        store.fill(work(Operation::writes(write)), 0..keys)?;
        let dir = store.ringleader()?.nodes[0].dir.clone();
        testbed::wait_until("a flush", || Ok(bytes_in(&dir.join("stores")) >= 2 * DELETED_BYTES * 9 / 10))?;
        store.fill(work(Operation::writes(deletion)), 0..if deletion.contains("$key") { keys } else { 1 })?;
        let deleted_at = Instant::now();
        let is_back = || Ok(bytes_in(&dir.join("stores")) <= DELETED_BYTES + DELETED_BYTES / 5);
        testbed::wait_until(&format!("the space to come back after {name}"), is_back)?;
        table.row([name.into(), format!("{:.1?}", deleted_at.elapsed())]);
    }
    Ok(table)
}
