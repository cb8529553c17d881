//! What one node posts to another for its listeners, and how much of it is under way.

use protocol::{PubSubBatch, PubSubItem, PubSubMark};

/// Raft shares the link, so publishers wait once this much is under way.
pub(super) const CONGESTED_BYTES: usize = 2 << 20;
/// Past this a client's first message waits too. Until then it passes those that flood.
pub(super) const CROWDED_BYTES: usize = 16 << 20;
/// What can't wait is dropped past this.
pub(super) const OVERFLOW_BYTES: usize = 64 << 20;

pub(super) struct Link {
    pub is_alive: bool,
    pub noted: PubSubMark,
    unsent: Vec<PubSubItem>,
    posted_bytes: usize,
    has_dropped: bool,
}

impl Link {
    pub fn new() -> Self {
        Self {
            is_alive: true,
            noted: PubSubMark::default(),
            unsent: Vec::new(),
            posted_bytes: 0,
            has_dropped: false,
        }
    }

    pub fn post(&mut self, item: PubSubItem) {
        self.posted_bytes += item.bytes();
        self.unsent.push(item);
    }

    /// A stalled node makes nobody wait, so what is kept for it follows the memory for buffers.
    pub fn post_or_drop(&mut self, item: PubSubItem, buffer_bytes: usize) {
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

    pub fn note(&mut self, mark: PubSubMark) {
        self.noted = PubSubMark {
            revision: self.noted.revision.max(mark.revision),
            bytes: self.noted.bytes.max(mark.bytes),
        };
        if self.backlog_bytes() < OVERFLOW_BYTES && std::mem::take(&mut self.has_dropped) {
            self.post(PubSubItem::AllChanged);
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn take_batch(&mut self, revision: u64) -> PubSubBatch {
        PubSubBatch {
            items: std::mem::take(&mut self.unsent),
            mark: PubSubMark { revision, bytes: self.posted_bytes },
        }
    }

    pub fn backlog_bytes(&self) -> usize {
        self.posted_bytes.saturating_sub(self.noted.bytes)
    }
}
