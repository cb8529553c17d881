//! This node's place in a cluster: the topology that it holds, and the replicas that follow from it.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use disaster_recovery::Gathering;
use group::founding_of;
use protocol::{NodeId, NodeMessage, Standing, Topology};
use replication::Fault;
use storage::record_bytes;

use super::Node;
use crate::Output;

const MAX_GOSSIPED_ADDRESSES: usize = 1024;

#[derive(Default)]
pub(super) struct Membership {
    standing: Standing,
    /// While the standing is `Rescued`.
    pub gathering: Option<Gathering>,
    /// Nodes that are told of the standing once it is on disk.
    pledge_askers: Vec<NodeId>,
    replicas_outdated: bool,
    /// Whether the disk may still hold replicas that were not opened since the start.
    has_leftovers: bool,
    /// Addresses that peers have told of since the last change of topology.
    gossiped: BTreeSet<String>,
    /// The entry of the control group as of which the topology was last read.
    pub control_index: u64,
}

impl Membership {
    pub fn recover(note: Option<&Bytes>) -> Result<Self, Fault> {
        let standing = note.map(|note| postcard::from_bytes(note)).transpose();
        let standing =
            standing.map_err(|error| Fault::Inconsistent(format!("the stored topology: {error}")))?;
        Ok(Self { standing: standing.unwrap_or_default(), has_leftovers: true, ..Self::default() })
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.shared_topology().map(Arc::as_ref)
    }

    fn shared_topology(&self) -> Option<&Arc<Topology>> {
        match &self.standing {
            Standing::Member(topology) => Some(topology),
            Standing::Rescued { .. } => self.gathering.as_ref().map(|gathering| &gathering.interim),
            Standing::Alone | Standing::Pledged(_) => None,
        }
    }
}

impl Node {
    /// Takes up the standing that was found on disk.
    pub(super) fn resume_membership(&mut self) -> Result<(), Fault> {
        if let Standing::Rescued { held, lost_names } = &self.membership.standing {
            let gathering = Gathering::begin(held, lost_names.clone(), self.outbox.me, &mut self.replicas)?;
            self.membership.gathering = Some(gathering);
        }
        self.announce_topology();
        self.reconcile_replicas()
    }

    /// Takes a committed topology, if it is newer and concerns this node.
    pub(super) fn adopt(&mut self, topology: Arc<Topology>) {
        let is_news = match self.membership.topology() {
            Some(held) => held.cluster == topology.cluster && held.version < topology.version,
            None => topology.has_admitted(self.outbox.me),
        };
        if !is_news {
            return;
        }
        if let Some(gathering) = &mut self.membership.gathering
            && !topology.has_admitted(self.outbox.me)
        {
            gathering.is_left_out = true;
            return;
        }
        log_member_changes(self.membership.topology(), &topology, self.outbox.me);
        // These clients logged in under the initial rules, which this cluster has changed.
        if self.membership.topology().is_none() && topology.users.revision() > 0 {
            self.sessions.close_all();
        }
        if topology.users.revision() != self.users().revision() {
            self.sessions.wake_all();
        }
        self.stand(Standing::Member(topology));
        self.membership.gathering = None;
        self.membership.replicas_outdated = true;
        self.membership.gossiped.clear();
        self.sessions.wake_lagging();
        self.announce_topology();
        self.spread_topology();
        self.refresh_heartbeat();
    }

    pub(super) fn pledge(&mut self, asker: NodeId, topology: Arc<Topology>) {
        if matches!(self.membership.standing, Standing::Alone) {
            self.stand(Standing::Pledged(topology));
        }
        self.membership.pledge_askers.push(asker);
        self.unfinished = true;
    }

    /// Does what had to wait until the standing was on disk.
    pub(super) fn follow_note(&mut self) -> Result<(), Fault> {
        if !self.replicas.is_note_synced() {
            return Ok(());
        }
        for asker in std::mem::take(&mut self.membership.pledge_askers) {
            let pledge = match &self.membership.standing {
                Standing::Pledged(topology) => Some(topology.clone()),
                Standing::Alone | Standing::Member(_) | Standing::Rescued { .. } => None,
            };
            self.outbox.send(asker, NodeMessage::Pledged(pledge));
        }
        if std::mem::take(&mut self.membership.replicas_outdated) {
            self.reconcile_replicas()?;
            self.tick_groups()?;
        }
        Ok(())
    }

    /// Opens the replicas that the topology puts on this node, and erases any others.
    fn reconcile_replicas(&mut self) -> Result<(), Fault> {
        match &self.membership.standing {
            Standing::Member(topology) => self.follow_plans(&topology.clone())?,
            Standing::Rescued { .. } => return Ok(()),
            Standing::Alone | Standing::Pledged(_) => {}
        }
        if std::mem::take(&mut self.membership.has_leftovers) {
            self.replicas.destroy_unopened()?;
        }
        Ok(())
    }

    fn follow_plans(&mut self, topology: &Topology) -> Result<(), Fault> {
        let me = self.outbox.me;
        if let Some(record) =
            topology.nodes.get(&me).filter(|record| record.member.role != self.config.member.role)
        {
            let role = format!("{:?}", record.member.role).to_lowercase();
            return Err(Fault::Misconfigured(format!(
                "this directory is that of a node with --role {role}: keep that role, or start with an empty directory"
            )));
        }
        let planned = |group| topology.replica_for(group, me);
        let unplanned = self.replicas.ids().filter(|&(group, id)| planned(group) != Some(id));
        for group in unplanned.map(|(group, _)| group).collect::<Vec<_>>() {
            tracing::info!(group, "erasing a replica that has been replaced");
            self.replicas.destroy(group)?;
            self.local_reads.forget(group);
            self.follow_leadership(group);
        }
        let held: BTreeSet<_> = self.replicas.ids().collect();
        for (&group, plan) in &topology.groups {
            let Some(id) = planned(group) else { continue };
            let is_new = !held.contains(&(group, id));
            if is_new {
                self.replicas.open(group, id, founding_of(plan, id), plan.forced.as_ref())?;
            }
            self.replicas.set_goal(group, &plan.goal);
            if is_new
                && plan.goal.voters.first() != Some(&id)
                && let Some((replica, host)) = self.replicas.get_mut(group)
            {
                replica.defer_campaign(host);
            }
        }
        Ok(())
    }

    fn announce_topology(&mut self) {
        if let Some(topology) = self.membership.topology() {
            self.outputs.push(Output::Joined(topology.cluster));
        }
        self.dial();
    }

    /// Sends the topology to the peers whose heartbeats show an older one.
    pub(super) fn spread_topology(&mut self) {
        let Some(topology) = self.membership.shared_topology() else { return };
        let me = self.outbox.me;
        for peer in
            self.peers.iter_mut().filter(|peer| peer.member.id != me && peer.topology_sent < topology.version)
        {
            let is_behind = peer.heartbeat.as_ref().is_some_and(|heartbeat| match heartbeat.topology {
                Some((cluster, version)) => cluster == topology.cluster && version < topology.version,
                None => topology.has_admitted(peer.member.id),
            });
            if is_behind {
                peer.topology_sent = topology.version;
                self.outbox.send(peer.member.id, NodeMessage::Topology(topology.clone()));
            }
        }
    }

    /// Whether `node` is linked, or a member of the cluster.
    pub fn knows(&self, node: NodeId) -> bool {
        self.peers.is_linked(node)
            || self.membership.topology().is_some_and(|topology| topology.nodes.contains_key(&node))
    }

    pub(super) fn known_addresses(&self) -> Vec<String> {
        let linked = self.peers.iter().map(|peer| (peer.member.id, &peer.member.addresses.peer));
        let records = self.membership.topology().into_iter().flat_map(|topology| topology.nodes.values());
        let unlinked = records
            .map(|record| (record.member.id, &record.member.addresses.peer))
            .filter(|(id, _)| !self.peers.is_linked(*id));
        linked
            .chain(unlinked)
            .filter(|(id, _)| *id != self.outbox.me)
            .map(|(_, address)| address.clone())
            .collect()
    }

    pub(super) fn learn_addresses(&mut self, addresses: Vec<String>) {
        let gossiped = &mut self.membership.gossiped;
        let room = MAX_GOSSIPED_ADDRESSES - gossiped.len();
        gossiped.extend(addresses.into_iter().take(room));
        self.dial();
    }

    fn dial(&mut self) {
        let mut addresses = self.membership.gossiped.clone();
        addresses.extend(self.known_addresses());
        addresses.remove(&self.config.member.addresses.peer);
        self.outputs.push(Output::Dial(addresses.into_iter().collect()));
    }

    fn stand(&mut self, standing: Standing) {
        self.replicas.set_note(record_bytes(&standing));
        self.membership.standing = standing;
        self.unfinished = true;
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
