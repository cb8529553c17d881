//! `cargo xtask browser`. The tests themselves are in `crates/console/browser`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::run_tool;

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
    let chromium = options.chromium.map_or_else(|| find_or_install("chromium"), Ok)?;
    let npm = find_or_install("npm")?;
    let run_npm = |args: &[&str]| {
        let mut command = Command::new(&npm);
        command.args(args).current_dir(workspace.join("crates/console"));
        command.env("CHROMIUM", &chromium).env("TARGET_DIR", &target);
        run_tool(&mut command)
    };
    run_npm(&["ci", "--no-audit", "--no-fund"])?;
    run_npm(&["run", "check"])?;
    crate::build_ringleader(&[])?;
    run_npm(&["test", "--", "--grep", &options.filter])
}

/// `program` is also the name of its Debian package.
fn find_or_install(program: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let find = || std::env::split_paths(&path).map(|dir| dir.join(program)).find(|file| file.is_file());
    let advice = || format!("{program} is missing: install it, or run this as root on Debian");
    if find().is_none() {
        for args in [&["update"][..], &["install", "--no-install-recommends", program]] {
            let mut apt = Command::new("apt-get");
            run_tool(apt.arg("-qqy").args(args).env("DEBIAN_FRONTEND", "noninteractive"))
                .with_context(advice)?;
        }
    }
    find().with_context(advice)
}
