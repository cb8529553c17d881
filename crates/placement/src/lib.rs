//! Choosing the voters of groups.
//!
//! A group spreads over sites first and hosts second. Only among equal spreads does load count.
//!
//! - [`Layout::choose`] picks one group's voters. Every choice goes through it.
//! - [`Layout::balance`] evens out the load of all groups, with the fewest moves.
//! - [`Layout::exposure`] finds a site or host that can stop a group, and need not.
//!
//! The first two are minimum-cost flows, which `cycles` solves. Equal input gives equal output. This crate
//! knows nothing of Raft, or of why a voter can't be chosen.

mod balance;
mod choose;
mod cycles;
mod exposure;
mod layout;
#[cfg(test)]
mod tests;

pub use balance::Group;
pub use choose::Candidate;
pub use exposure::Exposure;
pub use layout::{Domain, Layout, Load, Loads, Spread};
