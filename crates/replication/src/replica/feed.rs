//! The feed of committed entries, which any replica gives to observers.
//!
//! An observer is in no quorum. Its acknowledgements only open a window, and nothing waits for them.

use std::collections::BTreeMap;

use ids::{LogIndex, NodeId, ReplicaId};

use super::Replica;
use crate::fault::Fault;
use crate::flow::Route;
use crate::host::Host;
use crate::message::{Body, WireEntry};

/// Enough for 40 MiB/s over a round trip of 200 ms.
const WINDOW_BYTES: u64 = 8 << 20;
const MESSAGE_BYTES: u64 = 256 << 10;
const FOLLOW_RETRY_MS: u64 = 1_000;

#[derive(Default)]
pub(super) struct Feed {
    subscribers: BTreeMap<ReplicaId, Subscriber>,
    source: Option<Source>,
}

struct Subscriber {
    sent: LogIndex,
    acknowledged: LogIndex,
    /// The log is kept for a while for one whose link is down, so that it can resume.
    linked: bool,
}

struct Source {
    id: ReplicaId,
    subscription: Subscription,
    acknowledged: LogIndex,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Subscription {
    /// The source is to be asked at the next tick.
    Due,
    Requested {
        retry_ms: u64,
    },
    Confirmed,
}

impl Replica {
    /// The replica that feeds this observer.
    pub fn source(&self) -> Option<ReplicaId> {
        self.feed.source.as_ref().map(|source| source.id)
    }

    /// The source, if a snapshot is coming from it. One that was unfollowed stops without a word.
    pub fn snapshot_sender(&self) -> Option<ReplicaId> {
        self.receiver.sender().filter(|&sender| self.source() == Some(sender))
    }

    /// Makes this replica an observer of `source`.
    pub fn follow(&mut self, host: &mut Host, source: ReplicaId) {
        if self.source() == Some(source) {
            return;
        }
        if let Some(former) = self.source() {
            self.send(host, former, Body::Unfollow, true);
            self.receiver.forget_if(|_| true);
        }
        self.feed.source =
            Some(Source { id: source, subscription: Subscription::Due, acknowledged: LogIndex::ZERO });
        self.report_to_source(host);
    }

    /// Asks the source for its feed, or says how much of it is applied.
    pub(super) fn report_to_source(&mut self, host: &mut Host) {
        let (after, applied) = (self.consensus.last_index(), self.applied_index());
        let Some(source) = &mut self.feed.source else { return };
        let id = source.id;
        let is_due = match source.subscription {
            Subscription::Due => true,
            Subscription::Requested { retry_ms } => retry_ms <= host.now_ms,
            Subscription::Confirmed => false,
        };
        if is_due {
            source.subscription = Subscription::Requested { retry_ms: host.now_ms + FOLLOW_RETRY_MS };
            source.acknowledged = after;
            self.send(host, id, Body::Follow { after }, true);
        } else if source.acknowledged < applied {
            source.acknowledged = applied;
            self.send(host, id, Body::Fed { index: applied }, false);
        }
    }

    /// Between ticks, acknowledges only when a good part of the window is used.
    pub(super) fn open_source_window(&mut self, host: &mut Host) {
        let unacknowledged = |source: &Source| self.log().bytes_after(source.acknowledged);
        if self.feed.source.as_ref().is_some_and(|source| unacknowledged(source) >= WINDOW_BYTES / 16) {
            self.report_to_source(host);
        }
    }

    pub(super) fn ask_source_again(&mut self) {
        if let Some(source) = &mut self.feed.source {
            source.subscription = Subscription::Due;
        }
    }

    pub(super) fn receive_feed(
        &mut self,
        host: &mut Host,
        from: ReplicaId,
        after: LogIndex,
        entries: Vec<WireEntry>,
    ) {
        let last = self.consensus.last_index();
        let Some(source) = self.feed.source.as_mut().filter(|source| source.id == from) else {
            return self.send(host, from, Body::Unfollow, false);
        };
        let Some(known) = last.checked_since(after) else {
            if source.subscription == Subscription::Confirmed {
                source.subscription = Subscription::Due;
            }
            return;
        };
        // An empty feed answers a request. Anything else may be a straggler from a link that has ended.
        if entries.is_empty() && source.subscription != Subscription::Due {
            source.subscription = Subscription::Confirmed;
        }
        let fresh = entries.into_iter().skip(known as usize).zip(1..);
        self.consensus.append_committed(fresh.map(|(entry, place)| entry.at(last + place)));
        self.follow_role(host);
    }

    pub(super) fn subscribe(&mut self, host: &mut Host, observer: ReplicaId, after: LogIndex) {
        self.feed.subscribers.insert(observer, Subscriber { sent: after, acknowledged: after, linked: true });
        self.send(host, observer, Body::Feed { after, entries: Vec::new() }, true);
    }

    /// The observers that this replica feeds, or keeps log for.
    pub fn subscribers(&self) -> impl Iterator<Item = ReplicaId> {
        self.feed.subscribers.keys().copied()
    }

    pub fn unsubscribe(&mut self, observer: ReplicaId) {
        self.feed.subscribers.remove(&observer);
        self.transfers.remove(&observer);
    }

    /// The observer has the entries through `index`, from whichever source.
    pub fn record_fed(&mut self, observer: ReplicaId, index: LogIndex) {
        if let Some(subscriber) = self.feed.subscribers.get_mut(&observer) {
            subscriber.acknowledged = subscriber.acknowledged.max(index);
            subscriber.sent = subscriber.sent.max(index);
        }
    }

    pub(super) fn feed_link_changed(&mut self, node: NodeId) {
        let on_node = self.feed.subscribers.iter_mut().filter(|(id, _)| id.node() == node);
        on_node.for_each(|(_, subscriber)| subscriber.linked = false);
        if self.source().is_some_and(|source| source.node() == node) {
            self.ask_source_again();
        }
    }

    /// Feeds the subscribers on one node, or on all.
    pub(super) fn feed_subscribers(&mut self, host: &mut Host, only: Option<NodeId>) -> Result<(), Fault> {
        let (applied, log) = (self.applied_index(), self.consensus.log());
        self.feed
            .subscribers
            .retain(|_, subscriber| subscriber.linked || subscriber.acknowledged >= log.base_index());
        let mut messages = Vec::new();
        for (&id, subscriber) in &mut self.feed.subscribers {
            let is_chosen = only.is_none_or(|node| node == id.node());
            if !subscriber.linked || !is_chosen || subscriber.sent < log.base_index() {
                continue;
            }
            let last =
                applied.min(log.index_within(subscriber.acknowledged.max(log.base_index()), WINDOW_BYTES));
            while subscriber.sent < last {
                if !log.fetch(subscriber.sent.next()) {
                    self.awaits_log.to_send = true;
                    break;
                }
                let route = Route { group: self.group, from: self.id, to: id };
                let Some(room_bytes) = host.flow.admit(route) else { break };
                let (after, read_before) = (subscriber.sent, log.read_bytes());
                let entries = log.entries_to_send(after, last, room_bytes.min(MESSAGE_BYTES))?;
                subscriber.sent = after + entries.len() as u64;
                let bytes = log.bytes_between(after, subscriber.sent);
                host.flow.count_sent(id.node(), bytes, log.read_bytes() - read_before);
                messages.push((id, Body::Feed { after, entries }));
            }
        }
        messages.into_iter().for_each(|(to, body)| self.send(host, to, body, false));
        Ok(())
    }

    /// The linked observers that need entries which are gone, and so a snapshot.
    pub(super) fn subscribers_behind_the_log(&self) -> impl Iterator<Item = ReplicaId> {
        let is_behind =
            |subscriber: &Subscriber| subscriber.linked && subscriber.sent < self.log().base_index();
        self.feed.subscribers.iter().filter(move |(_, subscriber)| is_behind(subscriber)).map(|(&id, _)| id)
    }

    /// The lowest index that a linked observer has been sent.
    pub(super) fn slowest_subscriber(&self) -> LogIndex {
        let linked = self.feed.subscribers.values().filter(|subscriber| subscriber.linked);
        linked.map(|subscriber| subscriber.sent).min().unwrap_or(LogIndex::MAX)
    }

    /// The oldest log segment that is worth keeping for an observer.
    pub(crate) fn observer_segment(&self, host: &Host, newest: u32) -> Option<u32> {
        let needed = |(id, subscriber): (&ReplicaId, &Subscriber)| {
            let recovering = subscriber.linked && host.alive.contains(&id.node());
            self.segment_kept_for(host, newest, *id, subscriber.acknowledged, recovering)
        };
        self.feed.subscribers.iter().filter_map(needed).min()
    }
}
