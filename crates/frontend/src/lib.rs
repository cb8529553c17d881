//! The clients of a worker: their sessions, the memory that they share, and the delivery of their messages.
//!
//! It never sees a replica. A session hands its commands to the router as [`protocol::Submission`]s, and gets
//! [`protocol::Completion`]s back. Local reads go through [`protocol::LocalReplicas`].
//!
//! | Module | Job |
//! | --- | --- |
//! | `sessions` | [`Sessions`] takes the worker's events, and decides which session runs when. |
//! | `session` | One connection's state machine. Start here to follow a command. |
//! | `server` | What a session can use of its node. |
//! | `budget` | The memory that all clients share. |
//! | `shared` | What the sessions of all workers have in common. |
//! | `listeners`, `delivery` | Who gets a pub/sub message or an invalidation, and handing it over. |
//! | `transfers` | [`Transfers`] does for the I/O of block volumes what sessions do for commands. |
//! | `redirect` | When both try again after a group has turned them away. |

mod budget;
mod config;
mod context;
mod delivery;
mod listeners;
mod redirect;
mod server;
mod session;
mod sessions;
mod shared;
mod slot_map;
mod stats;
mod transfers;

pub use self::config::Config;
pub use self::context::FrontendContext;
pub use self::sessions::{BroadcastRun, Sessions};
pub use self::shared::SharedFrontend;
pub use self::transfers::Transfers;
