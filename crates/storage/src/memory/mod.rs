//! The rows in memory. Nothing here touches a file.

mod arena;
mod buffer;
mod index;
mod memtable;
mod order;
mod retired;

pub use buffer::SharedBuffer;
pub use memtable::{Lookup, Memtable};
