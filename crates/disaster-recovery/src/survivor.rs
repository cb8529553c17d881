//! A node after `recover`: it exchanges inventories with the other survivors, until one of them decides how the
//! cluster goes on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use control::Peers;
use protocol::{NodeId, NodeRecord, Role, StoredMembership, Topology, VersionRange};
use replication::{Fault, Replicas};
use storage::record_bytes;

use crate::inventory::{Inventory, SurvivingReplica};
use crate::successor::successor;

/// The version that a survivor shows until the successor topology reaches it. Any real one is newer.
const UNDECIDED: u64 = 0;
/// A survivor that was down when others joined does not know to wait for them. They have this long to dial it.
const GRACE_MS: u64 = 3_000;
/// The same for one that knows of no other survivor, and so waits for nobody by name.
const LONE_GRACE_MS: u64 = 15_000;

enum Phase {
    /// Waiting for inventories, or for another survivor's decision.
    Collecting,
    /// The others have decided without knowing of this node.
    LeftOut,
    /// This node has made the successor topology. Nobody may hear of it before it is on disk.
    Decided(Arc<Topology>),
}

pub struct Survivor {
    me: NodeId,
    lost_names: BTreeSet<String>,
    interim: Arc<Topology>,
    /// Of this node, and of those that are linked to it.
    inventories: BTreeMap<NodeId, Inventory>,
    phase: Phase,
    logged_obstacle: Option<String>,
}

impl Survivor {
    /// `None` unless the node is recovering. None of its replicas may be open.
    pub fn resume(
        stored: &StoredMembership,
        me: NodeId,
        replicas: &mut Replicas,
    ) -> Result<Option<Self>, Fault> {
        let StoredMembership::Recovering { held, lost_names } = stored else { return Ok(None) };
        // Every survivor must derive the same id, so it hashes names: they may know a node by different ids.
        let cluster = xxhash_rust::xxh3::xxh3_64(&record_bytes(&(held.cluster, lost_names)));
        let held = Topology { cluster, ..Topology::clone(held) };
        let mut interim = Topology { version: UNDECIDED, ..held.clone() };
        let lost = interim.nodes.values_mut().filter(|record| lost_names.contains(&record.member.name));
        lost.for_each(|record| record.leaving = Some(UNDECIDED));
        Ok(Some(Self {
            me,
            lost_names: lost_names.clone(),
            interim: Arc::new(interim),
            inventories: [(me, Inventory::take(Arc::new(held), me, replicas)?)].into(),
            phase: Phase::Collecting,
            logged_obstacle: None,
        }))
    }

    /// Stands in for the topology meanwhile, so that users are checked and commands wait for leaders.
    pub fn interim_topology(&self) -> Arc<Topology> {
        self.interim.clone()
    }

    pub fn receive(&mut self, from: NodeId, inventory: Inventory) {
        if inventory.newest.cluster != self.interim.cluster || matches!(self.phase, Phase::Decided(_)) {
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
    pub fn send_inventory(&self, peers: &mut Peers, mut send: impl FnMut(NodeId, &Inventory)) {
        let (own, undecided) = (&self.inventories[&self.me], Some((self.interim.cluster, UNDECIDED)));
        for peer in peers.iter_mut().filter(|peer| peer.member.id != self.me) {
            let is_undecided =
                peer.heartbeat.as_ref().is_some_and(|heartbeat| heartbeat.topology == undecided);
            if is_undecided && peer.topology_sent < own.newest.version {
                peer.topology_sent = own.newest.version;
                send(peer.member.id, own);
            }
        }
    }

    /// Call when a successor topology comes that does not name this node.
    pub fn mark_left_out(&mut self) {
        if let Phase::Collecting = self.phase {
            self.phase = Phase::LeftOut;
        }
    }

    /// Whether it is too early to decide, because survivors that this node has never heard of may still dial it.
    pub fn is_in_grace_period(&self, uptime_ms: u64) -> bool {
        uptime_ms < if self.awaited().count() == 1 { LONE_GRACE_MS } else { GRACE_MS }
    }

    /// Call at every tick. Returns the successor topology once this node has made it, and has it on disk.
    pub fn decide(
        &mut self,
        peers: &Peers,
        build: VersionRange,
        replicas: &mut Replicas,
    ) -> Option<Arc<Topology>> {
        if let Phase::Decided(topology) = &self.phase {
            return replicas.is_node_state_synced().then(|| topology.clone());
        }
        self.log_new_obstacle();
        if let Some(topology) = self.make_successor(peers).map(Arc::new) {
            replicas.set_node_state(StoredMembership::Member(topology.clone()).encode(build));
            self.phase = Phase::Decided(topology);
        }
        None
    }

    /// What `status` shows meanwhile.
    pub fn warning(&self) -> String {
        self.obstacle().unwrap_or_else(|| "The survivors are comparing their replicas.".into())
    }

    /// `None` unless this node is the one that decides, and has every survivor's inventory.
    fn make_successor(&self, peers: &Peers) -> Option<Topology> {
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

    fn log_new_obstacle(&mut self) {
        let obstacle = self.obstacle();
        if let Some(text) = obstacle.as_ref().filter(|_| obstacle != self.logged_obstacle) {
            tracing::warn!("{text}");
        }
        self.logged_obstacle = obstacle;
    }

    /// What the operator must see to before the cluster can go on.
    fn obstacle(&self) -> Option<String> {
        let newest = self.newest();
        if let Phase::LeftOut = self.phase {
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
        // An operator can't list a node as lost if a survivor has since taken its name.
        let is_superseded = record.leaving.is_some()
            && newest.nodes.values().any(|other| other.member.name == record.member.name && is_heard(other));
        let is_given_up =
            self.lost_names.contains(&record.member.name) || newest.abandoned.contains(&record.member.id);
        !is_heard(record) && (is_given_up || is_superseded)
    }
}
