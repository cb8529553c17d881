//! A machine's disk, which outlives its processes.

mod cache;
mod damage;
mod log;
mod open_store;
mod ownership;
mod stores;

pub use damage::Damage;
pub(crate) use log::Log;
pub(crate) use ownership::{OWNERSHIP_ROW, Ownership};
pub(crate) use stores::{Rows, Shelf};
