//! A whole node as a state machine: sessions, routing and the control plane.
//!
//! A [`Node`] takes bytes, messages and time in and gives [`Output`]s out. It opens no socket and reads
//! no clock, so the binary and the simulation run the same code. A command takes this way:
//!
//! 1. `sessions` cuts a client's bytes into runs of commands for one group. One run is out at a time.
//! 2. `router` gathers runs into batches, and sends each to the group's leader until it is answered.
//! 3. `leading` evaluates a batch against the leader's draft, and holds the answer until that is safe.
//!
//! `control` decides which nodes, groups and arcs there are, as the leader of the control group.
//! `peers` knows who is alive and who leads, and `timekeeper` what time it is. `admin` serves operators.
//! `audience` carries messages and invalidations to the nodes whose clients listen.

mod admin;
mod api;
mod audience;
mod control;
mod execution;
mod freshness;
mod frontier;
mod job;
mod leading;
mod mail;
mod node;
mod operation;
mod peers;
mod prefetch;
mod rescue;
mod router;
mod sessions;
mod spread;
mod timekeeper;
mod topology;
mod volumes;

pub use api::*;
pub use frontier::Frontier;
pub use job::{Done, Job};
pub use mail::{MAX_MESSAGE_BYTES, PeerMessage, WIRE_FORMAT};
pub use node::Node;
pub use replication::{Fault, NodeId, Recovery, Settings};
pub use rescue::{Rescue, plan_rescue};
