//! The machines of one sandbox, and the network between them.

use std::fs::File;
use std::io::Write;
use std::time::SystemTime;

use anyhow::Result;
use lossy_fs::Survival;

use crate::Setting;
use crate::admin::Admin;
use crate::machine::Machine;
use crate::network::Network;

#[derive(Clone, Copy)]
pub struct Shape {
    /// The first machines. The observers follow.
    pub voters: usize,
    pub observers: usize,
    pub groups: usize,
}

pub struct Cluster {
    pub machines: Vec<Machine>,
    pub network: Network,
    pub admin: Admin,
    pub journal: Journal,
}

/// Says what was done to the cluster, and when.
pub struct Journal(File);

impl Journal {
    /// The time is UTC, as in the nodes' logs.
    pub fn note(&self, what: &str) -> Result<()> {
        let ms = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
        let time = format!(
            "{:02}:{:02}:{:02}.{:03}",
            ms / 3_600_000 % 24,
            ms / 60_000 % 60,
            ms / 1000 % 60,
            ms % 1000
        );
        Ok((&self.0).write_all(format!("{time} {what}\n").as_bytes())?)
    }

    pub fn share(&self) -> Result<Self> {
        Ok(Self(self.0.try_clone()?))
    }
}

impl Cluster {
    pub fn found(setting: &Setting, Shape { voters, observers, groups }: Shape) -> Result<Self> {
        let nodes = voters + observers;
        let machine =
            |node| Machine::new(setting, node, if node < voters { "voter" } else { "observer" }, voters);
        let mut cluster = Self {
            network: Network::new(nodes)?,
            machines: (0..nodes).map(machine).collect::<Result<_>>()?,
            admin: Admin { binary: setting.binary.clone(), nodes },
            journal: Journal(File::create(setting.logs.join("faults.log"))?),
        };
        cluster.heal()?;
        testbed::retry("the first node", || cluster.admin.status(0))?;
        cluster.admin.run(0, &format!("init --groups={groups} --replicas={}", voters.min(3)))?.success()?;
        cluster.settle()?;
        Ok(cluster)
    }

    /// Ends every fault.
    pub fn heal(&mut self) -> Result<()> {
        self.network.heal()?;
        self.machines.iter_mut().try_for_each(Machine::restore)
    }

    /// Ends every fault, and waits until the cluster has recovered.
    pub fn settle(&mut self) -> Result<()> {
        // A node may stop over a failed sync some time after it.
        testbed::retry("the cluster to settle", || match self.heal() {
            Ok(()) => self.admin.check_settled().map(Ok),
            failure => Ok(failure),
        })??;
        self.machines.iter().try_for_each(Machine::check_log)
    }

    /// All disks stop at the same instant.
    pub fn black_out(&mut self, mut survival: impl FnMut() -> Survival) -> Result<()> {
        self.machines.iter().for_each(|machine| machine.disk.hang());
        self.machines.iter_mut().try_for_each(|machine| machine.cut_power(survival()))
    }

    /// How often the nodes have logged `words`.
    pub fn count_in_logs(&self, words: &str) -> Result<u64> {
        self.machines.iter().map(|machine| Ok(machine.log()?.matches(words).count() as u64)).sum()
    }
}
