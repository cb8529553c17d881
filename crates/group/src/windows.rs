//! How many bytes of replies each node has room for.
//!
//! Leader and node count them through the term. Each answer says where the count stands, and each batch how far
//! it may go. So replies that are held, queued or on their way use up the room, though the node has yet to see them.

use std::collections::BTreeMap;

use protocol::{Batch, BatchAnswer, NodeId};

#[derive(Default)]
pub(crate) struct Windows(BTreeMap<NodeId, Counts>);

#[derive(Default)]
struct Counts {
    made_bytes: u64,
    sent_bytes: u64,
}

impl Windows {
    pub fn room_bytes(&self, origin: NodeId, batch: &Batch) -> usize {
        let made_bytes = self.0.get(&origin).map_or(0, |counts| counts.made_bytes);
        u32::try_from(batch.window_end.saturating_sub(made_bytes)).unwrap_or(u32::MAX) as usize
    }

    pub fn note_made(&mut self, origin: NodeId, answer: &BatchAnswer) {
        self.0.entry(origin).or_default().made_bytes += answer.reply_bytes();
    }

    pub fn note_sent(&mut self, origin: NodeId, answer: &mut BatchAnswer) {
        let counts = self.0.entry(origin).or_default();
        counts.sent_bytes += answer.reply_bytes();
        answer.window_start = counts.sent_bytes;
    }
}
