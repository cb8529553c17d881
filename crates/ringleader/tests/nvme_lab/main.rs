//! Volumes under the stock Linux host, over TCP and over RDMA: `cargo xtask lab nvme`.
//!
//! Starting a cluster is slow under emulation, so each test has several steps.

mod database;
mod device;
mod host;

use std::time::Instant;

use anyhow::{Context, Result};
use testbed::Cluster;

use host::tool;

const FIRST_PORT: usize = 4420;

fn fabric_address() -> String {
    std::env::var("FABRIC_ADDR").expect("this runs in the lab")
}

struct Lab {
    cluster: Cluster,
    transport: &'static str,
}

impl Lab {
    fn start(transport: &'static str) -> Result<Self> {
        host::prepare()?;
        let address = fabric_address();
        let mut cluster = Cluster::builder(env!("CARGO_BIN_EXE_ringleader"))
            .groups(2)
            .env("RINGLEADER_PASSWORD", "a password")
            .env("RINGLEADER_CLUSTER_KEY", "a key that the nodes share")
            .args(&["--election-timeout", "2s", "--memory", "64MiB"])
            .env("RINGLEADER_TRANSPORT", transport)
            .env("RINGLEADER_RDMA_ADDRESS", &address)
            .build()?;
        for (node, port) in cluster.nodes.iter_mut().zip(FIRST_PORT..) {
            node.args.push(format!("--nvme-listen={address}:{port}"));
        }
        cluster.start_all()?;
        cluster.init()?;
        Ok(Self { cluster, transport })
    }

    /// The arguments of `nvme` that name the first node.
    fn first_path(&self) -> String {
        format!("-t {} -a {} -s {FIRST_PORT}", self.transport, fabric_address())
    }

    fn step<T>(&mut self, name: &str, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let value = run(self).with_context(|| {
            format!(
                "{name} failed\n{}--- kernel\n{}",
                self.cluster.log_tails(),
                tool("dmesg | tail -n 30").unwrap_or_default()
            )
        })?;
        println!("{}: {name} ({:.0?})", self.transport, start.elapsed());
        Ok(value)
    }
}

fn use_a_raw_device(transport: &'static str) -> Result<()> {
    let lab = &mut Lab::start(transport)?;
    let disk = lab.step("discovery and connecting", device::discover_and_connect)?;
    lab.step("fio while each node is killed", |lab| device::verify_through_kills(lab, &disk))?;
    lab.step("a write stuck in a stopped node", |lab| device::overtake_a_stuck_write(lab, &disk))?;
    lab.step("zeroing and discarding", |_| device::erase(&disk))?;
    lab.step("deletion", |lab| device::delete(lab, disk))
}

fn run_a_database(transport: &'static str) -> Result<()> {
    let lab = &mut Lab::start(transport)?;
    let ours =
        lab.step("SQLite on ext4 through a failover, a resize and a new group", database::outlive_faults)?;
    let kernel =
        lab.step("SQLite on the kernel's target", |lab| database::rate_on_kernel_target(lab.transport))?;
    println!(
        "{transport}, emulated: SQLite transactions a second: {ours:.1} on a volume, {kernel:.1} on the kernel's target"
    );
    Ok(())
}

#[test]
#[ignore = "needs the lab"]
fn a_raw_device_outlives_faults_over_tcp() -> Result<()> {
    use_a_raw_device("tcp")
}

#[test]
#[ignore = "needs the lab"]
fn a_raw_device_outlives_faults_over_rdma() -> Result<()> {
    use_a_raw_device("rdma")
}

#[test]
#[ignore = "needs the lab"]
fn a_database_outlives_faults_over_tcp() -> Result<()> {
    run_a_database("tcp")
}

#[test]
#[ignore = "needs the lab"]
fn a_database_outlives_faults_over_rdma() -> Result<()> {
    run_a_database("rdma")
}
