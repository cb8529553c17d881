//! A machine's disk, which outlives its processes.

mod damage;
mod log;
mod stores;

pub use damage::Damage;
pub(crate) use log::Log;
pub(crate) use stores::Shelf;
