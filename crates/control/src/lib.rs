//! The control plane: who is alive, what time it is, and which nodes, groups and arcs there should be.
//!
//! It sees no replica and no row. Its result is a [`protocol::Topology`], which is never changed once it is
//! committed: a change makes the next version.
//!
//! - [`Peers`] detects failures from heartbeats, and knows who leads each group.
//! - [`Timekeeper`] compares clocks, so that one wrong clock does no harm.
//! - [`Admin`] works on the requests that operators have made of this node.
//! - On the control group's leader, the `decide_` functions answer those requests, and the [`Controller`] heals
//!   and balances the cluster by itself.

mod admin;
mod balancing;
mod changes;
mod context;
mod controller;
mod decisions;
mod healing;
mod layout;
mod peers;
mod rebalancing;
mod timekeeper;
mod volumes;

pub use self::admin::{Admin, AdminContext, no_cluster, requester};
pub use self::context::{ControlContext, Timeouts};
pub use self::controller::Controller;
pub use self::decisions::{Decision, decide_amendment, decide_change, decide_end_of_move, decide_volumes};
pub use self::layout::choose_voters;
pub use self::peers::{Leader, Peer, Peers};
pub use self::timekeeper::Timekeeper;
