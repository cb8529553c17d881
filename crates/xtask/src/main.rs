//! Chores that need more than cargo. Run them with `cargo xtask`.

mod bench;
mod browser;
mod clients;
mod differential;
mod fixtures;
mod fuzz;
mod import;
mod jobs;
mod lab;
mod planted;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;

/// Selects what `cargo test --workspace` does, so that no dependency is built again with other features.
const DEBUG_BUILD: &[&str] = &["--workspace", "--bin", "ringleader", "--test", "processes"];

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure Ringleader side by side with its peers, and print Markdown tables
    Bench(Box<bench::Options>),
    /// Lint and type-check the console, and test it in headless Chromium against real clusters
    Browser(browser::Options),
    /// Run real nodes under kills, partitions and failing disks. Needs root
    #[command(disable_help_flag = true)]
    Chaos {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Take Redis Cluster clients in Python, Ruby and JavaScript through the loss of leaders
    Clients(clients::Options),
    /// Send the same random commands to Ringleader and Valkey, and compare the replies
    Differential(differential::Options),
    /// Keep a data directory and a backup of the current formats, for later builds to read
    Fixtures(fixtures::Options),
    /// Fuzz the parsers with cargo-fuzz, one target after another
    Fuzz(fuzz::Options),
    /// Import every type from a real Valkey, and compare the two
    Import(import::Options),
    /// Install what browser, clients, differential and import need, as each would at its first run
    Install,
    /// Test RDMA and NVMe-oF against a real Linux kernel, in an emulated machine
    Lab(lab::Options),
    /// Lint and type-check the programs that drive third-party libraries
    LintJobs,
    /// Lint the Lua code of the scripts' sandbox
    Luacheck,
    /// Load clusters with 10,000 connections and under a control group's memory limit. Needs root
    Overload,
    /// Plant known bugs, one at a time, and check that the simulation finds each
    Planted(planted::Options),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Bench(options) => bench::run(*options),
        Task::Browser(options) => browser::run(options),
        Task::Chaos { arguments } => chaos(&arguments),
        Task::Clients(options) => clients::run(options),
        Task::Differential(options) => differential::run(options),
        Task::Fixtures(options) => fixtures::run(options),
        Task::Fuzz(options) => fuzz::run(options),
        Task::Import(options) => import::run(options),
        Task::Install => install_suites(),
        Task::Lab(options) => lab::run(options),
        Task::LintJobs => jobs::Jobs::install()?.lint(),
        Task::Luacheck => luacheck(),
        Task::Overload => overload(),
        Task::Planted(options) => planted::run(options),
    }
}

/// A program of its own, so that nothing else needs FUSE's crates.
fn chaos(arguments: &[String]) -> Result<()> {
    find_or_install("ip", "iproute2")?;
    find_or_install("faketime", "faketime")?;
    build(&[DEBUG_BUILD, &["--features", "ringleader-chaos/mount", "--bin", "ringleader-chaos"]].concat())?;
    run_tool(Command::new(target_dir()?.join("debug/ringleader-chaos")).args(arguments))
}

/// Leaves out the lab's packages and the tools of chaos, so that tests which run later still show that they need none.
fn install_suites() -> Result<()> {
    browser::install(std::env::var_os("CHROMIUM").map(PathBuf::from))?;
    bench::peers::Peer::Valkey.install()?;
    jobs::Jobs::install()?.with_ruby().map(drop)
}

fn luacheck() -> Result<()> {
    let sandbox = Path::new(env!("CARGO_MANIFEST_DIR")).join("../lua");
    let sources = ["src", "../commands/src/scripting", "--read-globals", "redis", "ARGV"];
    run_tool(Command::new(find_or_install("luacheck", "lua-check")?).args(sources).current_dir(sandbox))
}

fn overload() -> Result<()> {
    let test = ["test", "--workspace", "--test", "processes", "overload::", "--", "--ignored", "--nocapture"];
    run_tool(cargo().args(test))
}

/// `package` is Debian's.
fn find_or_install(program: &str, package: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let find = || std::env::split_paths(&path).map(|dir| dir.join(program)).find(|file| file.is_file());
    let advice = || format!("{program} is missing: install it, or run this as root on Debian");
    if find().is_none() {
        install(package).with_context(advice)?;
    }
    find().with_context(advice)
}

fn install(package: &str) -> Result<()> {
    [&["update"][..], &["install", "--no-install-recommends", package]].into_iter().try_for_each(|args| {
        run_tool(Command::new("apt-get").arg("-qqy").args(args).env("DEBIAN_FRONTEND", "noninteractive"))
    })
}

fn build(cargo_options: &[&str]) -> Result<()> {
    run_tool(cargo().arg("build").args(cargo_options))
}

/// Runs in the workspace, without the variables that `cargo run` gives to this program. The build script of `ring`
/// watches those, so with them cargo would build it and all that depends on it again.
fn cargo() -> Command {
    // Through rustup, which pins the toolchain. Otherwise a dependency's own `rust-toolchain` file chooses another.
    let mut cargo = Command::new("cargo");
    for (name, _) in std::env::vars_os() {
        if name
            .to_str()
            .is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    cargo
}

fn build_debug_ringleader() -> Result<()> {
    build(DEBUG_BUILD)
}

fn target_dir() -> Result<PathBuf> {
    let executable = std::env::current_exe()?;
    Ok(executable.ancestors().nth(2).context("xtask is not in a target directory")?.into())
}

/// Runs a tool to its end. Its output goes to stderr, because stdout is for results.
fn run_tool(command: &mut Command) -> Result<()> {
    let status =
        command.stdout(std::io::stderr()).status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} ended with {status}");
    Ok(())
}
