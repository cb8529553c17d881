//! Choosing whom a damaged replica is rebuilt from, and when a damaged directory may be deleted.
//!
//! A node whose log is damaged sets its whole directory aside, and joins again under a new id.

use control::ClusterView;
use protocol::{NodeId, ReplicaId, Topology};
use replication::{Fault, Rebuild, Replicas};
use ring::GroupId;

use super::snapshot_room::held_elsewhere;

/// A rebuild that can't begin is logged after the first time, and then at intervals of the second.
const FIRST_REPORT_MS: u64 = 5_000;
const REPORT_INTERVAL_MS: u64 = 60_000;

/// Logs what keeps a rebuild from beginning.
#[derive(Default)]
struct Complaints {
    next_ms: Option<u64>,
}

impl Complaints {
    fn report(&mut self, obstacles: &[String], now_ms: u64) {
        if obstacles.is_empty() {
            self.next_ms = None;
        } else if *self.next_ms.get_or_insert(now_ms + FIRST_REPORT_MS) <= now_ms {
            self.next_ms = Some(now_ms + REPORT_INTERVAL_MS);
            obstacles.iter().for_each(|obstacle| tracing::error!("{obstacle}"));
        }
    }
}

/// The directories that a node has set aside.
#[derive(Default)]
pub struct DamagedDirectories {
    /// The ids that it had in them, for as long as they must be kept.
    previous_ids: Option<Vec<NodeId>>,
    complaints: Complaints,
}

impl DamagedDirectories {
    pub fn keep(&mut self, previous_ids: Vec<NodeId>) {
        self.previous_ids = Some(previous_ids);
    }

    pub fn are_kept(&self) -> bool {
        self.previous_ids.is_some()
    }

    pub fn tick(&mut self, cluster: &ClusterView) {
        self.previous_ids.take_if(|ids| can_delete_directories(ids, cluster));
        let obstacle = self.previous_ids.as_ref().and_then(|ids| why_directories_are_kept(ids, cluster));
        self.complaints.report(obstacle.as_slice(), cluster.now_ms());
    }
}

#[derive(Default)]
pub(super) struct Rebuilder(Complaints);

impl Rebuilder {
    pub(super) fn tick(&mut self, replicas: &mut Replicas, cluster: &ClusterView) -> Result<(), Fault> {
        let mut obstacles = Vec::new();
        for group in replicas.rebuilds().map(|(group, _)| group).collect::<Vec<_>>() {
            match source_for(group, replicas, cluster)?.zip(replicas.rebuild_mut(group)) {
                Some((source, (rebuild, host))) => rebuild.ask(host, source),
                None => obstacles.push(format!(
                    "the damaged replica of group {group} has nobody to rebuild from: its files are kept until an \
                     intact and recent replica is up"
                )),
            }
        }
        self.0.report(&obstacles, cluster.now_ms());
        Ok(())
    }
}

/// The replica that is sending already, or else the leader, which then keeps the log that follows the snapshot.
fn source_for(
    group: GroupId,
    replicas: &Replicas,
    cluster: &ClusterView,
) -> Result<Option<ReplicaId>, Fault> {
    let rebuild = replicas.rebuilds().find(|(damaged, _)| *damaged == group);
    let Some((topology, (_, rebuild))) = cluster.topology().zip(rebuild) else { return Ok(None) };
    // A replica that is no longer planned only waits to be erased, until that topology is on disk.
    let is_planned = topology.replica_for(group, cluster.peers.me()) == Some(rebuild.id());
    if is_planned && other_replicas(topology, group, rebuild).next().is_none() {
        return Err(Fault::OnlyCopy { group, cause: rebuild.cause().to_owned() });
    }
    let leader = cluster.peers.leader(group).map(|leader| leader.node);
    let rank = |id: ReplicaId| {
        let applied = cluster.peers.applied_index(id.node(), group)?;
        let merits = [rebuild.sender() == Some(id), leader == Some(id.node()), !topology.observes(id.node())];
        (applied >= rebuild.least_index()).then_some((merits, applied, id))
    };
    Ok(other_replicas(topology, group, rebuild).filter_map(rank).max().map(|(.., id)| id))
}

fn other_replicas(topology: &Topology, group: GroupId, rebuild: &Rebuild) -> impl Iterator<Item = ReplicaId> {
    let all = topology.nodes.keys().filter_map(move |&node| topology.replica_for(group, node));
    all.filter(|&id| id != rebuild.id())
}

/// They go once the cluster has replaced their replicas. They go sooner if the new replicas don't fit beside them,
/// and other nodes have all that they hold.
fn can_delete_directories(ids: &[NodeId], cluster: &ClusterView) -> bool {
    let Some(topology) = cluster.topology() else { return false };
    let is_in_the_way = cluster.peers.replicas_without_room().any(|(_, node)| node == cluster.peers.me())
        && topology.live_groups().all(|(group, _)| held_elsewhere(group, cluster).is_some());
    // If `recover` went on without a node, its files may hold writes that no other node has.
    ids.iter().all(|id| (is_in_the_way || topology.removed.contains(id)) && !topology.abandoned.contains(id))
}

/// `None` if the rebuilding can go on by itself.
fn why_directories_are_kept(ids: &[NodeId], cluster: &ClusterView) -> Option<String> {
    let cause = match cluster.topology() {
        None => "no cluster has admitted this node; check --join, and that most voters are up".to_owned(),
        Some(topology) if ids.iter().any(|id| topology.abandoned.contains(id)) => {
            "`recover` went on without it; once you don't need it, delete it and restart this node".to_owned()
        }
        Some(topology) => {
            let (group, _) = topology.groups.iter().find(|&(&group, plan)| {
                ids.iter().any(|&id| plan.replica_on(id).is_some()) && cluster.peers.leader(group).is_none()
            })?;
            format!("group {group} has no leader")
        }
    };
    Some(format!("the damaged directory is kept, as there is nobody to rebuild from: {cause}"))
}
