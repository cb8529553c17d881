//! What every node keeps telling all others.

use std::collections::BTreeMap;

use ring::GroupId;
use serde::{Deserialize, Serialize};

use crate::{ClockHealth, ClusterId, LogIndex, Term, Traffic, WorkerLoad};

/// One heartbeat of a node stands in for Raft's heartbeats of all its groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// The node's incarnation and a count of changes, because heartbeats come by two links.
    pub revision: (u64, u64),
    /// The node's cluster and the version of its topology.
    pub topology: Option<(ClusterId, u64)>,
    /// The upgrade for which it has stored that no older build may follow, by [`crate::Upgrade::version`].
    pub promised_upgrade: Option<u64>,
    pub disk_full: bool,
    /// The groups whose replicas there are being rebuilt.
    pub damaged_groups: Vec<GroupId>,
    /// The groups whose replicas there need a snapshot, and have no room for it.
    pub groups_without_room: Vec<GroupId>,
    /// Whether it keeps a damaged directory, whose replicas are not all rebuilt yet.
    pub replaces_damaged: bool,
    pub damage_count: u64,
    /// Whether the disk is full, and deletions still fit.
    pub has_reserve: bool,
    /// What a recovery still waits for there.
    pub recovery_warning: Option<String>,
    pub stopping: bool,
    /// Whether some group has no voter that the node hears from.
    pub cut_off: bool,
    /// By rising group.
    pub claims: Vec<LeaderClaim>,
    /// How many NVMe controllers each volume has on the node.
    pub attached: BTreeMap<volume::VolumeId, u32>,
    pub progress: Progress,
}

/// The part of a heartbeat that changes all the time, and so wakes nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The committed and the applied index of each replica, by rising group.
    pub indexes: Vec<(GroupId, LogIndex, LogIndex)>,
    pub stale_ms: Option<u64>,
    /// Of how many data groups the node knows no live leader.
    pub leaderless_groups: usize,
    pub clock: ClockHealth,
    /// What the node's own clock showed within the last second.
    pub wall_ms: u64,
    /// The groups whose decisions those led here wait for. `None` while a new leader does not know yet.
    pub awaited_groups: Option<std::collections::BTreeSet<GroupId>>,
    /// The node sends no batch with a lower number again.
    pub oldest_batch: u64,
    pub traffic: Traffic,
    pub workers: Vec<WorkerLoad>,
}

impl Heartbeat {
    pub fn committed_index(&self, group: GroupId) -> Option<LogIndex> {
        self.indexes_of(group).map(|&(_, committed, _)| committed)
    }

    pub fn applied_index(&self, group: GroupId) -> Option<LogIndex> {
        self.indexes_of(group).map(|&(_, _, applied)| applied)
    }

    fn indexes_of(&self, group: GroupId) -> Option<&(GroupId, LogIndex, LogIndex)> {
        let indexes = &self.progress.indexes;
        indexes.get(indexes.binary_search_by_key(&group, |&(group, ..)| group).ok()?)
    }
}

/// A claim to lead a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderClaim {
    pub group: GroupId,
    pub term: Term,
    /// The version of the last goal that the group has fully reached.
    pub settled_goal: Option<u64>,
    /// How far its move has come.
    pub moved_percent: u8,
}
