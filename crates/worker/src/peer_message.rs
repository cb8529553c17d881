//! All that crosses a data link.

use std::io;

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

/// A link that copied an entry of this size would hold it once more for each peer.
const SHARED_ENTRY_BYTES: usize = 4 << 20;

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

    /// Its bytes, if it has a large entry, which they then share.
    pub fn pieces(&self) -> Option<Vec<Bytes>> {
        let Payload::Replica(message) = &self.0 else { return None };
        let shared = message.entry_data().find(|data| data.len() >= SHARED_ENTRY_BYTES)?;
        let around = postcard::to_io(self, Around { shared, pieces: Vec::new(), copied: Vec::new() }).ok()?;
        Some(around.pieces.into_iter().chain([around.copied.into()]).collect())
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

/// Copies all that is written to it but `shared`.
struct Around<'a> {
    shared: &'a Bytes,
    pieces: Vec<Bytes>,
    copied: Vec<u8>,
}

impl io::Write for Around<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match std::ptr::eq(bytes, &self.shared[..]) {
            true => self.pieces.extend([std::mem::take(&mut self.copied).into(), self.shared.clone()]),
            false => self.copied.extend_from_slice(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn golden_bytes() {
    golden::Golden::default()
        .with_gated("data lane", PeerMessage::since)
        .with::<protocol::Heartbeat>("heartbeat")
        .check("golden/wire.txt");
}
