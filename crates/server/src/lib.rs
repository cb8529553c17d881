//! Runs a node on a real machine: gives its state machine sockets, a disk, a clock and threads.
//!
//! - `serve` starts a node from its `config` and its `data_dir`, within the `limits` of its machine.
//! - `driver` is the event loop that does the node's I/O.
//! - `dev` runs a cluster of `serve` processes.
//! - `recover` works on the directory of a stopped node.
//!
//! It must not know what a command or a message between nodes means, nor of the commands that call the API.

mod config;
mod data_dir;
mod dev;
mod driver;
mod limits;
mod recover;
mod serve;
mod versions;

pub use config::{ServeFlags, parse_arguments};
pub use dev::{BringUp, DevFlags, dev};
pub use limits::conserve_address_space;
pub use recover::{RecoverFlags, recover};
pub use serve::serve;
