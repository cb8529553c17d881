//! Raft logs, kept as records in the node's one write-ahead log.

mod record;
mod recovery;
mod replica_log;
mod shared;

#[cfg(test)]
pub(crate) use record::Record;
pub(crate) use record::Vote;
pub use recovery::Recovery;
pub(crate) use replica_log::{READ_BYTES_AT_ONCE, Replayed, ReplicaLog};
pub(crate) use shared::SharedLog;
