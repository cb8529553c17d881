//! Choosing whom a damaged replica is rebuilt from, and seeing a node through that has lost its whole directory.

use protocol::{NodeId, ReplicaId, Topology};
use replication::{Fault, Rebuild};
use ring::GroupId;

use super::Node;

/// A rebuild that can't begin is reported after the first time, and then again and again after the second.
const FIRST_COMPLAINT_MS: u64 = 5_000;
const COMPLAINT_INTERVAL_MS: u64 = 60_000;

#[derive(Default)]
pub(super) struct Damage {
    /// How often damage was found outside the stores.
    count: u64,
    /// Who this node was before its directory was damaged, until the cluster has made up for them.
    pub former_selves: Option<Vec<NodeId>>,
    complain_ms: Option<u64>,
}

impl Node {
    /// Adds damage that the driver has found to this node's count.
    pub fn count_damage(&mut self) {
        self.damage.count += 1;
    }

    /// How often damage was found since the start, anywhere.
    pub fn damage_count(&self) -> u64 {
        self.damage.count + self.replicas.damage_count()
    }

    /// Says that this node's directory replaces damaged ones, which held the replicas of `former_selves`.
    ///
    /// [`protocol::NodeStatus::replaces_damaged`] holds until those are rebuilt, and no cluster is founded meanwhile.
    pub fn replace_damaged(&mut self, former_selves: Vec<NodeId>) {
        self.damage.former_selves = Some(former_selves);
        self.count_damage();
        self.refresh_heartbeat();
    }

    /// Lets the rest of the node, and its peers, know at once of replicas that were found damaged or were rebuilt.
    pub(super) fn follow_damage(&mut self) {
        if self.damaged_groups().eq(self.heartbeat.damaged_groups.iter().copied()) {
            return;
        }
        for group in self.damaged_groups().collect::<Vec<_>>() {
            self.follow_leadership(group);
            self.local_reads.freshness.forget(group);
        }
        self.refresh_heartbeat();
    }

    pub(super) fn damaged_groups(&self) -> impl Iterator<Item = GroupId> {
        self.replicas.rebuilds().map(|(group, _)| group)
    }

    pub(super) fn tend_damage(&mut self) -> Result<(), Fault> {
        let mut complaints = Vec::new();
        for group in self.damaged_groups().collect::<Vec<_>>() {
            match self.source_for(group)?.zip(self.replicas.rebuild_mut(group)) {
                Some((source, (rebuild, host))) => rebuild.ask(host, source),
                None => complaints.push(format!(
                    "the damaged replica of group {group} has nobody to rebuild from: its files are kept until an \
                     intact and recent replica is up"
                )),
            }
        }
        if let Some(topology) = self.membership.topology() {
            // After a rescue, the files may hold writes that no other node has.
            let is_spare =
                self.damage.former_selves.is_some() && self.needs_room_of_damaged_directory(topology);
            let is_replaced =
                |id: &NodeId| (is_spare || topology.removed.contains(id)) && !topology.abandoned.contains(id);
            self.damage.former_selves.take_if(|selves| selves.iter().all(is_replaced));
        }
        complaints.extend(self.why_directory_waits());
        self.complain(&complaints);
        Ok(())
    }

    /// Whether the new replicas don't fit beside it, and other nodes have all that it holds.
    fn needs_room_of_damaged_directory(&self, topology: &Topology) -> bool {
        self.replicas.without_room().next().is_some()
            && topology.live_groups().all(|(group, _)| self.held_elsewhere(group).is_some())
    }

    /// The one that is sending already, or else the leader, which then keeps the log that follows the snapshot.
    fn source_for(&self, group: GroupId) -> Result<Option<ReplicaId>, Fault> {
        let rebuild = self.replicas.rebuilds().find(|(damaged, _)| *damaged == group);
        let Some((topology, (_, rebuild))) = self.membership.topology().zip(rebuild) else { return Ok(None) };
        if other_replicas(topology, group, rebuild).next().is_none() {
            return Err(Fault::OnlyCopy { group, cause: rebuild.cause().to_owned() });
        }
        let leader = self.peers.leader(group).map(|leader| leader.node);
        let rank = |id: ReplicaId| {
            let applied = self.peers.heartbeat_of(id.node())?.applied_index(group)?;
            let merits =
                [rebuild.sender() == Some(id), leader == Some(id.node()), !topology.observes(id.node())];
            (applied >= rebuild.least_index()).then_some((merits, applied, id))
        };
        Ok(other_replicas(topology, group, rebuild).filter_map(rank).max().map(|(.., id)| id))
    }

    fn why_directory_waits(&self) -> Option<String> {
        let selves = self.damage.former_selves.as_ref()?;
        let cause = match self.membership.topology() {
            None => "no cluster has admitted this node; check --join, and that most voters are up".to_owned(),
            Some(topology) if selves.iter().any(|id| topology.abandoned.contains(id)) => {
                "`recover` went on without it; once you don't need it, delete it and restart this node"
                    .to_owned()
            }
            Some(topology) => {
                let (group, _) = topology.groups.iter().find(|&(&group, plan)| {
                    selves.iter().any(|&id| plan.replica_on(id).is_some())
                        && self.peers.leader(group).is_none()
                })?;
                format!("group {group} has no leader")
            }
        };
        Some(format!("the damaged directory is kept, as there is nobody to rebuild from: {cause}"))
    }

    fn complain(&mut self, complaints: &[String]) {
        let now_ms = self.clock.now_ms;
        if complaints.is_empty() {
            self.damage.complain_ms = None;
        } else if *self.damage.complain_ms.get_or_insert(now_ms + FIRST_COMPLAINT_MS) <= now_ms {
            self.damage.complain_ms = Some(now_ms + COMPLAINT_INTERVAL_MS);
            complaints.iter().for_each(|complaint| tracing::error!("{complaint}"));
        }
    }
}

fn other_replicas(topology: &Topology, group: GroupId, rebuild: &Rebuild) -> impl Iterator<Item = ReplicaId> {
    topology
        .nodes
        .keys()
        .filter_map(move |&node| topology.replica_for(group, node))
        .filter(|&id| id != rebuild.id())
}
