//! Handing messages and invalidations to this node's sessions.

use bytes::Bytes;

use super::{Facts, Sessions};
use crate::ClientId;
use crate::audience::Item;

impl Sessions {
    pub(super) fn deliver(&mut self, facts: &Facts) {
        let inbox = std::mem::take(&mut facts.audience.borrow_mut().inbox);
        for item in inbox {
            match item {
                Item::Message(message) => {
                    for (pattern, clients) in self.listeners.receivers(&message) {
                        for client in clients {
                            if let Some(session) = self.by_id.get_mut(client) {
                                let was_idle = session.pushes.is_empty();
                                session.hear(pattern, &message);
                                self.ready.extend((was_idle || session.is_expelled).then_some(client));
                            }
                        }
                    }
                }
                Item::Changed(key, by) => {
                    let mut clients = self.listeners.take_readers(&key);
                    clients.extend(self.listeners.prefix_trackers(&key));
                    self.invalidate(clients, Some(&key), by);
                }
                Item::AllChanged => {
                    self.listeners.forget_reads();
                    self.invalidate(self.listeners.trackers(), None, None);
                }
                Item::Redirected(client, keys) => {
                    self.wake(client)
                        .into_iter()
                        .for_each(|session| session.hear_invalidation(keys.as_deref()));
                }
                Item::Topic(..) | Item::Greeting => {}
            }
        }
        while let Some(key) = self.listeners.excess_key() {
            let readers = self.listeners.take_readers(&key);
            self.invalidate(readers, Some(&key), None);
        }
    }

    fn invalidate(
        &mut self,
        clients: impl IntoIterator<Item = ClientId>,
        key: Option<&Bytes>,
        by: Option<u64>,
    ) {
        for client in clients {
            let Some(session) = self.by_id.get_mut(&client) else { continue };
            let Some(tracking) = session.connection.tracking else { continue };
            if tracking.skips_own_changes && by == Some(session.connection.public_id()) {
                // It may go on to cache what it wrote, or have read the key again since.
                key.filter(|_| tracking.is_by_reads())
                    .inspect(|key| self.listeners.remember_read(client, key));
            } else {
                self.ready.push(client);
                session.pushes.invalidate(key);
            }
        }
    }
}
