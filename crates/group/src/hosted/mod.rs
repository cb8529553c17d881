//! All the groups that have a replica on this worker, and what is done to those replicas as a whole.

mod leaderships;
mod observers;
mod rebuilding;
mod snapshot_room;

use std::collections::BTreeSet;
use std::sync::Arc;

use control::{ClusterView, Peers};
use protocol::{CONTROL_GROUP, LogIndex, Member, NodeId, Outbox, ReplicaId, StoredMembership, Topology};
use pubsub::SharedSubscriptions;
use replication::{Fault, Replica, Replicas};
use ring::GroupId;

pub use self::leaderships::Leaderships;
pub use self::rebuilding::DamagedDirectories;
use self::rebuilding::Rebuilder;
use crate::{Freshness, LocalReads, founding_of, stored_topology};

pub struct HostedGroups {
    pub replicas: Replicas,
    pub leaderships: Leaderships,
    pub local_reads: LocalReads,
    rebuilder: Rebuilder,
    /// Whether the disk may still hold replicas that were not opened since the start.
    has_leftovers: bool,
    /// The entry of the control group as of which the topology was last read.
    control_index: LogIndex,
    /// How many applied entries the other workers have been told of.
    told_entries: u64,
}

/// What [`HostedGroups::advance`] has found.
#[derive(Default)]
pub struct Advanced {
    /// Whether this node began or ceased to lead a group.
    pub has_leadership_changed: bool,
    /// The committed topology, if the control group's replica here has applied more entries.
    pub topology: Option<Arc<Topology>>,
}

impl HostedGroups {
    pub fn new(
        mut replicas: Replicas,
        buffer_bytes: usize,
        max_staleness_ms: Option<u64>,
        freshness: Arc<Freshness>,
    ) -> Self {
        Self {
            local_reads: LocalReads::new(max_staleness_ms, freshness, replicas.host.rng.fork()),
            replicas,
            leaderships: Leaderships::new(buffer_bytes),
            rebuilder: Rebuilder::default(),
            has_leftovers: true,
            control_index: LogIndex::ZERO,
            told_entries: 0,
        }
    }

    /// Call at once for every new topology.
    pub fn follow_topology(&mut self, topology: &Topology, me: NodeId) {
        self.local_reads.follow(topology, me, self.replicas.host.stores.as_mut());
    }

    /// Opens the replicas that the topology puts on this node, if they are this worker's, and erases any others.
    ///
    /// The membership must be on disk, or a restart would go by a topology whose replicas are gone.
    pub fn reconcile(
        &mut self,
        cluster: &ClusterView,
        is_own: impl Fn(GroupId) -> bool,
        outbox: &mut Outbox,
    ) -> Result<(), Fault> {
        match cluster.membership.stored() {
            StoredMembership::Member(topology) => {
                check_role(cluster.me(), topology)?;
                self.erase_unplanned(topology, outbox)?;
                self.open_planned(topology, &is_own, outbox.me)?;
            }
            // Any replica may turn out to be the best copy that is left.
            StoredMembership::Recovering { .. } => return Ok(()),
            StoredMembership::Alone | StoredMembership::Voted(_) => {}
        }
        if std::mem::take(&mut self.has_leftovers) {
            self.replicas.forget_unopened();
            if is_own(CONTROL_GROUP) {
                let planned = |topology: &Topology, id| {
                    topology.groups.keys().any(|&group| topology.replica_for(group, outbox.me) == Some(id))
                };
                self.replicas
                    .destroy_strays(|id| cluster.topology().is_some_and(|topology| planned(topology, id)))?;
            }
        }
        self.publish_voter_counts();
        Ok(())
    }

    /// Lets every group that is led here do the work that waits for it.
    pub fn serve(
        &mut self,
        cluster: &ClusterView,
        subscriptions: &SharedSubscriptions,
        outbox: &mut Outbox,
    ) -> Result<(), Fault> {
        self.leaderships.serve(&mut self.replicas, cluster, subscriptions, outbox)
    }

    /// Has every group that is led here do its periodic work, and then serve.
    pub fn tick_leaders(
        &mut self,
        cluster: &ClusterView,
        subscriptions: &SharedSubscriptions,
        outbox: &mut Outbox,
    ) -> Result<(), Fault> {
        self.leaderships.tick(&mut self.replicas, cluster, subscriptions, outbox)
    }

    /// Runs Raft, follows changes of leadership, and sends the answers that have become safe.
    pub fn advance(&mut self, outbox: &mut Outbox) -> Result<Advanced, Fault> {
        let mut groups = Vec::new();
        self.replicas.advance(&mut groups)?;
        let (mut advanced, applied_entries) = (Advanced::default(), self.replicas.host.applied_entries);
        if applied_entries > self.told_entries {
            self.local_reads
                .freshness
                .add_applied(applied_entries - std::mem::replace(&mut self.told_entries, applied_entries));
        }
        for &group in &groups {
            advanced.has_leadership_changed |= self.leaderships.follow_role(group, &self.replicas, outbox);
            self.leaderships.release(group, &self.replicas, outbox);
        }
        if groups.contains(&CONTROL_GROUP) {
            match self.read_topology() {
                Ok(topology) => advanced.topology = topology.map(Arc::new),
                Err(fault) => self.replicas.contain(fault)?,
            }
        }
        Ok(advanced)
    }

    /// Sees to the replicas that get their rows from another node's: those that lack room for a snapshot, those
    /// that are damaged, and observers'. Call at every tick.
    pub fn tick_replicas(&mut self, cluster: &ClusterView) -> Result<(), Fault> {
        snapshot_room::make_room(&mut self.replicas, cluster)?;
        self.rebuilder.tick(&mut self.replicas, cluster)?;
        self.publish_voter_counts();
        if !cluster.clock.just_resumed() {
            self.mark_freshness(cluster.peers.me(), &cluster.peers, cluster.clock.steady_ms);
        }
        observers::choose_sources(&mut self.replicas, cluster);
        observers::review_subscribers(&mut self.replicas, cluster);
        Ok(())
    }

    /// Tells the replicas which nodes are alive, and which replicas on those can't take part.
    pub fn follow_peers(&mut self, peers: &Peers) {
        let host = &mut self.replicas.host;
        host.alive = peers.alive();
        host.damaged = peers.damaged_replicas().collect();
        host.without_room = peers.replicas_without_room().collect();
    }

    /// Notes how far the groups that `leader` leads have committed, to learn when the replicas here get there.
    pub fn mark_freshness(&mut self, leader: NodeId, peers: &Peers, heard_steady_ms: u64) {
        let Some(heartbeat) = peers.heartbeat_of(leader) else { return };
        for claim in heartbeat.claims.iter().filter(|claim| claim.term == peers.last_term(claim.group)) {
            if let Some(committed) = heartbeat.committed_index(claim.group)
                && let Some(replica) = self.replicas.get(claim.group)
            {
                self.local_reads.freshness.mark(
                    claim.group,
                    committed,
                    replica.applied_index(),
                    heard_steady_ms,
                );
            }
        }
    }

    /// The groups whose replicas here are being rebuilt.
    pub fn damaged(&self) -> impl Iterator<Item = GroupId> {
        self.replicas.rebuilds().map(|(group, _)| group)
    }

    /// Ends the leaderships of the damaged replicas, and forgets how fresh they were.
    pub fn stop_serving_damaged(&mut self, outbox: &mut Outbox) {
        for (group, _) in self.replicas.rebuilds() {
            self.leaderships.follow_role(group, &self.replicas, outbox);
            self.local_reads.freshness.forget(group);
        }
    }

    /// Whether every group is led by another node, or has no quorum without this one.
    pub fn are_handed_over(&self, peers: &Peers) -> bool {
        let has_successor = |replica: &Replica| {
            replica.members().has_quorum(|id: ReplicaId| id != replica.id() && peers.is_fit(id.node()))
        };
        let is_led_elsewhere = |group| peers.leader(group).is_some_and(|leader| leader.node != peers.me());
        self.replicas.iter().all(|(group, replica)| is_led_elsewhere(group) || !has_successor(replica))
    }

    fn publish_voter_counts(&self) {
        let counts = self.replicas.iter().map(|(group, replica)| (group, replica.members().voters.len()));
        self.local_reads.freshness.set_voter_counts(counts);
    }

    fn erase_unplanned(&mut self, topology: &Topology, outbox: &mut Outbox) -> Result<(), Fault> {
        let unplanned =
            self.replicas.ids().filter(|&(group, id)| topology.replica_for(group, outbox.me) != Some(id));
        for group in unplanned.map(|(group, _)| group).collect::<Vec<_>>() {
            tracing::info!(group, "erasing a replica that has been replaced");
            self.replicas.destroy(group)?;
            self.local_reads.freshness.forget(group);
            self.leaderships.follow_role(group, &self.replicas, outbox);
        }
        Ok(())
    }

    fn open_planned(
        &mut self,
        topology: &Topology,
        is_own: impl Fn(GroupId) -> bool,
        me: NodeId,
    ) -> Result<(), Fault> {
        let held: BTreeSet<_> = self.replicas.ids().collect();
        for (&group, plan) in topology.groups.iter().filter(|(group, _)| is_own(**group)) {
            let Some(id) = topology.replica_for(group, me) else { continue };
            let is_new = !held.contains(&(group, id));
            if is_new {
                self.replicas.open(group, id, founding_of(plan, id), plan.forced.as_ref())?;
            }
            self.replicas.set_goal(group, &plan.goal);
            // Placement lists the intended leader first, so the others let it win the first election.
            if is_new
                && plan.goal.voters.first() != Some(&id)
                && let Some((replica, host)) = self.replicas.get_mut(group)
            {
                replica.defer_campaign(host);
            }
        }
        Ok(())
    }

    fn read_topology(&mut self) -> Result<Option<Topology>, Fault> {
        let applied = self.replicas.get(CONTROL_GROUP).map_or(LogIndex::ZERO, Replica::applied_index);
        if std::mem::replace(&mut self.control_index, applied) == applied {
            return Ok(None);
        }
        self.replicas.applied_rows(CONTROL_GROUP).map_or(Ok(None), stored_topology)
    }
}

fn check_role(me: &Member, topology: &Topology) -> Result<(), Fault> {
    match topology.nodes.get(&me.id).map(|record| record.member.role) {
        Some(role) if role != me.role => Err(Fault::Misconfigured(format!(
            "this directory is that of a node with --role {}: keep that role, or start with an empty directory",
            role.name()
        ))),
        _ => Ok(()),
    }
}
