//! An NVMe over Fabrics target, and a small host to test and measure it with.
//!
//! - [`Target`] is every controller of a node. It takes commands in, and gives responses and [`volume::Io`]
//!   out. It knows no socket and no clock.
//! - [`tcp`] and [`rdma`] bring it commands together with their data, and carry its responses back.
//! - [`Server`] joins them on the caller's event loop, and hands some connections to [`Relay`]s on others.
//! - [`host`] is the other end of NVMe/TCP.
//!
//! Each volume is a subsystem with one namespace, and each node is one path to it. What hosts send is
//! parsed by plain functions over bytes: [`tcp::pdu::parse`], [`rdma::parse_request`],
//! [`auth::Message::parse`] and those of [`command`].

pub mod auth;
pub mod command;
mod fields;
pub mod host;
mod pages;
mod poller;
pub mod rdma;
mod relay;
mod server;
mod status;
mod target;
pub mod tcp;

pub use pages::{AnaState, log_page};
pub use relay::{FromRelay, Relay, ToRelay};
pub use server::{Listeners, Server};
pub use status::Status;
pub use target::{Action, Intake, IoTag, MAX_QUEUES, QueueId, Target};

pub const DISCOVERY_NQN: &str = "nqn.2014-08.org.nvmexpress.discovery";

/// The id of each subsystem's one namespace.
pub const NAMESPACE: u32 = 1;
/// The most commands that one queue has in flight.
pub const QUEUE_ENTRIES: usize = 128;
/// One thread has all controllers, so more would only cost memory.
const MAX_IO_QUEUES: u16 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Tcp,
    Rdma,
}

impl Transport {
    /// The most data that comes along with a command. RDMA keeps a buffer of this size for each queue entry.
    const fn capsule_data_bytes(self) -> usize {
        match self {
            Self::Tcp => 64 << 10,
            Self::Rdma => 8 << 10,
        }
    }
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
