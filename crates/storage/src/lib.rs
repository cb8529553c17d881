//! Ordered rows of one replica, in an LSM tree.
//!
//! Storage knows nothing of RESP, Raft or the ring. It has no journal: what was not flushed before a
//! crash is replayed from the write-ahead log.

mod interface;

pub use interface::*;
