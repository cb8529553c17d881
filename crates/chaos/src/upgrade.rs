//! A rolling upgrade to a build with the protocol version for tests, and a roll back before the cluster version rises.
//!
//! The clients are those of gentle weather, to whom any error is a failure.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use workload::{Load, Weather};

use crate::Setting;
use crate::clients::{Executor, RealWorld};
use crate::cluster::{Cluster, Shape};

const SHAPE: Shape = Shape { voters: 3, observers: 1, groups: 3 };
const SLOWDOWN: u64 = 4;
const KEPT_VALUE_BYTES: usize = 1_000;
const TEST_VERSION: u16 = 1000;
/// What a node logs when it gets the message that the version adds.
const GREETING: &str = "greets in the protocol version for tests";

pub fn run(setting: &Setting) -> Result<()> {
    let (mut cluster, mut rng) = (Cluster::found(setting, SHAPE)?, Rng::with_seed(setting.seed));
    let (executor, world) = (Executor::new()?, RealWorld::new(&cluster.admin, SLOWDOWN, rng.fork())?);
    let load = executor.run(Load::start(&world, Weather::Gentle, KEPT_VALUE_BYTES));
    executor.beside(|| operate(&mut cluster, &mut rng))?;
    let replies = executor.run(load.finish());
    cluster.admin.verify()?;
    ensure!(cluster.count_in_logs("which this build lacks")? == 0, "an old build got the new message");
    println!("  {replies} replies checked, and no error");
    cluster.settle()
}

fn operate(cluster: &mut Cluster, rng: &mut Rng) -> Result<()> {
    let first_version = cluster.admin.status(0)?.cluster_version.context("no cluster version")?;
    for has_new_build in [true, false, true] {
        roll_out(cluster, has_new_build, rng)?;
        let status = cluster.admin.status(0)?;
        let available = has_new_build.then_some(TEST_VERSION);
        ensure!(status.cluster_version == Some(first_version) && status.available_version == available);
    }
    let mut client = cluster.admin.client(0)?;
    // The load leaves this database alone.
    client.run(&["SELECT", "15"])?;
    client.run(&["SET", "before", "1"])?;
    ensure!(client.run(&["RL.ROWVERSION", "before"]).is_err(), "the new command came too early");
    ensure!(cluster.count_in_logs(GREETING)? == 0, "the new message came too early");

    cluster.journal.note("upgrade")?;
    cluster.admin.run(rng.usize(..cluster.machines.len()), "upgrade --yes")?.success()?;
    client.run(&["SET", "after", "1"])?;
    for (key, expected) in [("before", first_version), ("after", TEST_VERSION)] {
        let version = client.call(&["RL.ROWVERSION", key])?;
        ensure!(version.as_integer() == Some(expected.into()), "the row of {key} is of {version:?}");
    }
    testbed::retry("the new message", || {
        (cluster.count_in_logs(GREETING)? > 0).then_some(()).context("none")
    })?;

    let machine = rng.choice(&mut cluster.machines).context("no machine")?;
    machine.stop()?;
    machine.has_new_build = false;
    let refusal = machine.start_in_vain()?;
    ensure!(refusal.contains("start the node with the newer build"), "{refusal}");
    machine.has_new_build = true;
    cluster.settle()?;
    roll_out(cluster, true, rng)
}

/// One node at a time, as the manual says.
fn roll_out(cluster: &mut Cluster, has_new_build: bool, rng: &mut Rng) -> Result<()> {
    let mut nodes: Vec<_> = (0..cluster.machines.len()).collect();
    rng.shuffle(&mut nodes);
    for node in nodes {
        cluster
            .journal
            .note(&format!("n{node} gets the {} build", if has_new_build { "new" } else { "old" }))?;
        cluster.machines[node].stop()?;
        cluster.machines[node].has_new_build = has_new_build;
        cluster.settle()?;
        cluster.admin.verify()?;
    }
    Ok(())
}
