//! What the clients of all nodes listen to, and getting messages and invalidations to their nodes.
//!
//! Every node keeps every node's topics, so any node can count receivers and sends only where needed.
//! All of it lives in memory, and is sent again over each new link.

mod inbox;
mod link;
mod shared;
mod signals;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use commands::{Classes, Connection, Event, Interest, Message, TopicKind, pattern_covers};
use protocol::{
    NodeId, NodeMessage, Outbox, PubSubBatch, PubSubItem, PubSubMark, node_tag, worker_of_client,
};

pub use self::inbox::Delivered;
use self::inbox::Inbox;
use self::link::{CONGESTED_BYTES, Link};
pub use self::shared::SharedSubscriptions;
use self::signals::Signals;

/// By name and node: how many connections listen.
type Topics = BTreeMap<Bytes, BTreeMap<NodeId, usize>>;

pub struct Subscriptions {
    me: NodeId,
    buffer_bytes: usize,
    topics: [Topics; TopicKind::COUNT],
    /// Counts the changes to this node's topics.
    revision: u64,
    /// The keyspace notifications that are switched on.
    notified: Classes,
    links: BTreeMap<NodeId, Link>,
    /// One for each worker.
    inboxes: Vec<Inbox>,
    /// The batches of other nodes, each with how far every inbox must be delivered before it is acknowledged.
    /// So its publishers wait meanwhile.
    unacked: VecDeque<(NodeId, PubSubMark, Vec<u64>)>,
    /// The workers, as bits, whose sessions wait for acknowledgements or deliveries.
    waiting: u64,
    signals: Arc<Signals>,
}

impl Subscriptions {
    fn new(me: NodeId, workers: usize, buffer_bytes: usize, signals: Arc<Signals>) -> Self {
        let (topics, revision, notified, links, unacked, waiting) = Default::default();
        let inboxes = (0..workers).map(|_| Inbox::default()).collect();
        Self { me, buffer_bytes, topics, revision, notified, links, inboxes, unacked, waiting, signals }
    }

    pub fn set_notified(&mut self, notified: Classes) {
        self.notified = notified;
        self.publish_interest();
    }

    pub fn names(&self, kind: TopicKind) -> Vec<Bytes> {
        self.of(kind).keys().cloned().collect()
    }

    pub fn listeners(&self, kind: TopicKind, name: &[u8]) -> usize {
        self.of(kind).get(name).map_or(0, |nodes| nodes.values().sum())
    }

    pub fn receivers(&self, kind: TopicKind, channel: &[u8]) -> usize {
        self.reached(kind, channel).map(|(_, count)| count).sum()
    }

    /// Records that a connection of `worker` has begun or ceased to listen to a topic, and tells the other nodes.
    ///
    /// Returns the revision of this node's topics that has the change.
    pub fn listen(&mut self, worker: usize, kind: TopicKind, name: Bytes, listens: bool) -> u64 {
        let step = |count: usize| if listens { count + 1 } else { count - 1 };
        self.inboxes[worker].listeners = step(self.inboxes[worker].listeners);
        let count =
            step(self.of(kind).get(&name).and_then(|nodes| nodes.get(&self.me)).copied().unwrap_or(0));
        self.links.values_mut().for_each(|link| link.enqueue(PubSubItem::Topic(kind, name.clone(), count)));
        self.signals.note_unsent();
        self.set(self.me, kind, name, count);
        self.revision += 1;
        self.revision
    }

    fn is_acked_by_all(&self, revision: u64) -> bool {
        self.links.values().all(|link| !link.is_alive || link.acked.revision >= revision)
    }

    /// Sends a committed event to the nodes that want it.
    pub fn distribute(&mut self, event: Event) {
        let (nodes, item): (BTreeSet<_>, _) = match event {
            Event::Message(message) => return self.publish(message),
            Event::Key { name, db, key } => {
                return self.notified.messages(&name, db, &key).for_each(|message| self.publish(message));
            }
            Event::Changed { key, by } => {
                (self.trackers(|prefix| key.starts_with(prefix)), PubSubItem::Changed(key, by))
            }
            Event::AllChanged => (self.trackers(|_| true), PubSubItem::AllChanged),
        };
        nodes.into_iter().for_each(|node| self.enqueue(node, item.clone()));
    }

    pub fn publish(&mut self, message: Message) {
        let nodes: BTreeSet<_> = self.reached(message.kind, &message.channel).map(|(node, _)| node).collect();
        nodes.into_iter().for_each(|node| self.enqueue(node, PubSubItem::Message(message.clone())));
    }

    /// Sends a client's invalidations to the connection with this public id. `None` stands for all keys.
    pub fn redirect(&mut self, public_id: u64, keys: Option<Vec<Bytes>>) {
        if let Some(node) = self.node_of(public_id) {
            self.enqueue(
                node,
                PubSubItem::Redirected(Connection::public_id_of(node_tag(node), public_id), keys),
            );
        }
    }

    pub fn node_of(&self, public_id: u64) -> Option<NodeId> {
        let tag = Connection::node_tag_in(public_id);
        [self.me].into_iter().chain(self.links.keys().copied()).find(|&node| node_tag(node) == tag)
    }

    pub fn link_up(&mut self, node: NodeId) {
        let mut link = Link::new();
        for kind in TopicKind::ALL {
            let own = self.of(kind).iter().filter_map(|(name, nodes)| Some((name, *nodes.get(&self.me)?)));
            own.for_each(|(name, count)| link.enqueue(PubSubItem::Topic(kind, name.clone(), count)));
        }
        link.enqueue(PubSubItem::Resync);
        self.links.insert(node, link);
        self.signals.note_unsent();
    }

    pub fn link_down(&mut self, node: NodeId) {
        self.links.remove(&node);
        // The marks of one link mean nothing on the next.
        self.unacked.retain(|(from, ..)| *from != node);
        for topics in &mut self.topics {
            topics.retain(|_, nodes| nodes.remove(&node).is_none() || !nodes.is_empty());
        }
        self.publish_interest();
    }

    /// Nobody waits for a stalled node, so it may act on old topics. It gets a `Resync` when it is back.
    pub fn set_alive(&mut self, alive: &BTreeSet<NodeId>) {
        for (node, link) in &mut self.links {
            let is_alive = alive.contains(node);
            if !std::mem::replace(&mut link.is_alive, is_alive) && is_alive {
                link.enqueue(PubSubItem::Resync);
                self.signals.note_unsent();
            }
        }
    }

    pub fn receive(&mut self, from: NodeId, batch: PubSubBatch, outbox: &mut Outbox) {
        if batch.items.iter().any(|item| matches!(item, PubSubItem::Topic(..) | PubSubItem::Resync)) {
            outbox.send(from, NodeMessage::PubSubAck(batch.mark.of_topics()));
        }
        for item in batch.items {
            match item {
                PubSubItem::Topic(kind, name, count) => self.set(from, kind, name, count),
                PubSubItem::Resync => self.enqueue(from, PubSubItem::AllChanged),
                item => self.put_in_inboxes(item, Inbox::push),
            }
        }
        self.unacked.push_back((from, batch.mark, self.inboxes.iter().map(|inbox| inbox.pushed).collect()));
        self.signals.note_unsent();
    }

    pub fn receive_ack(&mut self, by: NodeId, mark: PubSubMark) {
        self.links.entry(by).and_modify(|link| link.acknowledge(mark));
        if self.links.get(&by).is_some_and(Link::has_unsent) {
            self.signals.note_unsent();
        }
        self.signals.release(std::mem::take(&mut self.waiting));
    }

    fn end_delivery(&mut self, worker: usize, delivered: Delivered) {
        let (inbox, has_advanced) = (&mut self.inboxes[worker], delivered.items > 0);
        let was_congested = inbox.bytes > CONGESTED_BYTES;
        inbox.end_delivery(delivered);
        if was_congested && inbox.bytes <= CONGESTED_BYTES {
            self.signals.release(std::mem::take(&mut self.waiting));
        }
        if !inbox.items.is_empty() {
            self.signals.note_items(worker);
        }
        if has_advanced && !self.unacked.is_empty() {
            self.signals.note_unsent();
        }
    }

    fn send_batches(&mut self, outbox: &mut Outbox) {
        let is_delivered = |(.., ends): &mut (_, _, Vec<u64>)| {
            self.inboxes.iter().zip(ends).all(|(inbox, end)| inbox.delivered >= *end)
        };
        while let Some((from, mark, _)) = self.unacked.pop_front_if(is_delivered) {
            outbox.send(from, NodeMessage::PubSubAck(mark));
        }
        for (&node, link) in self.links.iter_mut().filter(|(_, link)| link.has_unsent()) {
            outbox.send(node, NodeMessage::PubSub(link.take_batch(self.revision)));
        }
    }

    fn backlog_bytes(&self) -> usize {
        let live = self.links.values().filter(|link| link.is_alive);
        live.map(Link::backlog_bytes).chain(self.inboxes.iter().map(|inbox| inbox.bytes)).fold(0, usize::max)
    }

    fn publish_interest(&self) {
        let has = |kind| !self.of(kind).is_empty();
        let has_subscribers = has(TopicKind::Channel) || has(TopicKind::Pattern);
        self.signals.set_interest(Interest {
            notified: if has_subscribers { self.notified } else { Classes::default() },
            is_tracking: has(TopicKind::Prefix) || has(TopicKind::Reads),
        });
    }

    fn put_in_inboxes(&mut self, item: PubSubItem, put: fn(&mut Inbox, PubSubItem)) {
        let workers = self.inboxes.len();
        for (worker, inbox) in self.inboxes.iter_mut().enumerate() {
            let is_wanted = match item {
                PubSubItem::Redirected(client, _) => worker_of_client(client, workers) == worker,
                _ => inbox.listeners > 0,
            };
            if is_wanted {
                put(inbox, item.clone());
                self.signals.note_items(worker);
            }
        }
    }

    fn of(&self, kind: TopicKind) -> &Topics {
        &self.topics[kind as usize]
    }

    fn set(&mut self, node: NodeId, kind: TopicKind, name: Bytes, count: usize) {
        let topics = &mut self.topics[kind as usize];
        let nodes = topics.entry(name.clone()).or_default();
        if count > 0 {
            nodes.insert(node, count)
        } else {
            nodes.remove(&node)
        };
        if nodes.is_empty() {
            topics.remove(&name);
        }
        self.publish_interest();
    }

    fn reached(&self, kind: TopicKind, channel: &[u8]) -> impl Iterator<Item = (NodeId, usize)> {
        let patterns = self.of(TopicKind::Pattern).iter().take_while(move |_| kind == TopicKind::Channel);
        let matching =
            patterns.filter(|(pattern, _)| pattern_covers(pattern, channel)).map(|(_, nodes)| nodes);
        self.of(kind).get(channel).into_iter().chain(matching).flatten().map(|(&node, &count)| (node, count))
    }

    fn trackers(&self, wants: impl Fn(&[u8]) -> bool) -> BTreeSet<NodeId> {
        let topics = self.of(TopicKind::Reads).iter().chain(self.of(TopicKind::Prefix));
        topics.filter(|(prefix, _)| wants(prefix)).flat_map(|(_, nodes)| nodes.keys().copied()).collect()
    }

    fn enqueue(&mut self, node: NodeId, item: PubSubItem) {
        match self.links.get_mut(&node) {
            Some(link) => {
                link.enqueue_or_drop(item, self.buffer_bytes);
                self.signals.note_unsent();
            }
            None if node == self.me => self.put_in_inboxes(item, Inbox::push_or_drop),
            None => {}
        }
    }
}
