//! Handlers of the commands that touch rows.
//!
//! Nothing is undone, so a handler makes every check before its first write.

pub(crate) mod bitmaps;
pub(crate) mod counters;
pub(crate) mod expiry;
pub(crate) mod hyperloglog;
pub(crate) mod keys;
pub(crate) mod keyspace;
pub(crate) mod lcs;
pub(crate) mod load;
pub(crate) mod scan;
pub(crate) mod set;
pub(crate) mod streams;
pub(crate) mod strings;
