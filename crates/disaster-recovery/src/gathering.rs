//! Hearing every survivor out, before one of them decides how the cluster goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use control::Peers;
use protocol::{NodeId, NodeRecord, Role, Topology};
use replication::{Fault, Replicas};
use storage::record_bytes;

use super::inventory::{Inventory, SurvivingReplica};
use super::successor::successor;

/// The version that a survivor shows until the successor topology reaches it. Any real one is newer.
const UNDECIDED: u64 = 0;

pub struct Gathering {
    /// Stands in for the topology meanwhile, so that users are checked and commands wait for leaders.
    pub interim: Arc<Topology>,
    me: NodeId,
    lost_names: BTreeSet<String>,
    /// Of this node, and of those that are linked to it.
    inventories: BTreeMap<NodeId, Inventory>,
    /// What this node has decided. Nobody may hear of it before it is on disk.
    pub decision: Option<Arc<Topology>>,
    /// Whether the others have decided without knowing of this node.
    pub is_left_out: bool,
    logged_obstacle: Option<String>,
}

impl Gathering {
    pub fn begin(
        held: &Topology,
        lost_names: BTreeSet<String>,
        me: NodeId,
        replicas: &mut Replicas,
    ) -> Result<Self, Fault> {
        // From names, because survivors may know a name by different ids, or not at all.
        let cluster = xxhash_rust::xxh3::xxh3_64(&record_bytes(&(held.cluster, &lost_names)));
        let own = Inventory::take(Arc::new(Topology { cluster, ..held.clone() }), me, replicas)?;
        let mut interim = Topology { cluster, version: UNDECIDED, ..held.clone() };
        let lost = interim.nodes.values_mut().filter(|record| lost_names.contains(&record.member.name));
        lost.for_each(|record| record.leaving = Some(UNDECIDED));
        Ok(Self {
            interim: Arc::new(interim),
            me,
            lost_names,
            inventories: [(me, own)].into(),
            decision: None,
            is_left_out: false,
            logged_obstacle: None,
        })
    }

    pub fn receive(&mut self, from: NodeId, inventory: Inventory) {
        if inventory.newest.cluster != self.interim.cluster || self.decision.is_some() {
            return;
        }
        if inventory.newest.version > self.newest().version {
            self.inventories.entry(self.me).and_modify(|own| own.newest = inventory.newest.clone());
        }
        self.inventories.insert(from, inventory);
    }

    pub fn link_down(&mut self, peer: NodeId) {
        self.inventories.remove(&peer);
    }

    /// Sends the inventory to the survivors that lack it, and again when it names a newer topology.
    pub fn spread(&self, peers: &mut Peers, mut send: impl FnMut(NodeId, &Inventory)) {
        let (own, undecided) = (&self.inventories[&self.me], Some((self.interim.cluster, UNDECIDED)));
        for peer in peers.iter_mut().filter(|peer| peer.member.id != self.me) {
            let is_gathering =
                peer.heartbeat.as_ref().is_some_and(|heartbeat| heartbeat.topology == undecided);
            if is_gathering && peer.topology_sent < own.newest.version {
                peer.topology_sent = own.newest.version;
                send(peer.member.id, own);
            }
        }
    }

    /// The successor topology, if it is for this node to make and nothing is missing.
    pub fn decide(&self, peers: &Peers) -> Option<Topology> {
        let decider = self.awaited().min_by_key(|record| (record.leaving.is_some(), record.member.id))?;
        if decider.member.id != self.me || self.obstacle().is_some() {
            return None;
        }
        let mut next = Topology::clone(self.newest());
        // A node that was down when it was removed may still have the only copy of something.
        for (&node, inventory) in &self.inventories {
            if !inventory.replicas.is_empty() && next.removed.remove(&node) {
                let member = peers.get(node)?.member.clone();
                next.nodes.insert(node, NodeRecord { member, leaving: Some(next.version) });
            }
        }
        let lost = next
            .nodes
            .values()
            .filter(|record| self.is_lost(record))
            .map(|record| record.member.id)
            .collect();
        let replicas =
            self.replicas().filter(|replica| next.nodes.contains_key(&replica.id.node())).collect();
        Some(successor(next, &lost, replicas))
    }

    pub fn is_alone(&self) -> bool {
        self.awaited().count() == 1
    }

    pub fn log_new_obstacle(&mut self) {
        let obstacle = self.obstacle();
        if let Some(text) = obstacle.as_ref().filter(|_| obstacle != self.logged_obstacle) {
            tracing::warn!("{text}");
        }
        self.logged_obstacle = obstacle;
    }

    /// What the operator must see to before the cluster can go on.
    pub fn obstacle(&self) -> Option<String> {
        let newest = self.newest();
        if self.is_left_out {
            return Some(format!(
                "The recovery went on without node {}, which joined after all that the other survivors knew. \
                 Its directory is untouched, and may hold the only copy of acknowledged writes: keep it. To read \
                 them, recover the nodes that were left out as a cluster of their own.",
                newest.name_of(self.me)
            ));
        }
        let is_unheard = |record: &&NodeRecord| {
            self.inventories.get(&record.member.id).is_none_or(|heard| heard.newest.version != newest.version)
        };
        let unheard: BTreeSet<_> =
            self.awaited().filter(is_unheard).map(|record| &*record.member.name).collect();
        if !unheard.is_empty() {
            return Some(format!(
                "The recovery waits for {}. Run `ringleader recover` there with --lost {}, and start the node. If \
                 it is lost too, stop the survivors and recover them again with the longer list.",
                Vec::from_iter(unheard).join(", "),
                Vec::from_iter(self.lost_names.iter().cloned()).join(","),
            ));
        }
        if self.awaited().all(|record| record.member.role != Role::Voter) {
            return Some("The recovery can't go on, because no voter survives.".into());
        }
        self.inventories.iter().find_map(|(&node, inventory)| {
            let (group, cause) = inventory.damaged.iter().find(|(damaged, _)| {
                newest.data_groups().any(|(group, _)| group == *damaged)
                    && self.replicas().all(|replica| replica.group != *damaged)
            })?;
            Some(format!(
                "The recovery waits, because the only replica of group {group} is on node {}: {cause}. To go on \
                 without its keys, stop that node, move that store's directory away, and start it again.",
                newest.name_of(node)
            ))
        })
    }

    fn newest(&self) -> &Arc<Topology> {
        &self.inventories[&self.me].newest
    }

    fn replicas(&self) -> impl Iterator<Item = &SurvivingReplica> {
        self.inventories.values().flat_map(|inventory| &inventory.replicas)
    }

    /// The survivors that may hold data.
    fn awaited(&self) -> impl Iterator<Item = &NodeRecord> {
        self.newest()
            .nodes
            .values()
            .filter(|record| record.member.role != Role::Router && !self.is_lost(record))
    }

    fn is_lost(&self, record: &NodeRecord) -> bool {
        let (newest, is_heard) =
            (self.newest(), |record: &NodeRecord| self.inventories.contains_key(&record.member.id));
        // The list can't name the former holder of a name that a survivor has now.
        let is_superseded = record.leaving.is_some()
            && newest.nodes.values().any(|other| other.member.name == record.member.name && is_heard(other));
        let is_given_up =
            self.lost_names.contains(&record.member.name) || newest.abandoned.contains(&record.member.id);
        !is_heard(record) && (is_given_up || is_superseded)
    }
}
