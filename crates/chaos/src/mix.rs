//! All faults at random on one cluster, in rounds. Each round has fresh keys, which keeps the checks cheap.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use lossy_fs::Tally;
use workload::{Ledger, Load, Weather};

use crate::clients::{Executor, RealWorld};
use crate::cluster::{Cluster, Shape};
use crate::faults::Faults;
use crate::{Setting, operator};

/// One voter more than a group has, so that voters can change.
const SHAPE: Shape = Shape { voters: 4, observers: 1, groups: 3 };
const FAULTY: Duration = Duration::from_secs(40);
/// The load goes on after the faults, so that a round that was one long outage is checked too.
const CALM: Duration = Duration::from_secs(1);
const SLOWDOWN: u64 = 4;
const KEPT_VALUE_BYTES: usize = 1_000;

pub fn run(setting: &Setting, minutes: f64) -> Result<()> {
    let (mut cluster, mut rng) = (Cluster::found(setting, SHAPE)?, Rng::with_seed(setting.seed));
    let (executor, mut faults) = (Executor::new()?, Faults::new(rng.fork()));
    let (mut left, mut total_replies) = (Duration::try_from_secs_f64(minutes * 60.0)?, 0);
    for round in 1.. {
        cluster.journal.note(&format!("round {round}"))?;
        let world = RealWorld::new(&cluster.admin, SLOWDOWN, rng.fork())?;
        let (load, mut ledger) = executor.run(async {
            (Load::start(&world, Weather::Stormy, KEPT_VALUE_BYTES).await, Ledger::start(&world))
        });
        let faulty = if left < FAULTY * 2 { left } else { FAULTY };
        executor.beside(|| {
            storm(&mut cluster, &mut faults, Instant::now() + faulty, rng.fork())?;
            cluster.settle()?;
            thread::sleep(CALM);
            anyhow::Ok(())
        })?;
        let (replies, ()) = executor.run(futures::future::join(load.finish(), ledger.check()));
        cluster.admin.verify()?;
        cluster.settle()?;
        println!("  round {round}: {replies} replies and {} large values checked", ledger.acknowledged());
        total_replies += replies;
        left -= faulty;
        if left.is_zero() {
            break;
        }
    }
    println!("  {total_replies} replies under {:?}", faults.struck);
    report(&cluster)
}

fn storm(cluster: &mut Cluster, faults: &mut Faults, end: Instant, rng: Rng) -> Result<()> {
    let (admin, journal) = (cluster.admin.clone(), cluster.journal.share()?);
    let operator = thread::spawn(move || operator::change_until(&admin, &journal, end, rng));
    faults.inject_until(cluster, end)?;
    cluster.journal.note("the faults are over")?;
    operator.join().expect("a panic ends the process")
}

/// Shows what the run has reached. Fails if it left storage idle, and so proved little.
fn report(cluster: &Cluster) -> Result<()> {
    let tallies: Vec<_> = cluster.machines.iter().map(|machine| machine.disk.tally()).collect();
    let sum = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>();
    // Each of these ends in one rename, on a thread that does nothing else.
    let [flushes, merges, recycled] = ["store-flush", "store-merge", "log-segments"]
        .map(|thread| tallies.iter().map(|tally| tally.renames_by(thread)).sum::<u64>());
    println!("  {flushes} flushes, {merges} merges, {recycled} log segments recycled");
    println!(
        "  {} snapshots installed, {} moves begun, {} changes of the cluster, {} elections won",
        cluster.count_in_logs("installed a snapshot")?,
        cluster.count_in_logs("moving keys")?,
        cluster.count_in_logs("changing the cluster")?,
        cluster.count_in_logs(" leading ")? - cluster.count_in_logs("no longer leading ")?,
    );
    println!(
        "  {} power losses of a disk undid {} sectors and {} directory changes; {} syncs failed",
        sum(|tally| tally.power_losses),
        sum(|tally| tally.lost_sectors),
        sum(|tally| tally.lost_entries),
        sum(|tally| tally.failed_syncs),
    );
    ensure!(flushes > 0, "no store was flushed: the run was too short");
    Ok(())
}
