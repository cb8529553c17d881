//! A whole node as a state machine. It wires the parts together, and says in which order a turn runs them.
//!
//! A [`Node`] takes bytes, messages and time in and gives [`Output`]s out. It opens no socket and reads
//! no clock, so the binary and the simulation run the same code. A command takes this way:
//!
//! 1. `frontend` cuts a client's bytes into runs of commands for one group. One run is out at a time.
//! 2. The router of `group` gathers runs into batches, and sends each to the group's leader until it is answered.
//! 3. That leader evaluates the batch, has `replication` commit its effects, and answers once that is safe.

mod config;
mod heartbeat;
mod job;
mod node;
mod output;
mod peer_message;

pub use self::config::Config;
pub use self::job::{Done, Job};
pub use self::node::Node;
pub use self::output::Output;
pub use self::peer_message::PeerMessage;
pub use replication::{Fault, Recovery, Settings};
