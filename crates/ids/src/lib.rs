//! The names by which `replication` and the crates that never see a replica speak of the same things.

mod names;
mod positions;
mod voters;

pub use names::{NodeId, ReplicaId};
pub use positions::{LogIndex, Term};
pub use voters::{Forced, Goal};
