//! `cargo xtask fixtures`: adds the upgrade fixtures of the current formats.

use std::path::PathBuf;

use anyhow::Result;
use testbed::fixture;

use crate::differential::build_with_assertions;

#[derive(clap::Args)]
pub struct Options {
    /// Run this ringleader instead of building one
    #[arg(long)]
    binary: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    let set = fixture::create(&options.binary.map_or_else(build_with_assertions, Ok)?, &fixture::root())?;
    println!("Wrote {}. Commit it.", set.canonicalize()?.display());
    Ok(())
}
