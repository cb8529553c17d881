//! One node: its process, its disk, its clock and its log.

use std::path::PathBuf;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use lossy_fs::{Disk, Mount, ROOT, Survival};
use testbed::Process;

use crate::Setting;
use crate::admin::SECRETS;
use crate::clocks::Clock;
use crate::network::{self, CLIENT_PORT, PEER_PORT, address};

pub struct Machine {
    pub name: String,
    pub disk: Disk,
    pub clock: Clock,
    /// Whether its next process stands in for the next release, by supporting the protocol version for tests.
    pub has_new_build: bool,
    process: Option<Process>,
    /// How many syncs had failed when the process started. A later failure excuses its exit.
    failed_syncs: u64,
    arguments: Vec<String>,
    /// Chooses the number of workers at each start.
    rng: fastrand::Rng,
    log: PathBuf,
    _mount: Mount,
}

impl Machine {
    pub fn new(setting: &Setting, node: usize, role: &str, voters: usize) -> Result<Self> {
        let (name, disk) = (network::name(node), Disk::new(setting.seed ^ node as u64));
        let mount_point = format!("/run/{name}");
        fs::create_dir(&mount_point)?;
        let _mount = disk.mount(mount_point.as_ref()).context("cannot mount a FUSE file system")?;
        if setting.lying_disks {
            disk.ignore_dsync();
        }
        let join: Vec<_> = (0..voters).map(|voter| format!("{}:{PEER_PORT}", address(voter))).collect();
        let arguments = vec![
            format!("--net=/run/netns/{name}"),
            setting.binary.display().to_string(),
            "serve".into(),
            "--memory=32MiB".into(),
            format!("--name={name}"),
            format!("--role={role}"),
            format!("--dir={mount_point}/data"),
            format!("--listen={}:{CLIENT_PORT}", address(node)),
            format!("--join={}", join.join(",")),
        ];
        let log = setting.logs.join(format!("{name}.log"));
        let clock = Clock::new(format!("/run/{name}.clock").into())?;
        Ok(Self {
            name,
            disk,
            clock,
            has_new_build: false,
            process: None,
            failed_syncs: 0,
            arguments,
            rng: fastrand::Rng::with_seed(setting.seed ^ node as u64),
            log,
            _mount,
        })
    }

    /// Ends every fault of this machine but a wrong clock, and starts the node if it is down.
    pub fn restore(&mut self) -> Result<()> {
        self.disk.work();
        self.disk.inspect(|files| files.leave_room(None));
        if let Some(process) = self.running()? {
            // It may exit just now. The next look finds that.
            let _ = process.resume();
            return Ok(());
        }
        self.start()
    }

    pub fn start(&mut self) -> Result<()> {
        self.failed_syncs = self.disk.tally().failed_syncs;
        let mut nsenter = testbed::command("nsenter");
        nsenter.args(&self.arguments).envs(SECRETS).envs(self.clock.variables());
        nsenter.arg(format!("--workers={}", self.rng.usize(1..=4)));
        nsenter.envs(self.has_new_build.then_some(testbed::NEXT_RELEASE));
        self.process = Some(Process::spawn(&mut nsenter, &self.log)?);
        Ok(())
    }

    /// Returns the node's last words.
    pub fn start_in_vain(&mut self) -> Result<String> {
        self.start()?;
        let status = self.process.take().context("it has just started")?.wait_for_exit()?;
        ensure!(status.code() == Some(1), "{} ended with {status}", self.name);
        self.last_words()
    }

    /// As an operator does, so that it hands its groups over.
    pub fn stop(&mut self) -> Result<()> {
        let status = self.process.take().context("it does not run")?.terminate()?;
        ensure!(status.success(), "{} ended with {status}: {}", self.name, self.last_words()?);
        Ok(())
    }

    /// Fails if the node has ended for no good reason.
    pub fn running(&mut self) -> Result<Option<&mut Process>> {
        if let Some(status) = self.process.as_mut().map(Process::exit_status).transpose()?.flatten() {
            let is_excused = status.code() == Some(1) && self.disk.tally().failed_syncs > self.failed_syncs;
            ensure!(is_excused, "{} ended with {status}: {}", self.name, self.last_words()?);
            self.process = None;
        }
        Ok(self.process.as_mut())
    }

    pub fn pause(&mut self) -> Result<()> {
        // It may exit just now.
        let _ = self.running()?.map(Process::pause);
        Ok(())
    }

    /// What it has not synced stays in the cache, and stays at risk.
    pub fn kill(&mut self) -> Result<()> {
        self.running()?.into_iter().for_each(Process::begin_kill);
        self.disk.switch_off();
        self.process = None;
        self.disk.work();
        Ok(())
    }

    pub fn cut_power(&mut self, survival: Survival) -> Result<()> {
        self.kill()?;
        self.disk.lose_power(survival);
        Ok(())
    }

    pub fn wipe(&mut self) -> Result<()> {
        self.kill()?;
        self.disk.inspect(|files| files.wipe());
        Ok(())
    }

    /// The size of its LSM trees.
    pub fn stored_bytes(&self) -> Result<usize> {
        let bytes = self.disk.inspect(|files| {
            let stores = files.look_up(files.look_up(ROOT, "data".as_ref())?, "stores".as_ref())?;
            files
                .list(stores)
                .map(|(_, file)| files.length(file).map(Option::unwrap_or_default))
                .sum::<Result<_, _>>()
        });
        Ok(bytes.map_err(io::Error::from)?)
    }

    /// All that it has printed, over all its starts.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(&self.log)?).into_owned())
    }

    pub fn last_words(&self) -> Result<String> {
        Ok(self.log()?.lines().last().unwrap_or_default().into())
    }

    /// No fault here excuses damage, and a rebuild from the other nodes would hide it.
    pub fn check_log(&self) -> Result<()> {
        match self.log()?.lines().find(|line| line.contains("damaged") || line.contains("panicked")) {
            Some(line) => bail!("{}: {line}", self.name),
            None => Ok(()),
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.process.iter_mut().for_each(Process::begin_kill);
        self.disk.switch_off();
    }
}
