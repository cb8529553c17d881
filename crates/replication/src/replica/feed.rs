//! The feed of committed entries, which any replica gives to observers.
//!
//! An observer is in no quorum. Its acknowledgements only open a window, and nothing waits for them.

use std::collections::BTreeMap;

use bytes::Bytes;
use ids::{NodeId, ReplicaId};

use super::Replica;
use crate::flow::Route;
use crate::message::{Body, EntryKind};
use crate::{Fault, Host};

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
    sent: u64,
    acknowledged: u64,
    /// The log is kept for a while for one whose link is down, so that it can resume.
    linked: bool,
}

struct Source {
    id: ReplicaId,
    /// When to ask it again, until it has answered.
    ask_ms: Option<u64>,
    acknowledged: u64,
}

impl Replica {
    /// The replica that feeds this observer.
    pub fn source(&self) -> Option<ReplicaId> {
        self.feed.source.as_ref().map(|source| source.id)
    }

    /// The source, if a snapshot is coming from it. One that was unfollowed stops without a word.
    pub fn snapshot_sender(&self) -> Option<ReplicaId> {
        self.intake.sender().filter(|&sender| self.source() == Some(sender))
    }

    /// Makes this replica an observer of `source`.
    pub fn follow(&mut self, host: &mut Host, source: ReplicaId) {
        if self.source() == Some(source) {
            return;
        }
        if let Some(former) = self.source() {
            self.send(host, former, Body::Unfollow, true);
            self.intake.forget_if(|_| true);
        }
        self.feed.source = Some(Source { id: source, ask_ms: Some(0), acknowledged: 0 });
        self.tend_source(host);
    }

    pub(super) fn tend_source(&mut self, host: &mut Host) {
        let (after, applied) = (self.raft.raft_log.last_index(), self.applied_index());
        let Some(source) = &mut self.feed.source else { return };
        let id = source.id;
        if source.ask_ms.is_some_and(|ask_ms| ask_ms <= host.now_ms) {
            source.ask_ms = Some(host.now_ms + FOLLOW_RETRY_MS);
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
            self.tend_source(host);
        }
    }

    pub(super) fn ask_source_again(&mut self) {
        if let Some(source) = &mut self.feed.source {
            source.ask_ms = Some(0);
        }
    }

    pub(super) fn receive_feed(
        &mut self,
        host: &mut Host,
        from: ReplicaId,
        after: u64,
        entries: Vec<(u64, EntryKind, Bytes)>,
    ) {
        let last = self.raft.raft_log.last_index();
        let Some(source) = self.feed.source.as_mut().filter(|source| source.id == from) else {
            return self.send(host, from, Body::Unfollow, false);
        };
        let Some(known) = last.checked_sub(after) else {
            source.ask_ms.get_or_insert(0);
            return;
        };
        // An empty feed answers a request. Anything else may be a straggler from a link that has ended.
        source.ask_ms.take_if(|ask_ms| entries.is_empty() && *ask_ms > 0);
        let fresh = entries.into_iter().skip(known as usize).zip(last + 1..);
        let fresh: Vec<_> = fresh.map(|((term, kind, data), index)| kind.entry(index, term, data)).collect();
        let Some(newest) = fresh.last() else { return };
        if newest.term > self.term() {
            self.raft.become_follower(newest.term, raft::INVALID_ID);
        }
        self.raft.raft_log.append(&fresh);
        self.raft.raft_log.commit_to(newest.index);
    }

    pub(super) fn subscribe(&mut self, host: &mut Host, observer: ReplicaId, after: u64) {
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
    pub fn note_fed(&mut self, observer: ReplicaId, index: u64) {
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
        let (applied, log) = (self.applied_index(), self.raft.store());
        self.feed
            .subscribers
            .retain(|_, subscriber| subscriber.linked || subscriber.acknowledged >= log.base_index());
        let mut messages = Vec::new();
        for (&id, subscriber) in &mut self.feed.subscribers {
            if !subscriber.linked || only.is_some_and(|node| node != id.node()) {
                continue;
            }
            if subscriber.sent < log.base_index() {
                log.wanting_snapshot.borrow_mut().insert(id);
                continue;
            }
            let last =
                applied.min(log.index_within(subscriber.acknowledged.max(log.base_index()), WINDOW_BYTES));
            while subscriber.sent < last
                && let Some(room_bytes) = host.flow.admit(Route { group: self.group, from: self.id, to: id })
            {
                let (after, read_before) = (subscriber.sent, log.read_bytes());
                let entries = log.entries_to_send(after + 1..last + 1, room_bytes.min(MESSAGE_BYTES))?;
                subscriber.sent += entries.len() as u64;
                let bytes = log.bytes_between(after, subscriber.sent);
                host.flow.note_sent(id.node(), bytes, log.read_bytes() - read_before);
                let entries = entries
                    .into_iter()
                    .map(|entry| (entry.term, EntryKind::of(&entry), entry.data))
                    .collect();
                messages.push((id, Body::Feed { after, entries }));
            }
        }
        messages.into_iter().for_each(|(to, body)| self.send(host, to, body, false));
        Ok(())
    }

    pub(super) fn awaits_snapshot(&self, observer: ReplicaId) -> bool {
        let subscriber = self.feed.subscribers.get(&observer);
        subscriber.is_some_and(|subscriber| subscriber.linked && subscriber.sent < self.log().base_index())
    }

    /// The lowest index that a linked observer has been sent.
    pub(super) fn slowest_subscriber(&self) -> u64 {
        let linked = self.feed.subscribers.values().filter(|subscriber| subscriber.linked);
        linked.map(|subscriber| subscriber.sent).min().unwrap_or(u64::MAX)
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
