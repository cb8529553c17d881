//! Messages between nodes, and the way out of a node.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use commands::rows::KeyId;
use replication::{Checksum, Message, NodeId, record_bytes};
use ring::GroupId;
use serde::{Deserialize, Serialize};

use crate::audience::{Bulletin, Mark};
use crate::leading::Note;
use crate::operation::{Batch, BatchAnswer, Caller, Wait};
use crate::peers::Pulse;
use crate::rescue::Inventory;
use crate::timekeeper::ClockMessage;
use crate::topology::Topology;
use crate::{ClientId, Output};

/// Rises with any change to the encoding of [`PeerMessage`] or of a pulse.
pub const WIRE_FORMAT: u32 = 2;
pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerMessage(pub(crate) Letter);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Letter {
    Replica(Message),
    /// A replica's message to another site, compressed.
    Packed(Bytes),
    Batch(Batch),
    Answer(BatchAnswer),
    Note(Note),
    Unwatch(GroupId, Caller, Vec<KeyId>),
    /// A changed pulse also goes by the data link, which wakes the receiver at once.
    Pulse(Box<Pulse>),
    Topology(Arc<Topology>),
    /// Peer addresses that the sender knows.
    Addresses(Vec<String>),
    /// Asks the receiver to found this cluster and no other.
    Pledge(Arc<Topology>),
    /// What the sender has durably pledged itself to, or `None` if it is in a cluster already.
    Pledged(Option<Arc<Topology>>),
    Checksum(Checksum),
    Unpin(GroupId, Caller),
    /// The client waits no longer.
    Unwait(GroupId, Vec<Wait>),
    /// A key that this client waits for has changed.
    Wake(ClientId),
    Bulletin(Bulletin),
    Noted(Mark),
    /// A request that every node runs, with the asking client and its number for the request.
    Canvass(ClientId, u64, Bytes),
    Canvassed(ClientId, u64, Bytes),
    Inventory(Box<Inventory>),
    Clock(ClockMessage),
}

/// Smaller messages gain too little from compression, and larger ones would stall the loop.
const PACKED_BYTES: std::ops::Range<usize> = 128..8 << 20;

impl Letter {
    pub fn packed(message: Message) -> Self {
        if !PACKED_BYTES.contains(&message.payload_bytes()) {
            return Self::Replica(message);
        }
        Self::Packed(lz4_flex::compress_prepend_size(&record_bytes(&message)).into())
    }
}

impl PeerMessage {
    /// The message as it was before any compression. `None` if that is malformed.
    pub fn unpacked(self) -> Option<Self> {
        let Letter::Packed(bytes) = &self.0 else { return Some(self) };
        let (size, compressed) = lz4_flex::block::uncompressed_size(bytes).ok()?;
        if size >= 2 * PACKED_BYTES.end {
            return None;
        }
        postcard::from_bytes(&lz4_flex::decompress(compressed, size).ok()?)
            .ok()
            .map(Letter::Replica)
            .map(Self)
    }
}

pub(crate) struct Mail {
    pub me: NodeId,
    pub outputs: Vec<Output>,
    /// Letters from this node to itself.
    pub local: VecDeque<Letter>,
}

impl Mail {
    pub fn send(&mut self, to: NodeId, letter: Letter) {
        if to == self.me {
            self.local.push_back(letter);
        } else {
            self.outputs.push(Output::Send { to, message: PeerMessage(letter), urgent: true });
        }
    }
}
