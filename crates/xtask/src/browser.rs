//! `cargo xtask browser`. The tests themselves are in `crates/console/browser`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{find_or_install, run_tool};

#[derive(clap::Args)]
pub struct Options {
    /// The browser [default: chromium from the PATH, installed with apt-get if it is missing]
    #[arg(long, env = "CHROMIUM")]
    chromium: Option<PathBuf>,
    /// Run only the tests whose name matches this regular expression
    #[arg(default_value = ".")]
    filter: String,
}

pub fn run(options: Options) -> Result<()> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize()?;
    let target = workspace.join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
    let chromium = options.chromium.map_or_else(|| find_or_install("chromium", "chromium"), Ok)?;
    let npm = find_or_install("npm", "npm")?;
    let run_npm = |args: &[&str]| {
        let mut command = Command::new(&npm);
        command.args(args).current_dir(workspace.join("crates/console"));
        command.env("CHROMIUM", &chromium).env("TARGET_DIR", &target);
        run_tool(&mut command)
    };
    run_npm(&["ci", "--no-audit", "--no-fund"])?;
    run_npm(&["run", "check"])?;
    crate::build_debug_ringleader()?;
    run_npm(&["test", "--", "--grep", &options.filter])
}
