//! What the clients of all nodes listen to, and getting messages and invalidations to their nodes.
//!
//! Every node keeps every node's topics, so any node can count receivers and sends only where needed.
//! All of it lives in memory, and is sent again over each new link.

mod inbox;
mod link;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use bytes::Bytes;
use commands::{Classes, Connection, Event, Interest, Message, TopicKind, pattern_covers};
use protocol::{NodeId, NodeMessage, Outbox, PubSubBatch, PubSubItem, PubSubMark, node_tag};

pub use self::inbox::Inbox;
use self::link::{CONGESTED_BYTES, CROWDED_BYTES, Link};

/// Transactions read it from their coroutine.
pub type SharedSubscriptions = Rc<RefCell<Subscriptions>>;

/// By name and node: how many connections listen.
type Topics = BTreeMap<Bytes, BTreeMap<NodeId, usize>>;

pub struct Subscriptions {
    me: NodeId,
    buffer_bytes: usize,
    topics: [Topics; TopicKind::COUNT],
    /// Counts the changes to this node's topics.
    pub revision: u64,
    /// The keyspace notifications that are switched on.
    pub notified: Classes,
    links: BTreeMap<NodeId, Link>,
    pub inbox: Inbox,
}

impl Subscriptions {
    pub fn shared(me: NodeId, buffer_bytes: usize) -> SharedSubscriptions {
        let (topics, notified, links, inbox) = Default::default();
        Rc::new(RefCell::new(Self { me, buffer_bytes, topics, revision: 0, notified, links, inbox }))
    }

    pub fn interest(&self) -> Interest {
        let has = |kind| !self.of(kind).is_empty();
        let has_subscribers = has(TopicKind::Channel) || has(TopicKind::Pattern);
        Interest {
            notified: if has_subscribers { self.notified } else { Classes::default() },
            is_tracking: has(TopicKind::Prefix) || has(TopicKind::Reads),
        }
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

    /// Records how many of this node's connections listen to a topic, and tells the others.
    pub fn set_own(&mut self, kind: TopicKind, name: Bytes, count: usize) {
        self.revision += 1;
        self.links.values_mut().for_each(|link| link.enqueue(PubSubItem::Topic(kind, name.clone(), count)));
        self.set(self.me, kind, name, count);
    }

    /// Whether every live node knows this node's topics as of `revision`.
    pub fn is_acked_by_all(&self, revision: u64) -> bool {
        self.links.values().all(|link| !link.is_alive || link.acked.revision >= revision)
    }

    /// Whether a client that has published should wait.
    pub fn is_congested(&self) -> bool {
        self.backlog_bytes() > CONGESTED_BYTES
    }

    /// Whether a client should wait even before its first message.
    pub fn is_crowded(&self) -> bool {
        self.backlog_bytes() > CROWDED_BYTES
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
    }

    pub fn link_down(&mut self, node: NodeId) {
        self.links.remove(&node);
        self.inbox.link_down(node);
        for topics in &mut self.topics {
            topics.retain(|_, nodes| nodes.remove(&node).is_none() || !nodes.is_empty());
        }
    }

    /// Nobody waits for a stalled node, so it may act on old topics. It gets a `Resync` when it is back.
    pub fn set_alive(&mut self, alive: &BTreeSet<NodeId>) {
        for (node, link) in &mut self.links {
            let is_alive = alive.contains(node);
            if !std::mem::replace(&mut link.is_alive, is_alive) && is_alive {
                link.enqueue(PubSubItem::Resync);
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
                item => self.inbox.push(item),
            }
        }
        self.inbox.end_batch(from, batch.mark);
    }

    pub fn receive_ack(&mut self, by: NodeId, mark: PubSubMark) {
        self.links.entry(by).and_modify(|link| link.acknowledge(mark));
    }

    pub fn has_work(&self) -> bool {
        self.inbox.can_deliver() || self.links.values().any(Link::has_unsent)
    }

    pub fn send_batches(&mut self, outbox: &mut Outbox) {
        for (&node, link) in self.links.iter_mut().filter(|(_, link)| link.has_unsent()) {
            outbox.send(node, NodeMessage::PubSub(link.take_batch(self.revision)));
        }
    }

    fn backlog_bytes(&self) -> usize {
        let live = self.links.values().filter(|link| link.is_alive);
        live.map(Link::backlog_bytes).fold(self.inbox.backlog_bytes(), usize::max)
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
            Some(link) => link.enqueue_or_drop(item, self.buffer_bytes),
            None if node == self.me => self.inbox.push_or_drop(item),
            None => {}
        }
    }
}
