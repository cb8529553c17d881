//! A disk whose reads take 5 ms, as a busy cloud volume's do.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use super::bystanders::Harm;
use super::spill::overfill;
use crate::bench::Bench;
use crate::bench::drivers::Operation;
use crate::bench::load::{Load, Outcome, Shape, Work, random_keys};
use crate::bench::stores::Store;
use crate::bench::table::{Table, count, millis, ratio};

const READ_MS: u64 = 5;
const MEMORY: ByteSize = ByteSize::mib(32);
const WARM_KEYS: u64 = 1_000;
const WARM: Shape = Shape { connections: 8, depth: 1 };

/// Unmounts when dropped.
struct SlowDisk(Child);

impl SlowDisk {
    fn mount(at: &Path) -> Result<Self> {
        crate::build(&["--release", "--package", "ringleader-lossy-fs", "--features", "mount"])?;
        let mut command = Command::new(crate::target_dir()?.join("release/slow-disk"));
        command.arg(at).arg(READ_MS.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut disk = Self(command.spawn()?);
        let output = disk.0.stdout.take().context("it is piped")?;
        ensure!(BufReader::new(output).lines().next().is_some(), "cannot mount a FUSE file system");
        Ok(disk)
    }
}

impl Drop for SlowDisk {
    fn drop(&mut self) {
        // This closes its input.
        let _ = self.0.wait();
    }
}

pub fn slow_disk(bench: &Bench) -> Result<Table> {
    let mount_point = tempfile::tempdir_in(&bench.dir)?;
    let _disk = SlowDisk::mount(mount_point.path())?;
    let mut store = Store::from(bench.ringleader(Some(MEMORY)).parent_dir(mount_point.path()).start()?);
    let keys = overfill(&mut store, MEMORY)?;
    store.settle()?;

    let columns = ["Cold load", "Cold reads/s", "Reads at once", "Warm GETs/s", "Their p99", "Against none"];
    let mut table = Table::new(format!("Reads of {READ_MS} ms"), &[&columns[..], &Harm::COLUMNS].concat());
    let mget = Operation::reads(&format!("MGET{}", " $next".repeat(20_000)));
    let loads = [
        ("None", None),
        ("GET at 32 x 1", Some((Operation::Get, 32, 1, 1))),
        ("GET at 50 x 500", Some((Operation::Get, 50, 500, 1))),
        ("MGET of 20,000", Some((mget, 1, 1, 20_000))),
    ];
    let (addrs, duration, mut quiet_p99) = (store.leaders()?, bench.options.duration_or(10), None);
    for (name, cold) in loads {
        store.fill(Work::new(Operation::Update, WARM), 0..WARM_KEYS)?;
        let run_cold = |(operation, connections, depth, keys_each): (_, _, _, u64)| {
            let (start, work) = (Instant::now(), Work::new(operation, Shape { connections, depth }));
            let cold_keys = random_keys(keys - keys_each).take_while(|_| start.elapsed() < duration);
            let outcome = Load::new(&addrs, work, Duration::MAX).run(cold_keys)?;
            anyhow::Ok(outcome.per_second() * keys_each as f64)
        };
        let (harm, (warm, cold_rate)): (_, (Outcome, _)) = Harm::of(store.ringleader()?, || {
            thread::scope(|scope| {
                let cold = scope.spawn(|| cold.map_or(Ok(0.0), run_cold));
                let warm =
                    Load::new(&addrs, Work::new(Operation::Get, WARM), duration).run(random_keys(WARM_KEYS));
                Ok((warm?, cold.join().expect("it does not panic")?))
            })
        })?;
        let p99 = warm.percentile(99.0);
        let cells = [
            name.into(),
            count(cold_rate),
            count(cold_rate * READ_MS as f64 / 1e3),
            count(warm.per_second()),
            millis(p99),
            ratio(Some(p99.as_secs_f64()), quiet_p99.get_or_insert(p99).as_secs_f64()),
        ];
        table.row(cells.into_iter().chain(harm.cells()));
    }
    Ok(table)
}
