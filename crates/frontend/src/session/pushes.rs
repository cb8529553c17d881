//! What a client is sent without asking: messages and invalidations.

use bytes::Bytes;
use commands::{Command, Connection, Message, TopicKind};
use resp::{Protocol, Writer};

use super::{Next, Session, TURN_REPLY_BYTES};
use crate::server::NodeServer;

/// A client that leaves more than this unread is dropped.
const MAX_UNREAD_BYTES: usize = 32 << 20;
/// So is one that is due this much before it could read any, as through many patterns that all match.
const MAX_BURST_BYTES: usize = 128 << 20;
/// Past this, the whole cache is invalidated instead.
const MAX_STALE_KEYS: usize = 4096;

const INVALIDATIONS: &[u8] = b"__redis__:invalidate";

#[derive(Default)]
pub(crate) struct Pushes {
    encoded: Vec<u8>,

    stale_keys: Vec<Bytes>,
    pub(super) is_all_stale: bool,
    /// Replies that wait until every node knows the topics of this revision, so that no later message is
    /// missed. Messages wait behind them.
    unconfirmed: Option<(u64, Vec<u8>)>,
    pub has_published: bool,
}

impl Pushes {
    pub fn is_empty(&self) -> bool {
        self.encoded.is_empty()
    }

    pub fn held_bytes(&self) -> usize {
        self.encoded.len() + self.withheld_bytes() + size_of_val(&self.stale_keys[..])
    }

    fn withheld_bytes(&self) -> usize {
        self.unconfirmed.as_ref().map_or(0, |(_, withheld)| withheld.len())
    }

    /// `None` stands for all keys.
    pub fn invalidate(&mut self, key: Option<&Bytes>) {
        match key {
            Some(key) if self.stale_keys.len() < MAX_STALE_KEYS => self.stale_keys.push(key.clone()),
            _ => self.is_all_stale = true,
        }
    }
}

/// Call before the request is sent, so that any change that its reply misses is reported.
pub(super) fn track_reads(
    connection: &Connection,
    command: &Command,
    args: &[&[u8]],
    server: &mut NodeServer,
) {
    if connection.tracking.is_some_and(|tracking| tracking.remembers_reads()) && command.is_cacheable() {
        command.keys(args).for_each(|key| server.listeners.remember_read(connection.id, key));
    }
}

impl Session {
    pub fn hear(&mut self, pattern: Option<&Bytes>, message: &Message) {
        let Some(mut out) = self.push_writer() else { return };
        out.push(3 + usize::from(pattern.is_some()));
        out.bulk(match (pattern, message.kind) {
            (Some(_), _) => "pmessage",
            (None, TopicKind::Shard) => "smessage",
            (None, _) => "message",
        });
        pattern.into_iter().chain([&message.channel, &message.payload]).for_each(|part| out.bulk(part));
    }

    /// `None` stands for all keys. So does any that the user must not know of, as another's tracking may name.
    pub fn hear_invalidation(&mut self, keys: Option<&[Bytes]>) {
        if !self.connection.authenticated {
            return;
        }
        let keys = keys.filter(|keys| keys.iter().all(|key| self.connection.user.knows_key(key)));
        let is_subscribed = self.connection.is_subscribed();
        let Some(mut out) = self.push_writer() else { return };
        if out.protocol() == Protocol::Resp3 {
            out.push(2);
            out.bulk("invalidate");
        } else if is_subscribed {
            out.push(3);
            out.bulk("message");
            out.bulk(INVALIDATIONS);
        } else {
            return;
        }
        let Some(keys) = keys else { return out.null() };
        out.array(keys.len());
        keys.iter().for_each(|key| out.bulk(key));
    }

    /// Keeps the replies back if the last command changed the node's topics.
    pub(super) fn await_topics(&mut self, revision_before: u64, server: &NodeServer) {
        let subscriptions = server.context.subscriptions.borrow();
        if subscriptions.revision != revision_before && !subscriptions.has_spread(subscriptions.revision) {
            self.pushes.unconfirmed.get_or_insert_default().0 = subscriptions.revision;
        }
    }

    /// Whether the command has to wait for the other nodes, or for subscribers.
    pub(super) fn is_held_up(&mut self, command: &Command, server: &NodeServer) -> bool {
        match &self.pushes.unconfirmed {
            // A run of subscriptions shares one wait.
            Some((_, replies)) => !command.listens() || replies.len() > TURN_REPLY_BYTES,
            None => {
                self.pushes.has_published &= server.context.subscriptions.borrow().is_congested();
                self.pushes.has_published
                    || (command.publishes() && server.context.subscriptions.borrow().is_crowded())
            }
        }
    }

    /// Appends what is due. `Some` ends the session's turn.
    pub(super) fn send_pushes(&mut self, server: &NodeServer, replies: &mut Vec<u8>) -> Option<Next> {
        if self.is_expelled {
            tracing::warn!(
                client = self.connection.addr,
                "dropping a client that does not read its messages"
            );
            return Some(Next::Close);
        }
        // It may have lost the right to what is due.
        if self.connection.closing {
            self.pushes.encoded = Vec::new();
            return None;
        }
        let has_spread =
            |(revision, _): &mut (u64, _)| server.context.subscriptions.borrow().has_spread(*revision);
        if let Some((_, confirmations)) = self.pushes.unconfirmed.take_if(has_spread) {
            replies.splice(..0, confirmations);
        }
        // A reply that is under way may hold the old value, so it must come first.
        if self.in_flight.is_none() {
            self.report_stale_keys(server);
        }
        if !self.requests.is_blocked() && !self.pushes.is_empty() {
            // Also while replies are withheld: a message must not follow the reply to a later UNSUBSCRIBE.
            replies.append(&mut std::mem::take(&mut self.pushes.encoded));
        }
        None
    }

    /// Takes the replies if they must wait, and says what the session needs then.
    pub(super) fn withhold(&mut self, replies: &mut Vec<u8>, next: Next) -> Next {
        let Some((_, withheld)) = &mut self.pushes.unconfirmed else { return next };
        withheld.append(replies);
        if next != Next::Close {
            return Next::Lag;
        }
        std::mem::swap(withheld, replies);
        next
    }

    fn report_stale_keys(&mut self, server: &NodeServer) {
        if self.pushes.stale_keys.is_empty() && !self.pushes.is_all_stale {
            return;
        }
        let mut keys = std::mem::take(&mut self.pushes.stale_keys);
        keys.retain(|key| self.connection.user.knows_key(key));
        let keys = (!std::mem::take(&mut self.pushes.is_all_stale)).then_some(keys);
        if keys.as_ref().is_some_and(Vec::is_empty) {
            return;
        }
        match self.connection.tracking.map(|tracking| tracking.redirect) {
            Some(Some(public_id)) => server.context.subscriptions.borrow_mut().redirect(public_id, keys),
            Some(None) => self.hear_invalidation(keys.as_deref()),
            None => {}
        }
    }

    fn push_writer(&mut self) -> Option<Writer<'_>> {
        let limit_bytes = if self.requests.is_blocked() { MAX_UNREAD_BYTES } else { MAX_BURST_BYTES };
        self.is_expelled |= self.pushes.encoded.len() + self.pushes.withheld_bytes() > limit_bytes;
        (!self.is_expelled).then(|| Writer::new(&mut self.pushes.encoded, self.connection.protocol))
    }
}
