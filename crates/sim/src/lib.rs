//! Whole clusters of real [`worker::Node`]s on a fake network, disk and clock, from one seed.
//!
//! A [`World`] holds the machines and a queue of timed events. Scripts are `async` functions over a
//! [`Sim`], and time passes only while all of them wait. [`run_seed`] is the script that draws everything
//! at random. A check that fails panics. `docs/internals/simulation.md` lists the faults and the checks.

mod admin;
mod connection;
mod disaster;
mod disk;
mod environment;
mod faults;
mod operator;
mod recovery;
mod scenario;
mod script;
mod shape;
mod volumes;
mod world;

pub use connection::Connection;
pub use disk::Damage;
pub use scenario::{Length, Summary, run_seed};
pub use script::{Sim, print_trace, simulate};
pub use shape::{Shape, Tuning};
pub use workload::{Load, Weather, linearizability};
pub use world::{Crash, MachineId, World, name_of};
