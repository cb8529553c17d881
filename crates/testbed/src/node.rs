//! One `ringleader serve` process and its data, and runs of the other subcommands.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, bail, ensure};

use crate::{Client, Ports, Process, Status, retry};

/// Runs `binary` untouched by the `RINGLEADER_*` variables of whoever runs the tests.
pub fn command(binary: impl AsRef<Path>) -> Command {
    let mut command = Command::new(binary.as_ref());
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"RINGLEADER_") {
            command.env_remove(name);
        }
    }
    command
}

#[derive(Debug)]
pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// The standard output of a run that succeeded.
    pub fn success(self) -> Result<String> {
        ensure!(self.status.success(), "{}: {}{}", self.status, self.stdout, self.stderr);
        Ok(self.stdout)
    }
}

/// Runs `command` to its end, or kills it and fails if it hangs.
pub fn run(command: &mut Command) -> Result<Output> {
    let (stdout, stderr) = (tempfile::NamedTempFile::new()?, tempfile::NamedTempFile::new()?);
    let exit = Process::spawn_to(command, stdout.reopen()?, stderr.reopen()?)?.wait_for_exit();
    let (stdout, stderr) = (read_text(stdout.path()), read_text(stderr.path()));
    let status = exit.with_context(|| format!("{command:?} hangs: {stdout}{stderr}"))?;
    Ok(Output { status, stdout, stderr })
}

fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Changes to the public fields take effect at the next start.
pub struct Node {
    // First, so that it dies before its ports are given up.
    process: Option<Process>,
    is_paused: bool,
    log: PathBuf,
    pub binary: PathBuf,
    pub name: String,
    pub dir: PathBuf,
    pub ports: Ports,
    pub join: String,
    /// More arguments for `serve`.
    pub args: Vec<String>,
    /// For `serve` and for the subcommands that are sent to this node.
    pub env: Vec<(String, String)>,
    /// A PEM file with a self-signed certificate and its key. With it the node speaks only TLS.
    pub certificate: Option<PathBuf>,
}

impl Node {
    /// A node that is not started, with its files under `root`.
    pub fn new(binary: &Path, root: &Path, name: &str) -> Result<Self> {
        let ports = Ports::reserve()?;
        Ok(Self {
            process: None,
            is_paused: false,
            log: root.join(format!("{name}.log")),
            binary: binary.to_owned(),
            name: name.to_owned(),
            dir: root.join(name),
            join: ports.peer().to_string(),
            ports,
            args: Vec::new(),
            env: Vec::new(),
            certificate: None,
        })
    }

    /// Starts the process and waits until its ports are open.
    pub fn start(&mut self) -> Result<()> {
        self.spawn()?;
        self.wait_until_listening()
    }

    /// Starts the process without waiting, as for a start that should be refused.
    pub fn spawn(&mut self) -> Result<()> {
        ensure!(!self.is_running(), "{} already runs", self.name);
        let mut serve = self.command();
        serve.arg("serve").arg("--dir").arg(&self.dir).args(["--name", &self.name, "--join", &self.join]);
        serve.args(["--listen", &self.ports.client().to_string()]).args(&self.args);
        if let Some(file) = &self.certificate {
            serve.arg("--tls-cert").arg(file).arg("--tls-key").arg(file);
        }
        self.process = Some(Process::spawn(&mut serve, &self.log)?);
        self.is_paused = false;
        Ok(())
    }

    pub fn wait_until_listening(&mut self) -> Result<()> {
        let addrs = [self.ports.client(), self.ports.http()];
        let process = self.process()?;
        let exit = retry("a node to listen", || match process.exit_status()? {
            None => addrs.iter().try_for_each(|&addr| Client::connect(addr).map(drop)).map(|()| None),
            exit => Ok(exit),
        })?;
        match exit {
            Some(status) => bail!("{} ended with {status}:\n{}", self.name, self.log()),
            None => Ok(()),
        }
    }

    /// `kill -9`, and waits until the process is gone.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn stop(&mut self) -> Result<ExitStatus> {
        self.process()?.terminate()
    }

    /// Kills the process if it runs, and starts it again.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        self.start()
    }

    /// SIGSTOP.
    pub fn pause(&mut self) -> Result<()> {
        self.is_paused = true;
        self.process()?.pause()
    }

    pub fn resume(&mut self) -> Result<()> {
        self.is_paused = false;
        self.process()?.resume()
    }

    /// Kills the process and deletes its data.
    pub fn wipe(&mut self) -> Result<()> {
        self.kill();
        Ok(fs::remove_dir_all(&self.dir)?)
    }

    pub fn process(&mut self) -> Result<&mut Process> {
        self.process.as_mut().with_context(|| format!("{} is not started", self.name))
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.process().and_then(Process::exit_status), Ok(None))
    }

    /// Whether it was started, and neither paused nor killed since.
    pub(crate) fn should_answer(&mut self) -> bool {
        !self.is_paused && self.is_running()
    }

    /// All that it has printed, over all its starts.
    pub fn log(&self) -> String {
        read_text(&self.log)
    }

    pub fn client(&self) -> Result<Client> {
        Client::connect(self.ports.client())
    }

    /// Runs a subcommand, such as `["verify"]`, against this node.
    pub fn cli(&self, args: &[&str]) -> Result<Output> {
        run(&mut self.cli_command(args))
    }

    /// Starts a subcommand against this node, with its output appended to `log`.
    pub fn spawn_cli(&self, args: &[&str], log: &Path) -> Result<Process> {
        Process::spawn(&mut self.cli_command(args), log)
    }

    fn cli_command(&self, args: &[&str]) -> Command {
        let mut command = self.command();
        let scheme = if self.certificate.is_some() { "https" } else { "http" };
        command.args(args).args(["--api", &format!("{scheme}://{}", self.ports.http())]);
        command.envs(self.certificate.iter().map(|file| ("RINGLEADER_CA", file)));
        command
    }

    pub fn status(&self) -> Result<Status> {
        let json = self.cli(&["status", "--json"])?.success()?;
        serde_json::from_str(&json).with_context(|| format!("unexpected status: {json}"))
    }

    fn command(&self) -> Command {
        let mut command = command(&self.binary);
        command.envs(self.env.iter().cloned());
        command
    }
}
