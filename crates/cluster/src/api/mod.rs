//! The types in which a driver and a [`crate::Node`] talk.

mod admin;
mod config;
mod output;
mod readiness;
mod rebalance;
mod traffic;
mod volumes;

pub use admin::*;
pub use config::*;
pub use output::*;
pub use readiness::*;
pub use rebalance::*;
pub use traffic::*;
pub use volumes::*;
