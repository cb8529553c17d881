//! Taking what comes from other nodes to the parts that it concerns, and telling them of this node.

use std::sync::Arc;

use control::HeartbeatChange;
use protocol::{Heartbeat, Member, NodeId, NodeMessage, Topology, VersionRange};
use replication::Fault;
use storage::record_bytes;

use super::Node;
use crate::peer_message::Payload;
use crate::{Output, PeerMessage, heartbeat};

impl Node {
    /// A data link is an ordered, reliable stream. Any loss must show as down, then up, on both sides.
    pub fn link_up(&mut self, peer: Member, versions: VersionRange) {
        let node = peer.id;
        self.link_down(node);
        self.cluster.link_up(peer, versions);
        self.subscriptions.borrow_mut().link_up(node);
        self.detect_failures();
        self.outbox.send(node, NodeMessage::Heartbeat(self.heartbeat.get().clone().into()));
        self.outbox.send(node, NodeMessage::Addresses(self.cluster.known_addresses()));
        self.greet(node);
        self.groups.replicas.link_changed(node, true);
    }

    pub fn link_down(&mut self, peer: NodeId) {
        if self.cluster.link_down(peer) {
            self.detect_failures();
            self.groups.replicas.link_changed(peer, false);
            self.survivor.iter_mut().for_each(|survivor| survivor.link_down(peer));
            self.subscriptions.borrow_mut().link_down(peer);
            self.groups.leaderships.link_down(peer);
        }
    }

    pub fn receive(&mut self, from: NodeId, message: PeerMessage) -> Result<(), Fault> {
        if !self.cluster.peers.is_linked(from) {
            return Ok(());
        }
        if message.since() > self.config.versions.newest {
            tracing::error!(
                "node {from} sent a message of protocol version {}, which this build lacks",
                message.since()
            );
            return Ok(());
        }
        match message.0 {
            Payload::Replica(message) if message.sender() == from => self.groups.replicas.receive(message)?,
            Payload::Replica(_) => {}
            Payload::Packed(_) => message.unpacked().map_or(Ok(()), |message| self.receive(from, message))?,
            Payload::Node(message) => self.dispatch(from, message),
            Payload::Inventory(inventory) => {
                if let Some(survivor) = &mut self.survivor {
                    survivor.receive(from, *inventory);
                }
            }
        }
        Ok(())
    }

    /// It is enough to hand heartbeats in before the next turn: they need not wake the loop.
    pub fn receive_heartbeat(&mut self, from: NodeId, heartbeat: &[u8]) {
        if let Ok(heartbeat) = postcard::from_bytes(heartbeat) {
            self.dispatch_heartbeat(from, heartbeat);
        }
    }

    /// A message from one part of this node to another takes the same way as one from a peer.
    pub(super) fn receive_own_messages(&mut self) {
        while let Some(message) = self.outbox.to_self.pop_front() {
            self.dispatch(self.outbox.me, message);
        }
    }

    fn dispatch(&mut self, from: NodeId, message: NodeMessage) {
        let leaderships = &mut self.groups.leaderships;
        match message {
            NodeMessage::Batch(batch) => leaderships.receive_batch(from, batch, &mut self.outbox),
            NodeMessage::Answer(answer) => self.router.receive(answer, &mut self.cluster.peers),
            NodeMessage::Transaction(message) => leaderships.receive_txn_message(from, message),
            NodeMessage::Unwatch(group, caller, keys) => {
                leaderships.with(group, |leading| leading.unwatch(caller, keys))
            }
            NodeMessage::Unpin(group, caller) => leaderships.with(group, |leading| leading.unpin(caller)),
            NodeMessage::Unwait(group, waits) => leaderships.with(group, |leading| leading.unwait(waits)),
            NodeMessage::Wake(client) => self.sessions.wake_waiter(client),
            NodeMessage::PubSub(batch) => {
                self.subscriptions.borrow_mut().receive(from, batch, &mut self.outbox)
            }
            NodeMessage::PubSubAck(mark) => {
                self.subscriptions.borrow_mut().receive_ack(from, mark);
                self.sessions.wake_lagging();
            }
            NodeMessage::Broadcast(client, number, request) => {
                self.sessions.broadcast(from, client, number, request)
            }
            NodeMessage::BroadcastReply(client, number, reply) => {
                self.sessions.take_broadcast_reply(from, client, number, reply)
            }
            NodeMessage::Heartbeat(heartbeat) => self.dispatch_heartbeat(from, *heartbeat),
            NodeMessage::Clock(message) => self.cluster.timekeeper.receive(from, message),
            NodeMessage::TestGreeting => {
                tracing::info!("node {from} greets in the protocol version for tests")
            }
            NodeMessage::Topology(topology) => self.adopt(topology),
            NodeMessage::Addresses(addresses) => {
                self.addresses.learn(addresses);
                self.outputs.push(Output::Dial(self.addresses.to_dial(&self.cluster)));
            }
            NodeMessage::BootstrapProposal(topology) => {
                if self.cluster.membership.vote(from, topology) {
                    self.store_membership();
                }
                self.unfinished = true;
            }
            NodeMessage::BootstrapVote(vote) => {
                if let Some(first) = self.admin.receive_vote(from, vote.as_ref(), &mut self.outbox) {
                    self.adopt(first);
                }
                self.unfinished = true;
            }
            NodeMessage::Checksum(checksum) => {
                self.admin.receive_checksum(from, &checksum);
                self.unfinished = true;
            }
        }
    }

    fn dispatch_heartbeat(&mut self, from: NodeId, heartbeat: Heartbeat) {
        if self.cluster.is_of_another_cluster(&heartbeat) {
            return;
        }
        let was_alive = self.cluster.peers.is_alive(from);
        // A claim stands in for Raft's heartbeat of its group.
        for claim in self.cluster.receive_heartbeat(from, heartbeat).iter().flat_map(|newest| &newest.claims)
        {
            self.groups.replicas.receive_heartbeat(from, claim.group, claim.term);
        }
        if !was_alive {
            self.detect_failures();
        }
        self.groups.mark_freshness(from, &self.cluster);
        self.cluster.membership.gossip(&mut self.cluster.peers, &mut self.outbox);
    }

    pub(super) fn detect_failures(&mut self) {
        let alive =
            self.cluster.peers.detect_failures(self.cluster.now_ms(), self.cluster.timeouts.election_ms);
        self.subscriptions.borrow_mut().set_alive(&alive);
        self.groups.follow_peers(alive, &self.cluster.peers);
    }

    /// Goes by a committed topology from now on, if it is newer and concerns this node.
    ///
    /// Replicas are opened and erased only once it is on disk.
    pub(super) fn adopt(&mut self, topology: Arc<Topology>) {
        if !self.cluster.membership.would_adopt(&topology) {
            return;
        }
        if let Some(survivor) = self.survivor.as_mut().filter(|_| !topology.has_admitted(self.outbox.me)) {
            return survivor.mark_left_out();
        }
        // These clients logged in under the initial rules, which this cluster has changed.
        if self.cluster.topology().is_none() && topology.users.revision() > 0 {
            self.sessions.close_all();
        }
        if topology.users.revision() != self.users().revision() {
            self.sessions.wake_all();
        }
        let has_risen = topology.cluster_version > self.cluster.cluster_version();
        self.cluster.membership.adopt(topology.clone());
        if has_risen {
            topology.nodes.keys().for_each(|&node| self.greet(node));
        }
        self.store_membership();
        self.survivor = None;
        self.addresses.forget_gossip();
        self.sessions.wake_lagging();
        self.announce_topology();
        self.cluster.membership.gossip(&mut self.cluster.peers, &mut self.outbox);
        self.publish_heartbeat();
    }

    /// Only a member is sure to support the cluster version.
    fn greet(&mut self, node: NodeId) {
        let greeting = NodeMessage::TestGreeting;
        if self.cluster.topology().is_some_and(|topology| {
            greeting.since() <= topology.cluster_version && topology.nodes.contains_key(&node)
        }) {
            self.outbox.send(node, greeting);
        }
    }

    pub(super) fn store_membership(&mut self) {
        self.groups.replicas.set_node_state(self.cluster.membership.encode());
        self.unfinished = true;
    }

    /// Tells the driver which cluster this node is in, and whom to link to.
    pub(super) fn announce_topology(&mut self) {
        self.outputs.extend(
            self.cluster
                .topology()
                .map(|topology| Output::Joined(topology.cluster, topology.cluster_version)),
        );
        self.outputs.push(Output::Dial(self.addresses.to_dial(&self.cluster)));
    }

    /// Call whenever something in the heartbeat may have changed.
    pub(super) fn publish_heartbeat(&mut self) {
        let Self { condition, cluster, groups, survivor, router, sessions, .. } = self;
        let next = heartbeat::collect(condition, cluster, groups, survivor.as_ref(), router, sessions);
        let change = self.heartbeat.publish(next, cluster, &mut self.outbox);
        if change != HeartbeatChange::None {
            self.outputs.push(Output::Heartbeat(record_bytes(self.heartbeat.get())));
        }
        self.unfinished |= change == HeartbeatChange::Urgent;
    }
}
