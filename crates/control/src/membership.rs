//! This node's place in a cluster, and the topology that it holds.

use std::sync::Arc;

use bytes::Bytes;
use protocol::{NodeId, NodeMessage, Outbox, StoredMembership, Topology, VersionRange};

use crate::peers::Peers;

/// After a change, the caller writes [`Self::encode`] to the log, and calls [`Self::synced`] once that is on disk.
#[derive(Clone)]
pub struct Membership {
    me: NodeId,
    build: VersionRange,
    stored: StoredMembership,
    /// What the node routes by: a member's topology, or the interim one of a recovery.
    topology: Option<Arc<Topology>>,
    /// The nodes that have proposed a first topology, and get this node's vote once it is on disk.
    proposers: Vec<NodeId>,
    /// Whether a topology was adopted since the last call of [`Self::synced`].
    has_adopted: bool,
    /// The upgrade to which the record on disk binds this node, by the version that began it.
    promised_upgrade: Option<u64>,
}

impl Membership {
    /// `interim` stands in for the topology during a recovery.
    pub fn new(
        me: NodeId,
        build: VersionRange,
        stored: StoredMembership,
        interim: Option<Arc<Topology>>,
    ) -> Self {
        assert_eq!(interim.is_some(), matches!(stored, StoredMembership::Recovering { .. }));
        let topology = match &stored {
            StoredMembership::Member(topology) => Some(topology.clone()),
            _ => interim,
        };
        Self {
            me,
            build,
            stored,
            topology,
            proposers: Vec::new(),
            has_adopted: false,
            promised_upgrade: None,
        }
    }

    /// The protocol versions that this node supports.
    pub fn build(&self) -> VersionRange {
        self.build
    }

    pub fn encode(&self) -> Bytes {
        self.stored.encode(self.build)
    }

    pub fn promised_upgrade(&self) -> Option<u64> {
        self.promised_upgrade
    }

    pub fn stored(&self) -> &StoredMembership {
        &self.stored
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    /// Whether `topology` is a later version of the one held, or the first that admits this node.
    ///
    /// The cluster version can be beyond the build of a node that was removed, or was admitted and then went back.
    pub fn would_adopt(&self, topology: &Topology) -> bool {
        if !self.build.contains(topology.cluster_version) {
            return false;
        }
        match self.topology() {
            Some(held) => held.cluster == topology.cluster && held.version < topology.version,
            None => topology.has_admitted(self.me),
        }
    }

    /// `topology` must be committed, and pass [`Self::would_adopt`].
    pub fn adopt(&mut self, topology: Arc<Topology>) {
        assert!(self.would_adopt(&topology), "topology {} is not newer", topology.version);
        log_member_changes(self.topology(), &topology, self.me);
        if self.topology().is_some_and(|held| held.cluster_version < topology.cluster_version) {
            tracing::info!("the cluster version is now {}", topology.cluster_version);
        }
        self.stored = StoredMembership::Member(topology.clone());
        self.topology = Some(topology);
        self.has_adopted = true;
    }

    /// Votes for the first topology of a new cluster, unless this node has voted or joined before.
    ///
    /// Returns whether [`Self::stored`] has changed.
    pub fn vote(&mut self, proposer: NodeId, proposal: Arc<Topology>) -> bool {
        if !self.build.contains(proposal.cluster_version) {
            tracing::warn!(
                "this build lacks protocol version {}, at which an init began",
                proposal.cluster_version
            );
            return false;
        }
        self.proposers.push(proposer);
        let is_first = matches!(self.stored, StoredMembership::Alone);
        if is_first {
            self.stored = StoredMembership::Voted(proposal);
        }
        is_first
    }

    /// Sends the votes that waited for the disk. Returns whether replicas must now follow a new topology.
    pub fn synced(&mut self, outbox: &mut Outbox) -> bool {
        let upgrade = self.topology().and_then(|topology| topology.upgrade);
        self.promised_upgrade =
            upgrade.filter(|upgrade| self.build.contains(upgrade.target)).map(|upgrade| upgrade.version);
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
