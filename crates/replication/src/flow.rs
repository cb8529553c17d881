//! Flow control for each link, over all the groups that share it.
//!
//! An entry on its way takes memory twice: in the sender's queue, and at the receiver until it is synced. So the
//! sender counts the bytes of entries, and puts a mark into the stream after each quarter of the link's window. The
//! receiver returns the mark once all before it is synced or dropped. No group's progress is involved, so one that is
//! stuck takes no room from the others.

use std::collections::{BTreeMap, VecDeque};

use ids::{NodeId, ReplicaId};
use ring::GroupId;

use crate::log::{READ_BYTES_AT_ONCE, SharedLog};
use crate::message::{Body, Envelope, Message};

/// What a peer is taken to have room for until it has said.
const FIRST_WINDOW_BYTES: u64 = 1 << 20;
/// A link has a share of the buffer for this long after a mark.
const BUSY_MS: u64 = 5_000;

/// The way from one replica of a group to another.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub group: GroupId,
    pub from: ReplicaId,
    pub to: ReplicaId,
}

impl Route {
    pub fn envelope(self, body: Body, urgent: bool) -> Envelope {
        let Self { group, from, to } = self;
        Envelope { to: to.node(), message: Message { group, from, to, body }, urgent }
    }
}

/// The sending side of one link.
struct Link {
    /// Marks go by any route that leads to the node.
    route: Route,
    /// Running totals: what was sent, what the last mark covers, and what the last returned one does.
    sent_bytes: u64,
    marked_bytes: u64,
    returned_bytes: u64,
    marked_ms: Option<u64>,
    peer_window_bytes: u64,
    /// How much of the log was read for it in this turn.
    read_bytes: u64,
    /// Groups that found no room take turns, a message each.
    waiting: VecDeque<GroupId>,
    granted: Option<GroupId>,
}

impl Link {
    fn new(route: Route) -> Self {
        Self {
            route,
            sent_bytes: 0,
            marked_bytes: 0,
            returned_bytes: 0,
            marked_ms: None,
            peer_window_bytes: FIRST_WINDOW_BYTES,
            read_bytes: 0,
            waiting: VecDeque::new(),
            granted: None,
        }
    }

    fn window_bytes(&self, share_bytes: u64) -> u64 {
        self.peer_window_bytes.min(share_bytes).max(1)
    }

    fn is_full(&self, share_bytes: u64) -> bool {
        self.sent_bytes - self.returned_bytes >= self.window_bytes(share_bytes)
    }

    fn has_room(&self, share_bytes: u64) -> bool {
        !self.is_full(share_bytes) && self.read_bytes < READ_BYTES_AT_ONCE
    }

    fn is_busy(&self, now_ms: u64) -> bool {
        self.returned_bytes < self.marked_bytes
            || self.marked_ms.is_some_and(|at_ms| now_ms - at_ms < BUSY_MS)
    }
}

/// A peer's [`Body::Mark`]. Sending it back tells the peer that the entries before it are synced here.
struct Mark {
    back: Route,
    bytes: u64,
    /// Send it back once this many batches of the log are synced. `None` until those entries are in a batch.
    batches: Option<u64>,
}

pub(crate) struct Flow {
    /// For all links in one direction.
    buffer_bytes: u64,
    /// What each link may have on its way from this node.
    share_bytes: u64,
    links: BTreeMap<NodeId, Link>,
    marks: VecDeque<Mark>,
    /// When each busy sender's last mark came.
    senders: BTreeMap<NodeId, u64>,
}

impl Flow {
    pub fn new(buffer_bytes: usize) -> Self {
        let buffer_bytes = buffer_bytes as u64;
        let (links, marks, senders) = Default::default();
        Self { buffer_bytes, share_bytes: share(buffer_bytes, 0), links, marks, senders }
    }

    /// How large a message may go by `route` now. After `None` the group comes up in [`Self::next_waiting`].
    pub fn admit(&mut self, route: Route) -> Option<u64> {
        let link = self.links.entry(route.to.node()).or_insert_with(|| Link::new(route));
        let is_next =
            link.granted.take_if(|group| *group == route.group).is_some() || link.waiting.is_empty();
        if is_next && link.has_room(self.share_bytes) {
            return Some(link.window_bytes(self.share_bytes) / 2);
        }
        if !link.waiting.contains(&route.group) {
            link.waiting.push_back(route.group);
        }
        None
    }

    /// Counts a message that was admitted, and how much of the log was read to make it.
    pub fn count_sent(&mut self, to: NodeId, bytes: u64, read_bytes: u64) {
        let link = self.links.get_mut(&to).expect("the message was admitted");
        link.sent_bytes += bytes;
        link.read_bytes += read_bytes;
    }

    /// While it is, messages that can be left out should be, or they would pile up behind a slow peer.
    pub fn is_full(&self, to: NodeId) -> bool {
        self.links.get(&to).is_some_and(|link| link.is_full(self.share_bytes))
    }

    pub fn begin_turn(&mut self) {
        self.links.values_mut().for_each(|link| link.read_bytes = 0);
    }

    /// A group that has waited for a link, and is now admitted to it.
    pub fn next_waiting(&mut self) -> Option<(GroupId, NodeId)> {
        let mut open = self.links.iter_mut().filter(|(_, link)| link.has_room(self.share_bytes));
        open.find_map(|(&node, link)| Some((*link.granted.insert(link.waiting.pop_front()?), node)))
    }

    /// Whether another turn would admit a group that waits.
    pub fn can_resume(&self) -> bool {
        self.links.values().any(|link| !link.waiting.is_empty() && !link.is_full(self.share_bytes))
    }

    /// Sends and returns the marks that are due. All that came in must be in the log's batches by now.
    pub fn end_turn(&mut self, log: &SharedLog, now_ms: u64, outbox: &mut Vec<Envelope>) {
        for link in self.links.values_mut() {
            if (link.sent_bytes - link.marked_bytes) * 4 >= link.window_bytes(self.share_bytes) {
                (link.marked_bytes, link.marked_ms) = (link.sent_bytes, Some(now_ms));
                outbox.push(link.route.envelope(Body::Mark { bytes: link.sent_bytes }, true));
            }
        }
        for mark in self.marks.iter_mut().rev().take_while(|mark| mark.batches.is_none()) {
            mark.batches = Some(log.batch_count());
        }
        let is_due = |mark: &mut Mark| mark.batches <= Some(log.synced.borrow().end());
        while let Some(Mark { back, bytes, .. }) = self.marks.pop_front_if(is_due) {
            let window_bytes = share(self.buffer_bytes, self.senders.len());
            outbox.push(back.envelope(Body::MarkReturned { bytes, window_bytes }, true));
        }
    }

    /// Takes the messages that are for the link, and gives back any other.
    pub fn receive(&mut self, message: Message, now_ms: u64) -> Option<Message> {
        let Message { group, from, to, .. } = message;
        match message.body {
            Body::Mark { bytes } => {
                self.senders.insert(from.node(), now_ms);
                self.marks.push_back(Mark {
                    back: Route { group, from: to, to: from },
                    bytes,
                    batches: None,
                });
            }
            Body::MarkReturned { bytes, window_bytes } => {
                let link = self.links.get_mut(&from.node())?;
                // A mark from before the link was reset may count more bytes than this link has carried.
                link.returned_bytes = link.returned_bytes.max(bytes.min(link.marked_bytes));
                link.peer_window_bytes = window_bytes;
            }
            _ => return Some(message),
        }
        None
    }

    /// Whatever was on its way is lost.
    pub fn link_changed(&mut self, node: NodeId) {
        self.links.remove(&node);
    }

    pub fn tick(&mut self, buffer_bytes: usize, now_ms: u64) {
        self.buffer_bytes = buffer_bytes as u64;
        self.senders.retain(|_, &mut marked_ms| now_ms - marked_ms < BUSY_MS);
        let busy = self.links.values().filter(|link| link.is_busy(now_ms)).count();
        self.share_bytes = share(self.buffer_bytes, busy);
    }
}

/// One link never gets all, so that there is room for the next.
fn share(buffer_bytes: u64, links: usize) -> u64 {
    buffer_bytes / links.max(2) as u64
}
