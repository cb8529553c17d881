//! The consistent-hash ring that maps keys to groups.
//!
//! A key hashes to one of 65,536 [`Point`]s and belongs to the group whose virtual node is the first
//! at or after that point. This crate knows nothing of nodes, storage or the network.

mod arcs;
mod placement;
mod point;
mod virtual_nodes;

pub use arcs::Arcs;
pub use placement::MAX_GROUPS;
pub use point::{POINTS, POINTS_PER_SLOT, Point, SLOTS, point_of, slot_of};
pub use virtual_nodes::{GroupId, Ring};
