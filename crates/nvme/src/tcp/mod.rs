//! NVMe/TCP: one connection per queue, which carries [`pdu`]s.

mod outbox;
pub mod pdu;
mod port;
mod session;

pub use outbox::Outbox;
pub(crate) use port::Port;
pub use session::Session;
