//! This node's place in a cluster, and the topology that it holds.

use std::sync::Arc;

use protocol::{NodeId, NodeMessage, Outbox, StoredMembership, Topology};

use crate::peers::Peers;

/// After a change, the caller writes [`Self::stored`] to the log, and calls [`Self::synced`] once that is on disk.
pub struct Membership {
    me: NodeId,
    stored: StoredMembership,
    /// What the node routes by: a member's topology, or the interim one of a recovery.
    topology: Option<Arc<Topology>>,
    /// The nodes that have proposed a first topology, and get this node's vote once it is on disk.
    proposers: Vec<NodeId>,
    /// Whether a topology was adopted since the last call of [`Self::synced`].
    has_adopted: bool,
}

impl Membership {
    /// `interim` stands in for the topology during a recovery.
    pub fn new(me: NodeId, stored: StoredMembership, interim: Option<Arc<Topology>>) -> Self {
        assert_eq!(interim.is_some(), matches!(stored, StoredMembership::Recovering { .. }));
        let topology = match &stored {
            StoredMembership::Member(topology) => Some(topology.clone()),
            _ => interim,
        };
        Self { me, stored, topology, proposers: Vec::new(), has_adopted: false }
    }

    pub fn stored(&self) -> &StoredMembership {
        &self.stored
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    /// Whether `topology` is a later version of the one held, or the first that admits this node.
    pub fn would_adopt(&self, topology: &Topology) -> bool {
        match self.topology() {
            Some(held) => held.cluster == topology.cluster && held.version < topology.version,
            None => topology.has_admitted(self.me),
        }
    }

    /// `topology` must be committed, and pass [`Self::would_adopt`].
    pub fn adopt(&mut self, topology: Arc<Topology>) {
        assert!(self.would_adopt(&topology), "topology {} is not newer", topology.version);
        log_member_changes(self.topology(), &topology, self.me);
        self.stored = StoredMembership::Member(topology.clone());
        self.topology = Some(topology);
        self.has_adopted = true;
    }

    /// Votes for the first topology of a new cluster, unless this node has voted or joined before.
    ///
    /// Returns whether [`Self::stored`] has changed.
    pub fn vote(&mut self, proposer: NodeId, proposal: Arc<Topology>) -> bool {
        self.proposers.push(proposer);
        let is_first = matches!(self.stored, StoredMembership::Alone);
        if is_first {
            self.stored = StoredMembership::Voted(proposal);
        }
        is_first
    }

    /// Sends the votes that waited for the disk. Returns whether replicas must now follow a new topology.
    pub fn synced(&mut self, outbox: &mut Outbox) -> bool {
        for proposer in self.proposers.drain(..) {
            let vote = match &self.stored {
                StoredMembership::Voted(topology) => Some(topology.clone()),
                _ => None,
            };
            outbox.send(proposer, NodeMessage::BootstrapVote(vote));
        }
        std::mem::take(&mut self.has_adopted)
    }

    /// Sends the topology to the peers whose heartbeats show an older one.
    pub fn gossip(&self, peers: &mut Peers, outbox: &mut Outbox) {
        let Some(topology) = &self.topology else { return };
        for peer in
            peers.iter_mut().filter(|peer| peer.member.id != self.me && peer.topology_sent < topology.version)
        {
            let is_behind = peer.heartbeat.as_ref().is_some_and(|heartbeat| match heartbeat.topology {
                Some((cluster, version)) => cluster == topology.cluster && version < topology.version,
                None => topology.has_admitted(peer.member.id),
            });
            if is_behind {
                peer.topology_sent = topology.version;
                outbox.send(peer.member.id, NodeMessage::Topology(topology.clone()));
            }
        }
    }
}

fn log_member_changes(held: Option<&Topology>, next: &Topology, me: NodeId) {
    if next.removed.contains(&me) && held.is_none_or(|held| !held.removed.contains(&me)) {
        return tracing::warn!(
            "this node was removed from the cluster; it only forwards now, and can be stopped"
        );
    }
    let Some(held) = held else {
        return tracing::info!(cluster = format!("{:016x}", next.cluster), "joined the cluster");
    };
    for record in next.nodes.values().filter(|record| !held.nodes.contains_key(&record.member.id)) {
        tracing::info!(name = record.member.name, id = %record.member.id, "a node joined");
    }
    for record in held.nodes.values().filter(|record| !next.nodes.contains_key(&record.member.id)) {
        tracing::info!(name = record.member.name, id = %record.member.id, "a node left");
    }
}
