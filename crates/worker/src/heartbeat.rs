//! Collecting this node's heartbeat from its parts.

use std::collections::BTreeMap;

use control::ClusterView;
use protocol::{CONTROL_GROUP, Heartbeat, Progress, Traffic, WorkerLoad};
use volume::VolumeId;

use crate::Worker;
use crate::post::Report;

/// Coarse enough that it does not change an idle node's heartbeat.
const STALENESS_STEP_MS: u64 = 250;

/// What the heartbeat says that no worker reports.
#[derive(Default)]
pub(crate) struct NodeFacts {
    /// Whether a full disk still takes deletions.
    pub has_reserve: bool,
    /// How many NVMe controllers each volume has here.
    pub attached: BTreeMap<VolumeId, u32>,
    /// How often damage was found outside the stores.
    pub damage_count: u64,
    /// Of each worker.
    pub busy_percents: Vec<u8>,
}

/// `reports` has every worker's. The result lacks its revision, which [`control::OwnHeartbeat`] gives it.
pub(crate) fn collect(facts: &NodeFacts, main: &Worker, reports: &[Report]) -> Heartbeat {
    let Worker { cluster, condition, shared, .. } = main;
    let traffic: Vec<_> = shared.frontend.traffic().collect();
    let load = |(worker, report): (usize, &Report)| WorkerLoad {
        busy_percent: facts.busy_percents.get(worker).copied().unwrap_or(0),
        connections: traffic[worker].connections,
        replicas: report.indexes.iter().filter(|(group, ..)| *group != CONTROL_GROUP).count(),
        leaders: report.claims.iter().filter(|claim| claim.group != CONTROL_GROUP).count(),
    };
    let awaited_groups: Option<Vec<_>> =
        reports.iter().map(|report| report.awaited_groups.as_ref()).collect();
    Heartbeat {
        revision: Default::default(),
        // Peers take this to say that all of the node's clients meet that topology's users and settings.
        topology: reports.iter().map(|report| report.topology).min().flatten(),
        promised_upgrade: cluster.membership.promised_upgrade(),
        disk_full: condition.disk_full,
        damaged_groups: sorted(reports, |report| &report.damaged_groups, |&group| group),
        groups_without_room: sorted(reports, |report| &report.groups_without_room, |&group| group),
        replaces_damaged: false,
        damage_count: facts.damage_count + reports.iter().map(|report| report.damage_count).sum::<u64>(),
        has_reserve: facts.has_reserve,
        recovery_warning: reports.iter().find_map(|report| report.repair_warning.clone()),
        stopping: condition.stopping,
        cut_off: cluster.is_cut_off(),
        claims: sorted(reports, |report| &report.claims, |claim| claim.group),
        attached: facts.attached.clone(),
        progress: Progress {
            indexes: sorted(reports, |report| &report.indexes, |&(group, ..)| group),
            awaited_groups: awaited_groups.map(|groups| groups.into_iter().flatten().copied().collect()),
            stale_ms: staleness_ms(main, cluster).map(|stale_ms| stale_ms - stale_ms % STALENESS_STEP_MS),
            leaderless_groups: cluster.leaderless_groups().count(),
            clock: cluster.timekeeper.health(),
            wall_ms: cluster.timekeeper.shown_ms(),
            oldest_batch: reports.iter().map(|report| report.oldest_batch).min().unwrap_or(0),
            workers: reports.iter().enumerate().map(load).collect(),
            traffic: traffic.iter().fold(Traffic::default(), |mut all, one| {
                all.add(one);
                all
            }),
        },
    }
}

fn staleness_ms(main: &Worker, cluster: &ClusterView) -> Option<u64> {
    main.shared.freshness.worst_ms(cluster.topology()?, cluster.me().id, cluster.clock.steady_ms)
}

fn sorted<T: Copy, K: Ord>(
    reports: &[Report],
    list: impl Fn(&Report) -> &Vec<T>,
    key: impl Fn(&T) -> K,
) -> Vec<T> {
    let mut all: Vec<_> = reports.iter().flat_map(list).copied().collect();
    all.sort_unstable_by_key(key);
    all
}
