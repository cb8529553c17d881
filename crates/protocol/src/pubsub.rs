//! What one node sends to another for its subscribers and tracking clients.

use bytes::Bytes;
use commands::{Message, TopicKind};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PubSubItem {
    /// How many of the sender's connections now listen to it.
    Topic(TopicKind, Bytes, usize),
    /// The receiver may not have known the sender's topics until now, so it must answer `AllChanged`.
    Resync,
    Message(Message),
    /// A key, and the public id of the connection that changed it.
    Changed(Bytes, Option<u64>),
    AllChanged,
    /// Invalidations for one connection. `None` stands for all keys.
    Redirected(u64, Option<Vec<Bytes>>),
}

impl PubSubItem {
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Topic(_, name, _) | Self::Changed(name, _) => name.len(),
                Self::Message(message) => message.bytes(),
                Self::Redirected(_, keys) => keys.iter().flatten().map(Bytes::len).sum(),
                Self::Resync | Self::AllChanged => 0,
            }
    }
}

/// A position in a link's stream, for acknowledgements: the sender's revision of its topics, and the bytes sent.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct PubSubMark {
    pub revision: u64,
    pub bytes: usize,
}

impl PubSubMark {
    /// Confirms the topics, but not the delivery of the other items.
    pub fn of_topics(self) -> Self {
        Self { bytes: 0, ..self }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PubSubBatch {
    pub items: Vec<PubSubItem>,
    /// The receiver sends it back.
    pub mark: PubSubMark,
}
