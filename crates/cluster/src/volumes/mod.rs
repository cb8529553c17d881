//! Block volumes. `docs/manual/volumes.md` says how they work.
//!
//! The [`Registry`] is their part of the topology. [`Transfers`] cuts the I/O of this node's target into tasks
//! of one point each, which the router takes to leaders like any other operation.

mod registry;
mod transfers;

pub(crate) use self::registry::{Errand, Registry, apply, list, number_paths, work};
pub(crate) use self::transfers::Transfers;
