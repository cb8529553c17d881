//! The types in which the parts of a node, other nodes and operators talk, and those that are stored.
//!
//! It holds data and what can be read off that data. Decisions are made in the crates above it.

mod admin;
mod batch;
mod client;
mod client_requests;
mod clock;
mod frontier;
mod heartbeat;
mod local_read;
mod message;
mod moves;
mod node;
pub mod op;
mod operation;
mod outbox;
mod pubsub;
mod readiness;
mod rebalance;
mod receipt;
mod response;
mod routing;
mod stored;
mod topology;
mod traffic;
mod transaction;
mod volume_registry;
mod volumes;
mod workers;
mod write_set;

pub use ids::*;

pub use self::admin::*;
pub use self::batch::*;
pub use self::client::*;
pub use self::client_requests::*;
pub use self::clock::*;
pub use self::frontier::*;
pub use self::heartbeat::*;
pub use self::local_read::*;
pub use self::message::*;
pub use self::moves::*;
pub use self::node::*;
pub use self::op::{Part, Step};
pub use self::operation::*;
pub use self::outbox::*;
pub use self::pubsub::*;
pub use self::readiness::*;
pub use self::rebalance::*;
pub use self::receipt::*;
pub use self::response::*;
pub use self::routing::*;
pub use self::stored::*;
pub use self::topology::*;
pub use self::traffic::*;
pub use self::transaction::*;
pub use self::volume_registry::*;
pub use self::volumes::*;
pub use self::workers::{MAIN_WORKER, MAX_WORKERS, WorkerId, WorkerLoad, worker_of_client};
pub use self::write_set::*;
