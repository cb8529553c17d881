//! What a leader has to tell, held until it is true.
//!
//! A [`Barrier`] passes once the entries that were seen are committed, and a majority has confirmed this leader
//! since the request arrived: by a new entry, or else by a ReadIndex round. Nothing gets in here without one, but the
//! answers of transactions whose records have each passed theirs.

use std::collections::VecDeque;
use std::sync::Arc;

use commands::Event;
use protocol::{Batch, BatchAnswer, Frontier, NodeId, NodeMessage, Outbox, Outcome, Ticket};
use pubsub::SharedSubscriptions;
use replication::{Barrier, Replica};

use crate::overlay::overlay_of;
use crate::windows::Windows;

/// Waits for all that is pending, whatever was read.
pub(crate) fn full_barrier(replica: &mut Replica) -> Barrier {
    if let Some(mut overlay) = replica.overlay() {
        overlay.note_cached_read();
    }
    replica.barrier(None)
}

/// The same, for what can wait until another write ends the open entry.
pub(crate) fn lazy_barrier(replica: &mut Replica) -> Barrier {
    overlay_of(replica).note_cached_read();
    replica.lazy_barrier()
}

#[derive(Default)]
pub(crate) struct Outgoing {
    messages: Vec<(Barrier, NodeId, NodeMessage)>,
    events: VecDeque<(Barrier, Vec<Event>)>,
    windows: Windows,
}

impl Outgoing {
    /// How many bytes of replies the batch's node has room for.
    pub fn room_bytes(&self, origin: NodeId, batch: &Batch) -> usize {
        self.windows.room_bytes(origin, batch)
    }

    pub fn answer(&mut self, barrier: Barrier, to: NodeId, ticket: Ticket, outcomes: Vec<Outcome>) {
        self.send(barrier, to, NodeMessage::Answer(BatchAnswer::new(ticket, Some(outcomes))));
    }

    pub fn send(&mut self, barrier: Barrier, to: NodeId, message: NodeMessage) {
        if let NodeMessage::Answer(answer) = &message {
            self.windows.note_made(to, answer);
        }
        self.messages.push((barrier, to, message));
    }

    pub fn send_committed(&mut self, to: NodeId, mut answer: BatchAnswer, outbox: &mut Outbox) {
        self.windows.note_made(to, &answer);
        self.windows.note_sent(to, &mut answer);
        outbox.send(to, NodeMessage::Answer(answer));
    }

    pub fn publish(&mut self, events: Vec<Event>, replica: &mut Replica) {
        if !events.is_empty() {
            self.events.push_back((full_barrier(replica), events));
        }
    }

    /// Sends what is safe now. `frontier` is what a reader of this group has seen by then.
    pub fn release(
        &mut self,
        replica: &Replica,
        frontier: impl Fn() -> Frontier,
        subscriptions: &SharedSubscriptions,
        outbox: &mut Outbox,
    ) {
        while let Some((_, events)) = self.events.pop_front_if(|(barrier, _)| replica.has_passed(barrier)) {
            events.into_iter().for_each(|event| subscriptions.lock().distribute(event));
        }
        let mut seen = None;
        for (_, to, mut message) in self.messages.extract_if(.., |(barrier, ..)| replica.has_passed(barrier))
        {
            if let NodeMessage::Answer(answer) = &mut message {
                answer.seen.get_or_insert_with(|| seen.get_or_insert_with(|| Arc::new(frontier())).clone());
                self.windows.note_sent(to, answer);
            }
            outbox.send(to, message);
        }
    }
}
