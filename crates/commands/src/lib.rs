//! Redis commands as plain functions over ordered rows.
//!
//! Commands know nothing of Raft, groups or sockets.

mod view;

pub use view::*;
