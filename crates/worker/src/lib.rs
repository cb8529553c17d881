//! A whole node as a state machine. It wires the parts together, and says in which order a turn runs them.
//!
//! A node has one or more [`Worker`]s, each for one event loop. A worker has some of the connections and some of
//! the groups, and reaches the others by [`Post`]s. The main worker is inside the [`Node`], which adds the links
//! and the control plane, and tells the others of the cluster in a *directory*.
//!
//! Each takes bytes, messages and time in and gives [`Output`]s out. It opens no socket and reads
//! no clock, so the binary and the simulation run the same code. A command takes this way:
//!
//! 1. `frontend` cuts a client's bytes into runs of commands for one group. One run is out at a time.
//! 2. The router of `group` gathers runs into batches, and sends each to the group's leader until it is answered.
//! 3. That leader evaluates the batch, has `replication` commit its effects, and answers once that is safe.

mod assignment;
mod config;
mod heartbeat;
mod job;
mod node;
mod output;
mod peer_message;
mod post;
mod worker;

pub use self::config::Config;
pub use self::job::{Done, Job};
pub use self::node::Node;
pub use self::output::Output;
pub use self::peer_message::PeerMessage;
pub use self::post::Post;
pub use self::worker::{Worker, WorkerSeed};
pub use replication::{Fault, Recovery, Settings};
