//! What waits to be delivered to the clients of one worker.

use std::collections::VecDeque;

use protocol::PubSubItem;

use super::link::OVERFLOW_BYTES;

/// What came of a worker's turn at delivering.
#[derive(Default)]
pub struct Delivered {
    pub items: u64,
    pub bytes: usize,
    /// Of the item that it has stopped at.
    pub next_bytes: usize,
}

#[derive(Default)]
pub(super) struct Inbox {
    /// Those that the worker has not taken yet.
    pub items: VecDeque<PubSubItem>,
    /// With those that it has taken and not delivered.
    pub bytes: usize,
    /// Running totals of items.
    pub pushed: u64,
    pub delivered: u64,
    /// How many topics the worker's connections listen to, each counted for every connection.
    pub listeners: usize,
    /// As of the last delivery, so that what comes at once is never dropped.
    is_overflowing: bool,
    has_dropped: bool,
}

impl Inbox {
    pub fn push(&mut self, item: PubSubItem) {
        self.bytes += item.bytes();
        self.pushed += 1;
        self.items.push_back(item);
    }

    pub fn push_or_drop(&mut self, item: PubSubItem) {
        if !self.is_overflowing {
            self.push(item);
        } else if !std::mem::replace(&mut self.has_dropped, true) {
            tracing::warn!("this node is too far behind with messages for its subscribers; dropping some");
        }
    }

    pub fn end_delivery(&mut self, delivered: Delivered) {
        self.bytes -= delivered.bytes;
        self.delivered += delivered.items;
        let first_bytes = delivered.next_bytes.max(self.items.front().map_or(0, PubSubItem::bytes));
        self.is_overflowing = self.bytes - first_bytes >= OVERFLOW_BYTES;
        if !self.is_overflowing && std::mem::take(&mut self.has_dropped) {
            self.push(PubSubItem::AllChanged);
        }
    }
}
