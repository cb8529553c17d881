//! The commands that operate a cluster through any node's HTTP port, such as `status`, `group add` and `backup`.
//!
//! It is a client like any other, and must not know how a node works.

mod changes;
mod client;
mod command;
mod fabric;
mod help;
mod options;
mod rebalance;
mod render;
mod transfer;
mod upgrade;
mod volumes;
mod wait;

pub use changes::bring_up;
pub use command::{Command, run};
pub use help::{print_completions, with_examples};
