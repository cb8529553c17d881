//! All that crosses a data link.

use bytes::Bytes;
use disaster_recovery::Inventory;
use protocol::{NodeMessage, ProtocolVersion};
use replication::Message;
use serde::{Deserialize, Serialize};
use storage::record_bytes;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerMessage(pub(crate) Payload);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Payload {
    Replica(Message),
    /// A replica's message to another site, compressed.
    Packed(Bytes),
    Node(NodeMessage),
    Inventory(Box<Inventory>),
}

/// Smaller messages gain too little from compression, and larger ones would stall the loop.
const PACKED_BYTES: std::ops::Range<usize> = 128..8 << 20;

impl Payload {
    pub fn packed(message: Message) -> Self {
        if !PACKED_BYTES.contains(&message.payload_bytes()) {
            return Self::Replica(message);
        }
        Self::Packed(lz4_flex::compress_prepend_size(&record_bytes(&message)).into())
    }
}

impl PeerMessage {
    /// The cluster version from which it may be sent.
    pub fn since(&self) -> ProtocolVersion {
        match &self.0 {
            Payload::Node(message) => message.since(),
            Payload::Replica(_) | Payload::Packed(_) | Payload::Inventory(_) => ProtocolVersion::BASE,
        }
    }

    /// The message as it was before any compression. `None` if that is malformed.
    pub fn unpacked(self) -> Option<Self> {
        let Payload::Packed(bytes) = &self.0 else { return Some(self) };
        let (size, compressed) = lz4_flex::block::uncompressed_size(bytes).ok()?;
        if size >= 2 * PACKED_BYTES.end {
            return None;
        }
        postcard::from_bytes(&lz4_flex::decompress(compressed, size).ok()?)
            .ok()
            .map(Payload::Replica)
            .map(Self)
    }
}

#[test]
fn golden_bytes() {
    golden::Golden::default()
        .with_gated("data lane", PeerMessage::since)
        .with::<protocol::Heartbeat>("heartbeat")
        .check("golden/wire.txt");
}
