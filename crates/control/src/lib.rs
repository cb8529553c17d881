//! The control plane: who is alive, what time it is, and which nodes, groups and arcs there should be.
//!
//! It sees no replica and no row. Its result is a [`protocol::Topology`], which is never changed once it is
//! committed: a change makes the next version.
//!
//! - [`ClusterView`] is what the other parts of a node go by. In it, [`Membership`] holds the topology, [`Peers`]
//!   detects failures and knows who leads each group, and [`Timekeeper`] keeps one wrong clock from doing harm.
//! - [`OwnHeartbeat`] and [`ReadinessCheck`] tell peers and load balancers how this node is.
//! - [`Admin`] works on the requests that operators have made of this node.
//! - On the control group's leader, the `decide_` functions answer those requests, and the [`Controller`] heals
//!   and balances the cluster by itself.

mod addresses;
mod admin;
mod balancing;
mod changes;
mod cluster_view;
mod context;
mod controller;
mod decisions;
mod healing;
mod layout;
mod membership;
mod own_heartbeat;
mod peers;
mod readiness;
mod rebalancing;
mod timekeeper;
mod timer_clock;
mod upgrading;
mod volumes;

pub use self::addresses::AddressBook;
pub use self::admin::{Admin, AdminContext, no_cluster, requester};
pub use self::cluster_view::{ClusterView, LeaderWatch};
pub use self::context::{ControlContext, Timeouts};
pub use self::controller::Controller;
pub use self::decisions::{
    Decision, decide_change, decide_end_of_move, decide_settings, decide_volumes, list_volumes,
};
pub use self::layout::{choose_voters, founding_topology};
pub use self::membership::Membership;
pub use self::own_heartbeat::{HeartbeatChange, OwnHeartbeat};
pub use self::peers::{Leader, Peer, Peers};
pub use self::readiness::ReadinessCheck;
pub use self::timekeeper::{TimeBasis, Timekeeper};
pub use self::timer_clock::TimerClock;
