//! The names by which `replication` and the crates that never see a replica speak of the same things.

mod names;
mod positions;
mod versions;
mod voters;

pub use names::{NodeId, ReplicaId};
pub use positions::{LogIndex, Term};
pub use versions::{ProtocolVersion, VersionRange};
pub use voters::{Forced, Goal};
