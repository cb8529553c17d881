//! What a client is sent without asking: pub/sub messages and invalidations of its cache.

use bytes::Bytes;
use commands::{Command, Connection, Message, TopicKind};
use pubsub::SharedSubscriptions;
use resp::{Protocol, Writer};

use super::state::Next;
use crate::listeners::Listeners;
use crate::server::NodeServer;

/// A client that leaves more than this unread is dropped.
const MAX_UNREAD_BYTES: usize = 32 << 20;
/// So is one that is due this much before it could read any, as through many patterns that all match.
const MAX_BURST_BYTES: usize = 128 << 20;
/// Past this, the whole cache is invalidated instead.
const MAX_STALE_KEYS: usize = 4096;
/// Subscriptions in a row share one wait for the other nodes, until their replies reach this size.
const MAX_WITHHELD_BYTES: usize = 64 << 10;

const INVALIDATIONS: &[u8] = b"__redis__:invalidate";

/// In its methods, `is_backlogged` says whether the client is behind with reading.
#[derive(Default)]
pub(crate) struct Pushes {
    encoded: Vec<u8>,
    has_overflowed: bool,
    stale_keys: Vec<Bytes>,
    is_all_stale: bool,
    /// Replies that wait until every node knows the topics of this revision, so that no later message is
    /// missed. Messages wait behind them.
    unconfirmed: Option<(u64, Vec<u8>)>,
    /// Whether the client has published since the links were last free of congestion.
    pub(super) has_published: bool,
}

/// Call before the request is sent, so that any change that its reply misses is reported.
pub(super) fn track_reads(
    connection: &Connection,
    command: &Command,
    args: &[&[u8]],
    listeners: &mut Listeners,
) {
    if connection.tracking.is_some_and(|tracking| tracking.remembers_reads()) && command.is_cacheable() {
        command.keys(args).for_each(|key| listeners.remember_read(connection.id, key));
    }
}

impl Pushes {
    pub fn is_empty(&self) -> bool {
        self.encoded.is_empty()
    }

    /// If so, pushes were dropped and the connection must close.
    pub fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    pub(super) fn is_all_stale(&self) -> bool {
        self.is_all_stale
    }

    pub fn held_bytes(&self) -> usize {
        self.encoded.len() + self.withheld_bytes() + size_of_val(&self.stale_keys[..])
    }

    fn withheld_bytes(&self) -> usize {
        self.unconfirmed.as_ref().map_or(0, |(_, withheld)| withheld.len())
    }

    /// Notes a key for the next invalidation. `None` stands for all keys.
    pub fn invalidate(&mut self, key: Option<&Bytes>) {
        match key {
            Some(key) if self.stale_keys.len() < MAX_STALE_KEYS => self.stale_keys.push(key.clone()),
            _ => self.is_all_stale = true,
        }
    }

    pub(super) fn push_message(
        &mut self,
        connection: &Connection,
        is_backlogged: bool,
        pattern: Option<&Bytes>,
        message: &Message,
    ) {
        let Some(mut out) = self.writer(connection, is_backlogged) else { return };
        out.push(3 + usize::from(pattern.is_some()));
        out.bulk(match (pattern, message.kind) {
            (Some(_), _) => "pmessage",
            (None, TopicKind::Shard) => "smessage",
            (None, _) => "message",
        });
        pattern.into_iter().chain([&message.channel, &message.payload]).for_each(|part| out.bulk(part));
    }

    /// `None` stands for all keys. Invalidations redirected from another connection may name a key that this
    /// user must not see, and then all keys are invalidated too.
    pub(super) fn push_invalidation(
        &mut self,
        connection: &Connection,
        is_backlogged: bool,
        keys: Option<&[Bytes]>,
    ) {
        if !connection.authenticated {
            return;
        }
        let keys = keys.filter(|keys| keys.iter().all(|key| connection.user.knows_key(key)));
        let Some(mut out) = self.writer(connection, is_backlogged) else { return };
        if out.protocol() == Protocol::Resp3 {
            out.push(2);
            out.bulk("invalidate");
        } else if connection.is_subscribed() {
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

    /// Withholds replies from now on, until all nodes know this revision of the node's topics.
    pub(super) fn await_topics(&mut self, revision: u64, subscriptions: &SharedSubscriptions) {
        if !subscriptions.is_acked_by_all(revision) {
            self.unconfirmed.get_or_insert_default().0 = revision;
        }
    }

    /// Whether the command has to wait for other nodes to confirm topics, or for subscribers to catch up.
    pub(super) fn delays(&mut self, command: &Command, subscriptions: &SharedSubscriptions) -> bool {
        match &self.unconfirmed {
            Some((_, replies)) => !command.listens() || replies.len() > MAX_WITHHELD_BYTES,
            None => {
                self.has_published = self.has_published && subscriptions.is_congested();
                self.has_published || (command.publishes() && subscriptions.is_crowded())
            }
        }
    }

    /// Adds what is due to `replies`.
    pub(super) fn flush(
        &mut self,
        connection: &Connection,
        is_backlogged: bool,
        awaits_reply: bool,
        server: &NodeServer,
        replies: &mut Vec<u8>,
    ) {
        // Its user may have lost the right to what is due.
        if connection.closing {
            self.encoded = Vec::new();
            return;
        }
        let subscriptions = server.context.subscriptions;
        let is_acked_by_all = |(revision, _): &mut (u64, _)| subscriptions.is_acked_by_all(*revision);
        if let Some((_, confirmations)) = self.unconfirmed.take_if(is_acked_by_all) {
            replies.splice(..0, confirmations);
        }
        // A reply that is under way may hold the old value, so it must come before the invalidation.
        if !awaits_reply {
            self.report_stale_keys(connection, is_backlogged, subscriptions);
        }
        if !is_backlogged && !self.is_empty() {
            // Also while replies are withheld: a message must not follow the reply to a later UNSUBSCRIBE.
            replies.append(&mut std::mem::take(&mut self.encoded));
        }
    }

    /// Takes the replies if they must wait, and says what the session needs then.
    pub(super) fn withhold(&mut self, replies: &mut Vec<u8>, next: Next) -> Next {
        let Some((_, withheld)) = &mut self.unconfirmed else { return next };
        withheld.append(replies);
        if next != Next::Close {
            return Next::Lag;
        }
        std::mem::swap(withheld, replies);
        next
    }

    fn report_stale_keys(
        &mut self,
        connection: &Connection,
        is_backlogged: bool,
        subscriptions: &SharedSubscriptions,
    ) {
        if self.stale_keys.is_empty() && !self.is_all_stale {
            return;
        }
        let mut keys = std::mem::take(&mut self.stale_keys);
        keys.retain(|key| connection.user.knows_key(key));
        let keys = (!std::mem::take(&mut self.is_all_stale)).then_some(keys);
        if keys.as_ref().is_some_and(Vec::is_empty) {
            return;
        }
        match connection.tracking.map(|tracking| tracking.redirect) {
            Some(Some(public_id)) => subscriptions.lock().redirect(public_id, keys),
            Some(None) => self.push_invalidation(connection, is_backlogged, keys.as_deref()),
            None => {}
        }
    }

    fn writer(&mut self, connection: &Connection, is_backlogged: bool) -> Option<Writer<'_>> {
        let limit_bytes = if is_backlogged { MAX_UNREAD_BYTES } else { MAX_BURST_BYTES };
        self.has_overflowed |= self.encoded.len() + self.withheld_bytes() > limit_bytes;
        (!self.has_overflowed).then(|| Writer::new(&mut self.encoded, connection.protocol))
    }
}
