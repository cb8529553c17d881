//! The programs in `crates/xtask/jobs`, which drive third-party libraries: Celery and BullMQ for the benchmark,
//! and Redis Cluster clients for `cargo xtask clients`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use crate::{find_or_install, install, run_tool, target_dir};

#[derive(Clone, Copy, Debug)]
pub enum Program {
    Celery,
    BullMQ,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum ClusterClient {
    RedisPy,
    RedisRb,
    Ioredis5,
    Ioredis6,
}

pub struct Jobs {
    npm: PathBuf,
    virtual_environment: PathBuf,
}

impl Jobs {
    pub fn install() -> Result<Self> {
        let jobs =
            Self { npm: find_or_install("npm", "npm")?, virtual_environment: target_dir()?.join("jobs") };
        run_tool(command(&jobs.npm).args([
            "ci",
            "--no-audit",
            "--no-fund",
            "--prefer-offline",
            "--ignore-scripts",
        ]))?;
        let python = find_or_install("python3", "python3-venv")?;
        run_tool(command(python).args(["-m", "venv"]).arg(&jobs.virtual_environment))?;
        run_tool(jobs.python().args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--requirement",
            "requirements.txt",
        ]))?;
        Ok(jobs)
    }

    /// Debian 12's redis-rb is 4.8, which has the cluster client built in.
    pub fn with_ruby(self) -> Result<Self> {
        if !command(find_or_install("ruby", "ruby")?).args(["-rredis", "-e", ""]).output()?.status.success() {
            install("ruby-redis")?;
        }
        Ok(self)
    }

    pub fn lint(&self) -> Result<()> {
        run_tool(command(find_or_install("rubocop", "rubocop")?).args(["--cache", "false"]))?;
        run_tool(command(&self.npm).args(["run", "check"]))?;
        ["ruff check --no-cache", "ruff format --no-cache --check", "mypy --strict --cache-dir /dev/null ."]
            .into_iter()
            .try_for_each(|tool| run_tool(self.python().arg("-m").args(tool.split(' '))))
    }

    pub fn per_second(&self, program: Program, addr: SocketAddr, duration: Duration) -> Result<f64> {
        let (mut interpreter, file) = match program {
            Program::Celery => (self.python(), "celery_jobs.py"),
            Program::BullMQ => (command("node"), "bullmq_jobs.js"),
        };
        let arguments = [addr.ip().to_string(), addr.port().to_string(), duration.as_secs_f64().to_string()];
        Ok(testbed::run(interpreter.arg(file).args(arguments))?.success()?.trim().parse()?)
    }

    /// It takes its seeds as arguments.
    pub fn cluster_client(&self, client: ClusterClient) -> Command {
        let (mut interpreter, arguments) = match client {
            ClusterClient::RedisPy => (self.python(), "cluster_client.py"),
            ClusterClient::RedisRb => (command("ruby"), "cluster_client.rb"),
            ClusterClient::Ioredis5 => (command("node"), "cluster_client.js 5"),
            ClusterClient::Ioredis6 => (command("node"), "cluster_client.js 6"),
        };
        interpreter.args(arguments.split(' '));
        interpreter
    }

    fn python(&self) -> Command {
        command(self.virtual_environment.join("bin/python"))
    }
}

fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("jobs"));
    command
}
