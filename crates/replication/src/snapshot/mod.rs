//! Streaming a replica's rows to one whose entries are gone from the log, or whose rows are damaged.
//!
//! The sender reads chunks from a snapshot of its store, and keeps a few in flight. The receiver builds a store aside,
//! acknowledges each chunk once it is written, and installs the store atomically. Both use background jobs.

mod receiver;
mod sender;

pub(crate) use receiver::{Built, SnapshotReceiver};
pub(crate) use sender::{Transfer, chunk_bytes};

/// A transfer starts over after this long without progress.
pub(crate) const STALL_MS: u64 = 60_000;
