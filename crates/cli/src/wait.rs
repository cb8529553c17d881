//! Waits for the cluster, and says for what.

use std::io::{self, IsTerminal, Write};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use protocol::{Accepted, Status, why_no_cluster};

use crate::client::{Client, Error};
use crate::render::escaped;

/// A node that was started just before `init` may not listen yet.
const API_START_TIMEOUT: Duration = Duration::from_secs(5);
/// A node that restarts during a change is waited for this long.
const API_RESTART_TIMEOUT: Duration = Duration::from_secs(30);
const ELECTION_TIMEOUT: Duration = Duration::from_secs(10);
/// A dead leader is forgotten sooner. One that is still known, but gives `status` no answer in time, is far or busy.
const SLOW_LEADER_WAIT: Duration = Duration::from_secs(3);
/// Without a terminal, nothing is printed about a shorter wait.
const QUIET_WAIT: Duration = Duration::from_secs(1);

pub struct Waiter {
    bar: ProgressBar,
    start: Instant,
    timeout: Option<Duration>,
    last_reason: String,
}

impl Waiter {
    pub fn new(timeout: Option<Duration>) -> Self {
        let bar = ProgressBar::new(100).with_finish(ProgressFinish::AndClear);
        Self { bar, start: Instant::now(), timeout, last_reason: String::new() }
    }

    /// Says what is being waited for, and lets a moment pass.
    pub fn pause(&mut self, reason: &str, percent: Option<u8>) -> Result<()> {
        let (reason, waited) = (escaped(reason), self.start.elapsed());
        ensure!(self.timeout.is_none_or(|timeout| waited < timeout), "timed out: {reason}");
        if io::stderr().is_terminal() {
            let template =
                if percent.is_some() { "{bar:30} {pos:>3}% {wide_msg}" } else { "{spinner} {wide_msg}" };
            self.bar.set_style(ProgressStyle::with_template(template)?);
            self.bar.set_message(reason);
            self.bar.set_position(percent.unwrap_or(0).into());
            self.bar.tick();
        } else if waited > QUIET_WAIT && reason != self.last_reason {
            let _ = writeln!(io::stderr(), "{reason}");
            self.last_reason = reason;
        }
        sleep((waited / 10).clamp(Duration::from_millis(10), Duration::from_millis(200)));
        Ok(())
    }

    pub fn until_listening(&mut self, client: &Client) -> Result<()> {
        self.status(client, API_START_TIMEOUT).map(drop)
    }

    /// Repeats a call for as long as the cluster answers that it changed nothing and is not ready.
    pub fn until_accepted<T>(&mut self, call: impl Fn() -> Result<T, Error>) -> Result<T> {
        loop {
            match call() {
                Err(error) if error.is_not_yet() => self.pause(&error.to_string(), None)?,
                outcome => return Ok(outcome?),
            }
        }
    }

    pub fn until_serving(&mut self, client: &Client) -> Result<Status> {
        loop {
            let status = self.status(client, API_RESTART_TIMEOUT)?;
            if status.is_serving() {
                return Ok(status);
            }
            self.pause("waiting for every group to have a leader", None)?;
        }
    }

    /// Waits out an election, but not an outage.
    pub fn until_ready(&mut self, client: &Client) -> Result<Status> {
        loop {
            let status = client.status()?;
            ensure!(status.cluster.is_some(), why_no_cluster(status.waits_for.as_deref()));
            if status.is_serving() || status.is_led() && self.start.elapsed() >= SLOW_LEADER_WAIT {
                return Ok(status);
            }
            ensure!(
                self.start.elapsed() < ELECTION_TIMEOUT,
                "a group has no leader: see `ringleader status`"
            );
            self.pause("waiting for every group to have a leader", None)?;
        }
    }

    pub fn until_finished(&mut self, client: &Client, accepted: &Accepted) -> Result<()> {
        self.until_finished_with(client, accepted, |_| None)
    }

    pub fn until_finished_with(
        &mut self,
        client: &Client,
        accepted: &Accepted,
        percent: impl Fn(&Status) -> Option<u8>,
    ) -> Result<()> {
        loop {
            let status = self.status(client, API_RESTART_TIMEOUT)?;
            if status.has_finished(accepted) {
                return Ok(());
            }
            match status.work.iter().find(|work| work.version == accepted.version) {
                Some(work) => self.pause(&work.description, work.percent.or_else(|| percent(&status)))?,
                None => self.pause("waiting for this node to learn of the change", None)?,
            }
        }
    }

    fn status(&mut self, client: &Client, timeout: Duration) -> Result<Status> {
        let start = Instant::now();
        loop {
            match client.status() {
                Err(Error::NoAnswer { url, .. }) if start.elapsed() < timeout => {
                    self.pause(&format!("waiting for {url} to answer"), None)?;
                }
                outcome => return Ok(outcome?),
            }
        }
    }
}
