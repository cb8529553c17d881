//! The bytes on a link between nodes, without sockets or TLS.
//!
//! A [`Preamble`] comes first. Then [`Framing`] carries a [`Hello`], and after that [`Heartbeat`]s or the node's
//! own messages. `docs/internals/wire-format.md` has the layout.

mod frame;
mod messages;
mod preamble;

pub use frame::{Framing, discard, invalid};
pub use ids::{ProtocolVersion, VersionRange};
pub use messages::{ClusterId, Heartbeat, Hello, Lane, Offer};
pub use preamble::{PREAMBLE_BYTES, Preamble};
