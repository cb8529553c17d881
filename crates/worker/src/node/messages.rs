//! Taking what comes from other nodes to the parts that it concerns, and telling them of this node.

use std::sync::Arc;

use control::HeartbeatChange;
use disaster_recovery::Survivor;
use protocol::{Heartbeat, MAIN_WORKER, Member, NodeId, NodeMessage, Topology, VersionRange};
use replication::Fault;
use storage::record_bytes;

use super::Node;
use crate::peer_message::Payload;
use crate::worker::Former;
use crate::{Output, PeerMessage, Worker, heartbeat};

impl Node {
    /// A data link is an ordered, reliable stream. Any loss must show as down, then up, on both sides.
    pub fn link_up(&mut self, peer: Member, versions: VersionRange) {
        let node = peer.id;
        self.link_down(node);
        self.worker.cluster.link_up(peer, versions);
        self.worker.shared.subscriptions.lock().link_up(node);
        self.detect_failures();
        self.worker.outbox.send(node, NodeMessage::Heartbeat(self.heartbeat.get().clone().into()));
        self.worker.outbox.send(node, NodeMessage::Addresses(self.worker.cluster.known_addresses()));
        self.greet(node);
        self.worker.link_changed(node, true);
        self.workers.tell(&mut self.worker);
    }

    pub fn link_down(&mut self, peer: NodeId) {
        if self.worker.cluster.link_down(peer) {
            self.detect_failures();
            self.worker.link_changed(peer, false);
            self.survivor.iter_mut().for_each(|survivor| survivor.link_down(peer));
            self.worker.shared.subscriptions.lock().link_down(peer);
            // What other workers have sent over it must not go out on the next.
            self.outputs.retain(|output| !matches!(output, Output::Send { to, .. } if *to == peer));
            self.workers.tell(&mut self.worker);
        }
    }

    pub fn receive(&mut self, from: NodeId, message: PeerMessage) -> Result<(), Fault> {
        if !self.worker.cluster.peers.is_linked(from) {
            return Ok(());
        }
        if message.since() > self.worker.config.versions.newest {
            tracing::error!(
                "node {from} sent a message of protocol version {}, which this build lacks",
                message.since()
            );
            return Ok(());
        }
        match message.0 {
            Payload::Replica(message) if message.sender() == from => {
                self.worker.dispatch_to_replica(message)?
            }
            Payload::Replica(_) => {}
            Payload::Packed(_) => message.unpacked().map_or(Ok(()), |message| self.receive(from, message))?,
            Payload::Node(message) => {
                self.worker.dispatch(from, message);
                self.take_from_workers();
            }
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

    /// Takes the messages that are for no worker.
    pub(super) fn dispatch(&mut self, from: NodeId, message: NodeMessage) {
        match message {
            NodeMessage::PubSub(batch) => {
                self.worker.shared.subscriptions.lock().receive(from, batch, &mut self.worker.outbox)
            }
            NodeMessage::PubSubAck(mark) => self.worker.shared.subscriptions.lock().receive_ack(from, mark),
            NodeMessage::Heartbeat(heartbeat) => self.dispatch_heartbeat(from, *heartbeat),
            NodeMessage::Clock(message) => self.worker.cluster.timekeeper.receive(from, message),
            NodeMessage::TestGreeting => {
                tracing::info!("node {from} greets in the protocol version for tests")
            }
            NodeMessage::Topology(topology) => self.adopt(topology),
            NodeMessage::Addresses(addresses) => {
                self.addresses.learn(addresses);
                self.outputs.push(Output::Dial(self.addresses.to_dial(&self.worker.cluster)));
            }
            NodeMessage::BootstrapProposal(topology) => {
                if self.worker.cluster.membership.vote(from, topology) {
                    self.store_membership();
                }
                self.worker.unfinished = true;
            }
            NodeMessage::BootstrapVote(vote) => {
                if let Some(first) = self.admin.receive_vote(from, vote.as_ref(), &mut self.worker.outbox) {
                    self.adopt(first);
                }
                self.worker.unfinished = true;
            }
            NodeMessage::Checksum(checksum) => {
                self.admin.receive_checksum(from, &checksum);
                self.worker.unfinished = true;
            }
            other => unreachable!("{other:?} is for a worker"),
        }
    }

    fn dispatch_heartbeat(&mut self, from: NodeId, heartbeat: Heartbeat) {
        if self.worker.cluster.is_of_another_cluster(&heartbeat) {
            return;
        }
        let was_alive = self.worker.cluster.peers.is_alive(from);
        if self.worker.cluster.receive_heartbeat(from, heartbeat).is_none() {
            return;
        }
        if !was_alive {
            self.detect_failures();
        }
        // Heartbeats that piled up while this node was stalled are older than they look.
        let heard = (
            from,
            Some(self.worker.cluster.clock.steady_ms).filter(|_| !self.worker.cluster.clock.just_resumed()),
        );
        self.worker.hear(heard);
        self.workers.note_heartbeat(heard);
        self.worker.cluster.membership.gossip(&mut self.worker.cluster.peers, &mut self.worker.outbox);
    }

    pub(super) fn detect_failures(&mut self) {
        let Worker { cluster, shared, groups, .. } = &mut self.worker;
        cluster.peers.detect_failures(cluster.now_ms(), cluster.timeouts.election_ms);
        shared.subscriptions.lock().set_alive(&cluster.peers.alive());
        groups.follow_peers(&cluster.peers);
    }

    /// Goes by a committed topology from now on, if it is newer and concerns this node.
    ///
    /// Replicas are opened and erased only once it is on disk.
    pub(super) fn adopt(&mut self, topology: Arc<Topology>) {
        if !self.worker.cluster.membership.would_adopt(&topology) {
            return;
        }
        if let Some(survivor) =
            self.survivor.as_mut().filter(|_| !topology.has_admitted(self.worker.outbox.me))
        {
            return survivor.mark_left_out();
        }
        let former = Former::of(self.worker.cluster.topology());
        let has_risen = topology.cluster_version > self.worker.cluster.cluster_version();
        self.worker.cluster.membership.adopt(topology.clone());
        Arc::make_mut(&mut self.worker.assignment).extend(&topology, self.worker.outbox.me);
        self.worker.follow_topology(former);
        if has_risen {
            topology.nodes.keys().for_each(|&node| self.greet(node));
        }
        self.store_membership();
        self.survivor = None;
        self.addresses.forget_gossip();
        self.announce_topology();
        self.worker.cluster.membership.gossip(&mut self.worker.cluster.peers, &mut self.worker.outbox);
        self.publish_heartbeat();
        // Before any message for a group that is new in it.
        self.workers.tell(&mut self.worker);
    }

    /// Only a member is sure to support the cluster version.
    fn greet(&mut self, node: NodeId) {
        let greeting = NodeMessage::TestGreeting;
        if self.worker.cluster.topology().is_some_and(|topology| {
            greeting.since() <= topology.cluster_version && topology.nodes.contains_key(&node)
        }) {
            self.worker.outbox.send(node, greeting);
        }
    }

    pub(super) fn store_membership(&mut self) {
        self.worker.groups.replicas.set_node_state(self.worker.cluster.membership.encode());
        self.worker.unfinished = true;
    }

    /// Tells the driver which cluster this node is in, and whom to link to.
    pub(super) fn announce_topology(&mut self) {
        self.worker
            .cluster
            .topology()
            .inspect(|topology| self.worker.shared.subscriptions.lock().set_notified(topology.notified));
        self.outputs.extend(
            self.worker
                .cluster
                .topology()
                .map(|topology| Output::Joined(topology.cluster, topology.cluster_version)),
        );
        self.outputs.push(Output::Dial(self.addresses.to_dial(&self.worker.cluster)));
    }

    /// Call whenever something in the heartbeat may have changed.
    pub(super) fn publish_heartbeat(&mut self) {
        self.workers.reports[MAIN_WORKER] = self.worker.report();
        let mut next = heartbeat::collect(&self.facts, &self.worker, &self.workers.reports);
        next.replaces_damaged = self.damaged_directories.are_kept();
        next.recovery_warning = self.survivor.as_ref().map(Survivor::warning).or(next.recovery_warning);
        let change = self.heartbeat.publish(next, &mut self.worker.cluster, &mut self.worker.outbox);
        if change != HeartbeatChange::None {
            self.outputs.push(Output::Heartbeat(record_bytes(self.heartbeat.get())));
        }
        self.worker.unfinished |= change == HeartbeatChange::Urgent;
    }
}
