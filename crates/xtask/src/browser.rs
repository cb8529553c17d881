//! `cargo xtask browser`. The tests themselves are in `crates/console/browser`.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{find_or_install, run_tool, target_dir};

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
    let chromium = install(options.chromium)?;
    run_tool(npm()?.args(["run", "check"]))?;
    crate::build_debug_ringleader()?;
    let mut test = npm()?;
    test.env("CHROMIUM", chromium).env("TARGET_DIR", target_dir()?);
    run_tool(test.args(["test", "--", "--grep", &options.filter]))
}

/// Returns the browser, which is `chromium` if that is given.
pub fn install(chromium: Option<PathBuf>) -> Result<PathBuf> {
    run_tool(npm()?.args(["ci", "--no-audit", "--no-fund", "--prefer-offline"]))?;
    chromium.map_or_else(|| find_or_install("chromium", "chromium"), Ok)
}

fn npm() -> Result<Command> {
    let mut npm = Command::new(find_or_install("npm", "npm")?);
    npm.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../console"));
    Ok(npm)
}
