//! Ordered rows of one replica, in an LSM tree.
//!
//! Storage knows nothing of RESP, Raft or the ring. It has no journal: what was not flushed before a
//! crash is replayed from the write-ahead log.

mod background;
pub mod ballast;
mod budget;
mod builder;
mod compaction;
mod disk;
mod fetch;
mod fetched_rows;
mod file_name;
mod handle;
mod impatience;
mod interface;
mod keys;
mod layer;
mod map;
mod memory;
mod merge;
mod node;
mod prefetch;
mod reads;
mod records;
mod snapshot;
mod space;
mod space_watch;
mod state;
mod stores;
mod throttle;

pub use disk::free_bytes;
pub use impatience::{Fetches, Impatient, Retry};
pub use interface::*;
pub use layer::{EFFECT_HEADER_BYTES, Layer};
pub use map::scan_map;
pub use records::{key_after, record_bytes};
pub use stores::{LsmStores, Pressure};
