//! What one node sends to another for that node's subscribers, with flow control.

use protocol::{PubSubBatch, PubSubItem, PubSubMark};

/// Raft shares the link, so publishers wait once this much is under way.
pub(super) const CONGESTED_BYTES: usize = 2 << 20;
/// Past this even a client's first message waits. Below it, only clients that keep publishing do.
pub(super) const CROWDED_BYTES: usize = 16 << 20;
/// Past this, items that have no publisher to hold back, such as invalidations, are dropped.
pub(super) const OVERFLOW_BYTES: usize = 64 << 20;

pub(super) struct Link {
    pub is_alive: bool,
    pub acked: PubSubMark,
    unsent: Vec<PubSubItem>,
    enqueued_bytes: usize,
    has_dropped: bool,
}

impl Link {
    pub fn new() -> Self {
        Self {
            is_alive: true,
            acked: PubSubMark::default(),
            unsent: Vec::new(),
            enqueued_bytes: 0,
            has_dropped: false,
        }
    }

    pub fn enqueue(&mut self, item: PubSubItem) {
        self.enqueued_bytes += item.bytes();
        self.unsent.push(item);
    }

    /// Publishers do not wait for a stalled node, so its backlog is limited by `buffer_bytes` instead.
    pub fn enqueue_or_drop(&mut self, item: PubSubItem, buffer_bytes: usize) {
        let limit_bytes = if self.is_alive {
            OVERFLOW_BYTES
        } else {
            buffer_bytes.clamp(2 * CONGESTED_BYTES, OVERFLOW_BYTES)
        };
        if self.backlog_bytes() < limit_bytes {
            self.enqueue(item);
        } else if !std::mem::replace(&mut self.has_dropped, true) {
            tracing::warn!("a node is too far behind with messages for its subscribers; dropping some");
        }
    }

    pub fn acknowledge(&mut self, mark: PubSubMark) {
        self.acked = PubSubMark {
            revision: self.acked.revision.max(mark.revision),
            bytes: self.acked.bytes.max(mark.bytes),
        };
        if self.backlog_bytes() < OVERFLOW_BYTES && std::mem::take(&mut self.has_dropped) {
            self.enqueue(PubSubItem::AllChanged);
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn take_batch(&mut self, revision: u64) -> PubSubBatch {
        PubSubBatch {
            items: std::mem::take(&mut self.unsent),
            mark: PubSubMark { revision, bytes: self.enqueued_bytes },
        }
    }

    pub fn backlog_bytes(&self) -> usize {
        self.enqueued_bytes.saturating_sub(self.acked.bytes)
    }
}
