//! Runs local clusters of real processes for tests and benchmarks.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! let mut cluster = ringleader_testbed::Cluster::builder("target/debug/ringleader").start()?;
//! let leader = cluster.leader()?;
//! let mut client = cluster.nodes[(leader + 1) % 3].client()?;
//! client.set("greeting", "hi")?;
//! cluster.nodes[leader].kill();
//! assert_eq!(client.get("greeting")?.as_deref(), Some("hi"));
//! # Ok(())
//! # }
//! ```

mod client;
mod cluster;
pub mod fixture;
mod node;
mod ports;
mod process;
pub mod samples;
mod status;
mod volume;

use std::time::{Duration, Instant};

use anyhow::Result;

pub use self::volume::{Volume, VolumePath};
pub use client::Client;
pub use cluster::{Builder, Cluster};
pub use node::{Node, Output, command, run};
pub use ports::Ports;
pub use process::Process;
pub use resp::Value;
pub use status::{GroupStatus, NodeStatus, Status, VirtualNode};
pub use wan::{Site, Wan};

/// How long anything is waited for. Generous, because only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Calls `attempt` until it succeeds. After [`PATIENCE`], fails with its last error.
pub fn retry<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if start.elapsed() > PATIENCE => {
                return Err(error.context(format!("gave up waiting for {what}")));
            }
            Err(_) => {
                let pause = start.elapsed() / 20;
                std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(100)));
            }
        }
    }
}

/// Waits until `condition` is true. An error counts as false.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    retry(what, || if condition()? { Ok(()) } else { Err(anyhow::anyhow!("the condition is false")) })
}

/// With this variable, a debug build also supports the protocol version for tests.
pub const NEXT_RELEASE: (&str, &str) = ("RINGLEADER_TEST_VERSION", "1");
