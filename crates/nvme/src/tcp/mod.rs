//! NVMe/TCP: one connection per queue, which carries [`pdu`]s.

mod listener;
mod outbox;
pub mod pdu;
mod session;
mod sockets;

pub(crate) use listener::Listener;
pub use outbox::Outbox;
pub use session::Session;
pub(crate) use sockets::{Connection, Sockets};
