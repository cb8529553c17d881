//! Links between nodes. This crate moves bytes, and knows nothing of what they mean.
//!
//! Each pair of nodes has two connections, called *lanes*:
//!
//! - The *data* lane is an ordered, reliable stream of messages. After its handshake it is handed to
//!   the node's event loop as a [`DataLink`], which runs over TCP or RDMA.
//! - The *heartbeat* lane repeats one small message at a fixed pace. It stays on the [`Mesh`]'s tokio
//!   runtime, so a heartbeat waits neither for bulk data nor for a busy loop.
//!
//! The ports for clients borrow its TLS: see [`Certificate`].
//!
//! `docs/internals/wire-format.md` has the byte layout.

mod answers;
mod blocking;
mod certificate;
mod cipher;
mod complaints;
mod data;
mod dial;
mod handshake;
mod heartbeat;
mod key;
mod links;
mod mesh;
mod meter;
mod probe;
mod rdma;
mod stream;
mod wire;

pub use blocking::BlockingLink;
pub use certificate::{BadCertificate, Certificate, crypto_provider, parse_certificates};
pub use cipher::Cipher;
pub use data::{DataLink, poll_before_sleep};
pub use framing::{ClusterId, ProtocolVersion, VersionRange};
pub use key::{ClusterKey, MIN_KEY_BYTES, ShortKey};
pub use mesh::{Event, Host, MAX_INCOMING_HANDSHAKES, Mesh, PeerId, Settings};
pub use meter::{Counter, Meter, Transport};
pub use probe::{MAX_PROBE_TIME, Measurement};
pub use rdma::{LOCKED_BYTES_PER_LINK, RdmaSettings};
pub use stream::Duplex;
