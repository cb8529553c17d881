//! One scenario for each way in which a disk fails.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use lossy_fs::{Mishap, Survival, SyncPoint};
use resp::Value;
use testbed::{Client, retry, wait_until};
use workload::{Environment, Ledger};

use crate::Setting;
use crate::clients::{Executor, RealWorld};
use crate::cluster::{Cluster, Shape};
use crate::faults::SYNC_POINTS;
use crate::machine::Machine;

const TRIO: Shape = Shape { voters: 3, observers: 0, groups: 1 };

/// New names for old bytes: the worst for a program that trusts a sync which never happened.
const ONLY_NAMES: Survival = Survival { sectors: 0.0, entries: 1.0 };

/// A client of another node must see only a pause.
pub fn hung_disk(setting: &Setting) -> Result<()> {
    let mut cluster = Cluster::found(setting, TRIO)?;
    // The event loop logs a small batch itself, and leaves a large one to a thread.
    for value in ["small".into(), "large".repeat(100_000)] {
        let leader = retry("a leader", || cluster.admin.leader(0))?;
        let other = (leader + 1) % TRIO.voters;
        let (mut client, start) = (cluster.admin.client(other)?, Instant::now());
        cluster.machines[leader].disk.hang();
        wait_until("another leader", || {
            let outcome = client.set("key", &value);
            assert!(outcome.is_ok(), "while the leader's disk hangs: {outcome:?}");
            Ok(cluster.admin.leader(other)? != leader)
        })?;
        client.set("later", &value)?;
        println!(
            "  writing {} bytes, the group had another leader after {:.1?}",
            value.len(),
            start.elapsed()
        );
        cluster.settle()?;
        ensure!(
            cluster.admin.client(leader)?.get("later")? == Some(value),
            "the former leader misses a write"
        );
    }
    cluster.admin.verify()
}

/// A lone node, because other replicas would hide a loss.
pub fn failed_syncs(setting: &Setting) -> Result<()> {
    let mut cluster = Cluster::found(setting, Shape { voters: 1, ..TRIO })?;
    let (executor, world) =
        (Executor::new()?, RealWorld::new(&cluster.admin, 1, Rng::with_seed(setting.seed))?);
    let mut ledger = executor.run(async { Ledger::start(&world) });
    for point in SYNC_POINTS {
        executor.beside(|| fail_and_recover(&mut cluster, point))?;
    }
    // Without O_DIRECT, a frame whose sync failed stays in the cache.
    cluster.machines[0].disk.refuse_direct();
    cluster.machines[0].kill()?;
    executor
        .beside(|| cluster.settle().and_then(|()| fail_and_recover(&mut cluster, SyncPoint::Of(".log"))))?;
    let has_old_segments = async || (ledger.acknowledged() >= 1_600).then_some(()).ok_or("writes".into());
    executor.run(<dyn Environment>::eventually(&world, has_old_segments));
    executor.run(ledger.check());
    // Soon after the writes stop, the log gives up its old segments.
    fail_and_recover(&mut cluster, SyncPoint::Of("/log/manifest"))?;
    executor.run(ledger.check());
    println!(
        "  {} syncs failed while {} values were stored",
        cluster.machines[0].disk.tally().failed_syncs,
        ledger.acknowledged()
    );
    Ok(())
}

/// The first restart finds the unwritten bytes in the cache, and must not rely on them.
fn fail_and_recover(cluster: &mut Cluster, point: SyncPoint) -> Result<()> {
    cluster.journal.note(&format!("failing {point:?}"))?;
    let machine = &mut cluster.machines[0];
    machine.disk.set_trap(point, Mishap::Failure);
    retry(&format!("the node to stop after a failure of {point:?}"), || match machine.running() {
        Ok(Some(_)) => {
            bail!("it runs, and the sync has {}failed", if machine.disk.has_trap() { "not " } else { "" })
        }
        ended => Ok(ended.map(drop)),
    })??;
    let last_words = machine.last_words()?;
    ensure!(last_words.contains("Input/output error"), "the node did not give the cause: {last_words}");
    cluster.settle()?;
    cluster.black_out(|| ONLY_NAMES)?;
    cluster.settle()
}

pub fn full_disks(setting: &Setting) -> Result<()> {
    let mut cluster = Cluster::found(setting, TRIO)?;
    let (mut filler, leader) = (Filler::new(&cluster, setting)?, cluster.admin.leader(0)?);
    cluster.machines[leader].disk.inspect(|files| files.leave_room(Some(0)));
    wait_until("the full leader to hand over", || {
        for _ in 0..16 {
            let outcome = filler.store();
            assert!(matches!(outcome, Ok(None)), "with one full disk of three: {outcome:?}");
        }
        Ok(cluster.admin.status(0)?.nodes[leader].disk_full && cluster.admin.leader(0)? != leader)
    })?;

    leave_room(&cluster, 0);
    filler.store_until_refused()?;
    filler.check(&cluster)?;
    // Nodes must also start on a full disk, and serve reads.
    cluster.black_out(|| ONLY_NAMES)?;
    cluster.machines.iter_mut().try_for_each(Machine::start)?;
    filler.check(&cluster)?;

    cluster.settle()?;
    cluster.admin.client(0)?.set("room", "again")?;
    filler.check(&cluster)?;
    cluster.admin.verify()
}

/// Users must be able to free room by themselves, in all groups at once.
pub fn freeing_room(setting: &Setting) -> Result<()> {
    let mut cluster = Cluster::found(setting, Shape { groups: 2, ..TRIO })?;
    let mut filler = Filler::new(&cluster, setting)?;
    (0..400).try_for_each(|_| filler.store().map(drop))?;
    // A replica that is far behind could not apply the deletion.
    for node in 0..TRIO.voters {
        retry("a replica to catch up", || cluster.admin.client(node)?.sync())?;
    }
    leave_room(&cluster, 0);
    filler.store_until_refused()?;
    let client = &mut filler.client;
    let keys: Vec<_> = (0..10).map(|index| format!("key{index}")).collect();
    for keys in [&keys[..1], &keys[1..]] {
        let reply = client.call(&[&["DEL".into()], keys].concat())?;
        ensure!(reply == Value::Integer(keys.len() as i64), "DEL got {reply:?}");
    }
    let start = Instant::now();
    client.run(&["FLUSHALL"])?;
    for machine in &cluster.machines {
        wait_until("the tables to shrink", || Ok(machine.stored_bytes()? < 1 << 20))?;
    }
    retry("a write", || client.set("room", "again"))?;
    println!("  FLUSHALL made room on every disk in {:.1?}", start.elapsed());
    cluster.black_out(|| ONLY_NAMES)?;
    cluster.settle()?;
    let count = cluster.admin.client(0)?.call(&["DBSIZE"])?;
    ensure!(count == Value::Integer(1), "DBSIZE got {count:?}");
    cluster.admin.verify()
}

/// Deleting every other key frees no table whole, so the room must come from rewriting them.
pub fn deleting_half(setting: &Setting) -> Result<()> {
    let mut cluster = Cluster::found(setting, Shape { voters: 1, ..TRIO })?;
    let mut filler = Filler::new(&cluster, setting)?;
    for is_filled_by_data in [true, false] {
        let first = filler.stored;
        leave_room(&cluster, if is_filled_by_data { 128 << 20 } else { 1 << 30 });
        // A refusal may pass when the log is trimmed.
        while filler.stored < first + 1_000 {
            wait_until("room", || Ok(filler.store()?.is_none()))?;
        }
        if !is_filled_by_data {
            leave_room(&cluster, 0);
        }
        filler.store_until_refused()?;
        let doomed = (first..filler.stored).step_by(2).map(|index| format!("key{index}"));
        let request: Vec<_> = ["DEL".into()].into_iter().chain(doomed).collect();
        let (full_bytes, start) = (cluster.machines[0].stored_bytes()?, Instant::now());
        wait_until("a deletion", || {
            Ok(filler.client.call(&request)? == Value::Integer(request.len() as i64 - 1))
        })?;
        let wanted_bytes = full_bytes - request.len() * filler.value.len() / 2;
        wait_until("the tables to shrink", || Ok(cluster.machines[0].stored_bytes()? < wanted_bytes))?;
        retry("a write", || filler.client.set("room", "again"))?;
        println!("  deleting half made room in {:.1?}", start.elapsed());
        cluster.black_out(|| ONLY_NAMES)?;
        cluster.settle()?;
        filler.client = cluster.admin.client(0)?;
        for index in first..filler.stored {
            let found = retry("a read", || filler.client.get(&format!("key{index}")))?;
            ensure!(
                found.as_ref() == ((index - first) % 2 == 1).then_some(&filler.value),
                "key{index} is wrong"
            );
        }
    }
    Ok(())
}

/// Even an overwrite needs room there, and another program takes all of it.
pub fn copy_on_write(setting: &Setting) -> Result<()> {
    let mut cluster = Cluster::found(setting, TRIO)?;
    cluster.machines.iter().for_each(|machine| machine.disk.inspect(|files| files.copy_on_write(true)));
    let mut filler = Filler::new(&cluster, setting)?;
    filler.client.run(&["MSET", "before-a-restart", "1", "after-a-restart", "1"])?;
    (0..20).try_for_each(|_| filler.store().map(drop))?;
    let delete = |cluster: &Cluster, key| {
        wait_until("a deletion", || Ok(cluster.admin.client(0)?.call(&["DEL", key])? == Value::Integer(1)))
    };
    leave_room(&cluster, 0);
    filler.store_until_refused()?;
    filler.check(&cluster)?;
    delete(&cluster, "before-a-restart")?;
    cluster.settle()?;

    cluster.black_out(|| ONLY_NAMES)?;
    leave_room(&cluster, 0);
    cluster.machines.iter_mut().try_for_each(Machine::start)?;
    // A majority is enough for the next checks, but one that is late would lose its room below.
    for node in 0..TRIO.voters {
        retry("every node to start", || cluster.admin.status(node))?;
    }
    filler.check(&cluster)?;
    delete(&cluster, "after-a-restart")?;

    // The room of the ballast goes too, so one node can't start and the others can't hold an election.
    let (leader, complaint) = (cluster.admin.leader(0)?, "this node starts as soon as there is room");
    let complaints = cluster.count_in_logs(complaint)?;
    leave_room(&cluster, 0);
    cluster.machines[leader].kill()?;
    cluster.machines[leader].start()?;
    wait_until("a complaint", || Ok(cluster.count_in_logs(complaint)? > complaints))?;
    wait_until("the others to miss it", || Ok(!cluster.admin.status((leader + 1) % 3)?.nodes[leader].up))?;
    // This fails if a node has exited.
    cluster.settle()?;
    cluster.admin.client(0)?.set("room", "again")?;
    filler.check(&cluster)?;
    cluster.admin.verify()
}

fn leave_room(cluster: &Cluster, bytes: usize) {
    cluster.machines.iter().for_each(|machine| machine.disk.inspect(|files| files.leave_room(Some(bytes))));
}

/// Stores one large value under key0, key1, ...
struct Filler {
    client: Client,
    value: String,
    stored: usize,
}

impl Filler {
    fn new(cluster: &Cluster, setting: &Setting) -> Result<Self> {
        let mut rng = Rng::with_seed(setting.seed);
        let value = (0..64 << 10).map(|_| rng.alphanumeric()).collect();
        Ok(Self { client: cluster.admin.client(0)?, value, stored: 0 })
    }

    /// Returns the error reply, if there is one.
    fn store(&mut self) -> Result<Option<String>> {
        if let Value::Error(refusal) =
            self.client.call(&["SET", &format!("key{}", self.stored), &self.value])?
        {
            return Ok(Some(refusal));
        }
        self.stored += 1;
        Ok(None)
    }

    fn store_until_refused(&mut self) -> Result<()> {
        let refusal = (0..2_000).find_map(|_| self.store().transpose()).context("writes go on")??;
        ensure!(
            refusal.starts_with("ERR the disk of node n"),
            "the refusal does not give the cause: {refusal}"
        );
        println!("  after {} values: {refusal}", self.stored);
        Ok(())
    }

    fn check(&self, cluster: &Cluster) -> Result<()> {
        let mut client = retry("a node", || cluster.admin.client(0))?;
        for index in 0..=self.stored {
            let found = retry("a read", || client.get(&format!("key{index}")))?;
            let is_right = found.as_ref() == (index < self.stored).then_some(&self.value);
            ensure!(is_right, "key{index} is wrong, of {} that were acknowledged", self.stored);
        }
        Ok(())
    }
}
