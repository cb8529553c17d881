//! Handlers of the commands that touch rows.
//!
//! Nothing is undone, so a handler makes every check before its first write.

pub(crate) mod algebra;
pub(crate) mod bitmaps;
pub(crate) mod collections;
pub(crate) mod counters;
pub(crate) mod dump;
pub(crate) mod expiry;
pub(crate) mod geo;
pub(crate) mod hashes;
pub(crate) mod hyperloglog;
pub(crate) mod keys;
pub(crate) mod keyspace;
pub(crate) mod lcs;
pub(crate) mod lists;
pub(crate) mod load;
pub(crate) mod object;
pub(crate) mod pops;
pub(crate) mod scan;
pub(crate) mod set;
pub(crate) mod sets;
pub(crate) mod sort;
pub(crate) mod sorted_ranges;
pub(crate) mod sorted_sets;
pub(crate) mod streams;
pub(crate) mod strings;
pub(crate) mod swap;
