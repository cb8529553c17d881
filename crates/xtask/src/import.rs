//! `cargo xtask import`: copies every type from a real Valkey, and compares the two.

mod sources;

use std::path::PathBuf;

use anyhow::Result;
use testbed::samples::{self, Contents};
use testbed::{Client, Cluster};

use crate::bench::peers::Peer;
use crate::differential::{build_with_assertions, start_valkey};

#[derive(clap::Args)]
pub struct Options {
    /// Run this ringleader instead of building one
    #[arg(long)]
    binary: Option<PathBuf>,
}

pub fn run(options: Options) -> Result<()> {
    Peer::Valkey.install()?;
    let mut cluster =
        Cluster::builder(options.binary.map_or_else(build_with_assertions, Ok)?).groups(3).start()?;
    let (ports, _valkey) = start_valkey(cluster.dir())?;
    let (mut valkey, url) = (Client::connect(ports.client())?, format!("redis://{}", ports.client()));
    samples::write(&mut valkey)?;
    let contents = Contents::read(&mut valkey)?;
    // The second run replaces what the first has written.
    for _ in 0..2 {
        print!("{}", cluster.cli(&["import", &url, "--yes"])?.success()?);
        contents.check(&mut cluster.nodes[1].client()?)?;
    }

    cluster.nodes[0].client()?.run(&["FLUSHALL"])?;
    valkey.call(&["HSETEX", "session", "EX", "1000", "FIELDS", "1", "token", "secret"])?;
    sources::check_refused(&mut cluster, &[&url], "hash fields that expire")?;
    println!("Every type is the same in Ringleader as in Valkey.");
    sources::check(&mut cluster)?;
    println!("Sources that are partial or stale are refused.");
    Ok(())
}
