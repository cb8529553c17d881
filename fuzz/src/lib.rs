//! What the fuzz targets do with an input, and the seeds that they start from. See `docs/internals/fuzzing.md`.
//!
//! Each public module is one target. A property that does not hold panics.

pub mod backup;
pub mod dump;
mod input;
mod keyspace;
pub mod log;
pub mod nvme;
pub mod peer;
mod recording;
pub mod resp;
pub mod table;
mod target;
pub mod token;

pub use input::join;
pub use target::Target;
