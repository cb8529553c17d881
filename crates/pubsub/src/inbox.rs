//! What waits to be delivered to this node's own clients.

use std::collections::VecDeque;

use protocol::{NodeId, NodeMessage, Outbox, PubSubItem, PubSubMark};

use super::link::{CONGESTED_BYTES, OVERFLOW_BYTES};

const KEPT_ENTRIES: usize = 1024;

enum Entry {
    Item(PubSubItem),
    /// The end of a node's batch. It is acknowledged only once delivered, so that its publishers wait meanwhile.
    End(NodeId, PubSubMark),
}

#[derive(Default)]
pub struct Inbox {
    entries: VecDeque<Entry>,
    bytes: usize,
    lacks_memory: bool,
    /// As of the last delivery, so that what comes at once is never dropped.
    is_overflowing: bool,
    has_dropped: bool,
}

impl Inbox {
    pub fn push(&mut self, item: PubSubItem) {
        self.bytes += item.bytes();
        self.entries.push_back(Entry::Item(item));
    }

    pub(super) fn push_or_drop(&mut self, item: PubSubItem) {
        if !self.is_overflowing {
            self.push(item);
        } else if !std::mem::replace(&mut self.has_dropped, true) {
            tracing::warn!("this node is too far behind with messages for its subscribers; dropping some");
        }
    }

    pub(super) fn end_batch(&mut self, from: NodeId, mark: PubSubMark) {
        self.entries.push_back(Entry::End(from, mark));
    }

    /// The marks of one link mean nothing on the next.
    pub(super) fn link_down(&mut self, node: NodeId) {
        self.entries.retain(|entry| !matches!(entry, Entry::End(from, _) if *from == node));
    }

    pub fn first(&mut self, outbox: &mut Outbox) -> Option<&PubSubItem> {
        while let Some(&Entry::End(from, mark)) = self.entries.front() {
            outbox.send(from, NodeMessage::PubSubAck(mark));
            self.entries.pop_front();
        }
        self.entries.front().and_then(Entry::item)
    }

    pub fn remove_first(&mut self) {
        self.bytes -= self.first_bytes();
        self.entries.pop_front();
    }

    pub fn end_delivery(&mut self, lacks_memory: bool) {
        self.lacks_memory = lacks_memory;
        self.is_overflowing = self.bytes - self.first_bytes() >= OVERFLOW_BYTES;
        if !self.is_overflowing && std::mem::take(&mut self.has_dropped) {
            self.push(PubSubItem::AllChanged);
        }
        if self.entries.is_empty() {
            self.entries.shrink_to(KEPT_ENTRIES);
        }
    }

    pub fn can_deliver(&self) -> bool {
        !self.entries.is_empty() && !self.lacks_memory
    }

    pub fn is_congested(&self) -> bool {
        self.bytes > CONGESTED_BYTES
    }

    pub(super) fn backlog_bytes(&self) -> usize {
        self.bytes
    }

    fn first_bytes(&self) -> usize {
        self.entries.front().and_then(Entry::item).map_or(0, PubSubItem::bytes)
    }
}

impl Entry {
    fn item(&self) -> Option<&PubSubItem> {
        if let Self::Item(item) = self { Some(item) } else { None }
    }
}
