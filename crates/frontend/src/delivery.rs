//! Handing messages and invalidations to this worker's sessions.

use std::collections::VecDeque;

use bytes::Bytes;
use commands::Message;
use protocol::{ClientId, PubSubItem, SMALL_BYTES};
use pubsub::{Delivered, SharedSubscriptions};

use crate::budget::Budget;
use crate::listeners::Listeners;
use crate::session::SessionMap;

/// Delivery gives the loop a turn after this much, so that those who read can keep up.
const TURN_BYTES: usize = 8 << 20;
/// What a delivery counts as besides its message.
const DELIVERY_BYTES: usize = 64;
const KEPT_ITEMS: usize = 1024;

/// A pattern and a client. A message reaches its receivers in this order.
type Receiver = (Option<Bytes>, ClientId);

/// What a worker has taken from its inbox, and not yet delivered.
#[derive(Default)]
pub(crate) struct Undelivered {
    items: VecDeque<PubSubItem>,
    /// Where a message that is partly delivered goes on.
    next_receiver: Receiver,
    lacks_memory: bool,
}

impl Undelivered {
    pub fn can_deliver(&self) -> bool {
        !self.items.is_empty() && !self.lacks_memory
    }
}

/// Why a message has not reached all of its receivers.
#[derive(PartialEq, Eq)]
enum Pause {
    ForTurn,
    ForMemory,
}

/// One turn's delivery.
pub(crate) struct Delivery<'a> {
    pub sessions: &'a mut SessionMap,
    /// Gets the sessions that have something to send.
    pub ready: &'a mut VecDeque<ClientId>,
    pub listeners: &'a mut Listeners,
    pub budget: &'a mut Budget,
    pub workers: usize,
}

impl Delivery<'_> {
    pub fn run(mut self, undelivered: &mut Undelivered, subscriptions: &SharedSubscriptions) {
        let Undelivered { items, next_receiver, lacks_memory } = undelivered;
        subscriptions.take_items(items);
        let (has_items, mut delivered) = (!items.is_empty(), Delivered::default());
        let (mut work_bytes, mut pause) = (0, None);
        while work_bytes < TURN_BYTES
            && let Some(item) = items.front()
        {
            match item {
                PubSubItem::Message(message) => {
                    pause = self.deliver_message(message, next_receiver, &mut work_bytes)
                }
                PubSubItem::Changed(key, by) => {
                    let mut clients = self.listeners.take_readers(key);
                    clients.extend(self.listeners.prefix_trackers(key));
                    work_bytes += clients.len() * DELIVERY_BYTES;
                    self.invalidate(clients, Some(key), *by);
                }
                PubSubItem::AllChanged => {
                    self.listeners.forget_reads();
                    let clients = self.listeners.trackers();
                    work_bytes += clients.len() * DELIVERY_BYTES;
                    self.invalidate(clients, None, None);
                }
                PubSubItem::Redirected(client, keys) => {
                    if let Some(session) = self.sessions.get_mut(client) {
                        session.client.push_invalidation(keys.as_deref());
                        self.ready.push_back(*client);
                    }
                }
                PubSubItem::Topic(..) | PubSubItem::Resync => {}
            }
            if pause.is_some() {
                break;
            }
            (delivered.items, delivered.bytes) = (delivered.items + 1, delivered.bytes + item.bytes());
            items.pop_front();
        }
        if has_items {
            subscriptions.end_delivery(Delivered {
                next_bytes: items.front().map_or(0, PubSubItem::bytes),
                ..delivered
            });
            items.shrink_to(KEPT_ITEMS.max(2 * items.len()));
        }
        *lacks_memory = pause == Some(Pause::ForMemory);
        self.budget.note_delivery(*lacks_memory);
        while let Some(key) = self.listeners.excess_key(self.workers) {
            let readers = self.listeners.take_readers(&key);
            self.invalidate(readers, Some(&key), None);
        }
    }

    fn deliver_message(
        &mut self,
        message: &Message,
        next_receiver: &mut Receiver,
        work_bytes: &mut usize,
    ) -> Option<Pause> {
        let (first_pattern, first_client) = std::mem::take(next_receiver);
        let first_pattern = first_pattern.as_ref();
        for (pattern, clients) in
            self.listeners.receivers(message).filter(|(pattern, _)| *pattern >= first_pattern)
        {
            for &client in clients.range(if pattern == first_pattern { first_client } else { 0 }..) {
                let Some(session) = self.sessions.get_mut(&client) else { continue };
                let is_small = session.client.pushes.held_bytes() + message.bytes() <= SMALL_BYTES
                    && !session.client.requests.is_backlogged();
                let lacks_memory = !is_small && self.budget.is_full();
                if lacks_memory || *work_bytes >= TURN_BYTES {
                    *next_receiver = (pattern.cloned(), client);
                    return Some(if lacks_memory { Pause::ForMemory } else { Pause::ForTurn });
                }
                *work_bytes += message.bytes() + DELIVERY_BYTES;
                let was_idle = session.client.pushes.is_empty();
                if was_idle {
                    self.budget.note_first_push(client);
                }
                session.client.push_message(pattern, message);
                self.budget.hold(client, session.client.held_bytes());
                self.ready.extend((was_idle || session.client.pushes.has_overflowed()).then_some(client));
            }
        }
        None
    }

    fn invalidate(
        &mut self,
        clients: impl IntoIterator<Item = ClientId>,
        key: Option<&Bytes>,
        by: Option<u64>,
    ) {
        for client in clients {
            let Some(session) = self.sessions.get_mut(&client) else { continue };
            let Some(tracking) = session.client.connection.tracking else { continue };
            if tracking.skips_own_changes && by == Some(session.client.connection.public_id()) {
                // It may go on to cache what it wrote, or have read the key again since.
                key.filter(|_| tracking.is_by_reads())
                    .inspect(|key| self.listeners.remember_read(client, key));
            } else {
                self.ready.push_back(client);
                session.client.pushes.invalidate(key);
            }
        }
    }
}
