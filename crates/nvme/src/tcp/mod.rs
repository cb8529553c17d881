//! NVMe/TCP: one connection per queue, which carries [`pdu`]s.

mod outbox;
pub mod pdu;
mod port;
mod session;

pub(crate) use outbox::Outbox;
pub(crate) use port::Port;
