//! Collecting this node's heartbeat from its parts.

use std::collections::BTreeMap;

use control::ClusterView;
use disaster_recovery::Survivor;
use frontend::Sessions;
use group::{GroupLeader, HostedGroups, Router};
use protocol::{Heartbeat, Progress};
use volume::VolumeId;

/// Coarse enough that it does not change an idle node's heartbeat.
const STALENESS_STEP_MS: u64 = 250;

/// What the driver has said about this node.
#[derive(Default)]
pub(crate) struct Condition {
    pub disk_full: bool,
    /// Whether a full disk still takes deletions.
    pub has_reserve: bool,
    pub stopping: bool,
    /// How many NVMe controllers each volume has here.
    pub attached: BTreeMap<VolumeId, u32>,
}

/// Without its revision, which [`control::OwnHeartbeat`] gives it.
pub(crate) fn collect(
    condition: &Condition,
    cluster: &ClusterView,
    groups: &HostedGroups,
    survivor: Option<&Survivor>,
    router: &Router,
    sessions: &Sessions,
) -> Heartbeat {
    let HostedGroups { replicas, leaderships, rebuilder, .. } = groups;
    let indexes =
        replicas.iter().map(|(group, replica)| (group, replica.committed_index(), replica.applied_index()));
    let awaited_groups: Option<Vec<_>> = leaderships.iter().map(GroupLeader::awaited_groups).collect();
    Heartbeat {
        revision: Default::default(),
        topology: cluster.topology().map(|topology| (topology.cluster, topology.version)),
        promised_upgrade: cluster.membership.promised_upgrade(),
        disk_full: condition.disk_full,
        damaged_groups: groups.damaged().collect(),
        groups_without_room: replicas.without_room().map(|(group, _)| group).collect(),
        replaces_damaged: rebuilder.keeps_damaged_directory(),
        damage_count: groups.damage_count(),
        has_reserve: condition.has_reserve,
        recovery_warning: match survivor {
            Some(survivor) => Some(survivor.warning()),
            None => leaderships.iter().find_map(GroupLeader::repair_warning),
        },
        stopping: condition.stopping,
        cut_off: cluster.is_cut_off(),
        claims: leaderships.claims(replicas),
        attached: condition.attached.clone(),
        progress: Progress {
            indexes: indexes.collect(),
            awaited_groups: awaited_groups.map(|groups| groups.into_iter().flatten().collect()),
            stale_ms: groups.staleness_ms(cluster).map(|stale_ms| stale_ms - stale_ms % STALENESS_STEP_MS),
            leaderless_groups: cluster.leaderless_groups().count(),
            clock: cluster.timekeeper.health(),
            wall_ms: cluster.timekeeper.shown_ms(),
            oldest_batch: router.oldest_batch(),
            traffic: sessions.traffic(),
        },
    }
}
