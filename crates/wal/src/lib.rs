//! The write-ahead log that all groups of a node share.
//!
//! The log stores opaque batches. It knows nothing of Raft.

mod interface;

pub use interface::*;
