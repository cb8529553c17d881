//! What one node posts to another for its listeners, and how much of it is under way.

use bytes::Bytes;
use commands::{Message, TopicKind};
use serde::{Deserialize, Serialize};

/// Raft shares the link, so publishers wait once this much is under way.
pub(super) const CONGESTED_BYTES: usize = 2 << 20;
/// Past this a client's first message waits too. Until then it passes those that flood.
pub(super) const CROWDED_BYTES: usize = 16 << 20;
/// What can't wait is dropped past this.
pub(super) const OVERFLOW_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Item {
    /// How many of the sender's connections now listen to it.
    Topic(TopicKind, Bytes, usize),
    /// The receiver may not have known the sender's topics until now, so it must answer `AllChanged`.
    Greeting,
    Message(Message),
    /// A key, and the public id of the connection that changed it.
    Changed(Bytes, Option<u64>),
    AllChanged,
    /// Invalidations for one connection. `None` stands for all keys.
    Redirected(u64, Option<Vec<Bytes>>),
}

impl Item {
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Topic(_, name, _) | Self::Changed(name, _) => name.len(),
                Self::Message(message) => message.bytes(),
                Self::Redirected(_, keys) => keys.iter().flatten().map(Bytes::len).sum(),
                Self::Greeting | Self::AllChanged => 0,
            }
    }
}

/// How far a link's items have come.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub revision: u64,
    bytes: usize,
}

impl Mark {
    /// Confirms the topics, but not the delivery of the other items.
    pub(super) fn of_topics(self) -> Self {
        Self { bytes: 0, ..self }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Bulletin {
    pub items: Vec<Item>,
    /// The receiver sends it back.
    pub mark: Mark,
}

pub(super) struct Link {
    pub is_alive: bool,
    pub noted: Mark,
    unsent: Vec<Item>,
    posted_bytes: usize,
    has_dropped: bool,
}

impl Link {
    pub fn new() -> Self {
        Self {
            is_alive: true,
            noted: Mark::default(),
            unsent: Vec::new(),
            posted_bytes: 0,
            has_dropped: false,
        }
    }

    pub fn post(&mut self, item: Item) {
        self.posted_bytes += item.bytes();
        self.unsent.push(item);
    }

    /// A stalled node makes nobody wait, so what is kept for it follows the memory for buffers.
    pub fn post_or_drop(&mut self, item: Item, buffer_bytes: usize) {
        let limit_bytes = if self.is_alive {
            OVERFLOW_BYTES
        } else {
            buffer_bytes.clamp(2 * CONGESTED_BYTES, OVERFLOW_BYTES)
        };
        if self.backlog_bytes() < limit_bytes {
            self.post(item);
        } else if !std::mem::replace(&mut self.has_dropped, true) {
            tracing::warn!("a node is too far behind with messages for its subscribers; dropping some");
        }
    }

    pub fn note(&mut self, mark: Mark) {
        self.noted = Mark {
            revision: self.noted.revision.max(mark.revision),
            bytes: self.noted.bytes.max(mark.bytes),
        };
        if self.backlog_bytes() < OVERFLOW_BYTES && std::mem::take(&mut self.has_dropped) {
            self.post(Item::AllChanged);
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn take_bulletin(&mut self, revision: u64) -> Bulletin {
        Bulletin {
            items: std::mem::take(&mut self.unsent),
            mark: Mark { revision, bytes: self.posted_bytes },
        }
    }

    pub fn backlog_bytes(&self) -> usize {
        self.posted_bytes.saturating_sub(self.noted.bytes)
    }
}
