//! A child process that does not outlive its handle.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// Dropping it is `kill -9`.
pub struct Process(Child);

impl Process {
    /// Starts `command` with both of its outputs appended to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        Self::spawn_to(command, log.try_clone()?, log)
    }

    pub(crate) fn spawn_to(command: &mut Command, stdout: File, stderr: File) -> Result<Self> {
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn();
        Ok(Self(child.with_context(|| format!("cannot start {}", command.get_program().display()))?))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// None while it runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.0.try_wait()?)
    }

    pub fn wait_for_exit(&mut self) -> Result<ExitStatus> {
        crate::retry("a process to exit", || self.exit_status()?.context("it still runs"))
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait_for_exit()
    }

    /// Sends SIGKILL, if it still runs, and does not wait.
    pub fn begin_kill(&mut self) {
        let _ = self.0.kill();
    }

    pub fn pause(&mut self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    pub fn resume(&mut self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once it is reaped, its id may be another process's.
        ensure!(self.exit_status()?.is_none(), "the process has exited");
        Ok(kill_process(Pid::from_child(&self.0), signal)?)
    }

    /// Linux only.
    pub fn resident_bytes(&self) -> Result<u64> {
        self.status_bytes("VmRSS:")
    }

    /// Linux only.
    pub fn peak_resident_bytes(&self) -> Result<u64> {
        self.status_bytes("VmHWM:")
    }

    /// User and system time of all its threads so far. Linux only.
    pub fn cpu_time(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        let (_, after_name) = stat.rsplit_once(')').context("unreadable process statistics")?;
        let utime_and_stime = after_name.split_whitespace().skip(11).take(2);
        let ticks = utime_and_stime.map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
    }

    /// The CPU time of each of its threads so far, by the thread's id. Linux only.
    pub fn thread_times(&self) -> Result<BTreeMap<OsString, Duration>> {
        let mut times = BTreeMap::new();
        for thread in fs::read_dir(format!("/proc/{}/task", self.id()))? {
            let thread = thread?;
            // It may have ended meanwhile.
            let Ok(stat) = fs::read_to_string(thread.path().join("schedstat")) else { continue };
            let (nanoseconds, _) = stat.split_once(' ').context("unreadable thread statistics")?;
            times.insert(thread.file_name(), Duration::from_nanos(nanoseconds.parse()?));
        }
        Ok(times)
    }

    /// What it has written to files so far. Linux only.
    pub fn written_bytes(&self) -> Result<u64> {
        self.io_bytes("write_bytes: ")
    }

    /// What it has read from files so far, also from the kernel's cache. Linux only.
    pub fn read_bytes(&self) -> Result<u64> {
        self.io_bytes("rchar: ")
    }

    fn io_bytes(&self, field: &str) -> Result<u64> {
        let io = fs::read_to_string(format!("/proc/{}/io", self.id()))?;
        Ok(io
            .lines()
            .find_map(|line| line.strip_prefix(field))
            .context("unreadable I/O statistics")?
            .parse()?)
    }

    fn status_bytes(&self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let kibibytes = status.split_whitespace().skip_while(|word| *word != field).nth(1);
        Ok(kibibytes.context("the process has exited")?.parse::<u64>()? * 1024)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.begin_kill();
        let _ = self.0.wait();
    }
}
