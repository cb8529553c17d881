//! A machine's disk, which outlives its processes.

mod log;
mod stores;

pub(crate) use log::Log;
pub(crate) use stores::Shelf;
