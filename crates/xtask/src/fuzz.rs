//! `cargo xtask fuzz`: runs the targets in `fuzz/` under cargo-fuzz.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::{cargo, find_or_install, run_tool};

const CARGO_FUZZ: &str = "cargo-fuzz@0.13.2";
/// The dev profile has assertions and overflow checks, and builds fast. Safe code needs no sanitizer.
const BUILD: [&str; 3] = ["--dev", "--sanitizer=none", "--features=libfuzzer-sys"];
/// The harnesses of one target differ a hundredfold in speed, and the slow ones must not take all the time.
const LIBFUZZER: [&str; 4] =
    ["-max_len=16384", "-timeout=30", "-entropic_scale_per_exec_time=1", "-print_final_stats=1"];
/// The log target syncs files in every run.
const MEMORY_DIR: &str = "/dev/shm";

#[derive(clap::Args)]
pub struct Options {
    /// Without it, all run
    target: Option<String>,
    /// For each target
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(options: Options) -> Result<()> {
    find_or_install("c++", "g++")?;
    if !cargo().args(["fuzz", "--version"]).output()?.status.success() {
        run_tool(cargo().args(["install", "--debug", "--locked", CARGO_FUZZ]))?;
    }
    let listed = String::from_utf8(cargo().args(["fuzz", "list"]).output()?.stdout)?;
    let is_chosen = |name: &&str| options.target.as_ref().is_none_or(|target| target == name);
    let targets: Vec<_> = listed.lines().filter(is_chosen).collect();
    ensure!(!targets.is_empty(), "there is no such target: choose one of\n{listed}");
    run_tool(cargo().args(["fuzz", "build"]).args(BUILD).args(&options.target))?;
    for target in targets {
        let mut fuzz = cargo();
        fuzz.args(["fuzz", "run"]).args(BUILD).args([target, "--"]).args(LIBFUZZER);
        fuzz.envs(Path::new(MEMORY_DIR).is_dir().then_some(("TMPDIR", MEMORY_DIR)));
        run_tool(fuzz.arg(format!("-max_total_time={}", options.seconds)))?;
        println!("{target}: nothing found in {} s", options.seconds);
    }
    Ok(())
}
