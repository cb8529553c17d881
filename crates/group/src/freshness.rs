//! How far behind their leaders this node's replicas are.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::RwLock;
use protocol::{LogIndex, NodeId, Topology};
use ring::GroupId;

/// With more marks waiting than this, later ones are skipped, which only overstates staleness.
const MARKS_KEPT: usize = 64;

#[derive(Default)]
struct Track {
    /// Commit indexes that the leader's heartbeats named and the replica has not applied, with when they came.
    marks: VecDeque<(LogIndex, u64)>,
    current_ms: Option<u64>,
    voters: Option<usize>,
}

/// Each worker keeps it up for its own replicas, and reads it for all.
///
/// Times here are the driver's steady ones, which go on while the node is paused.
#[derive(Default)]
pub struct Freshness {
    tracks: RwLock<BTreeMap<GroupId, Track>>,
    applied_entries: AtomicU64,
}

impl Freshness {
    pub(crate) fn mark(&self, group: GroupId, committed: LogIndex, applied: LogIndex, steady_ms: u64) {
        let mut tracks = self.tracks.write();
        let track = tracks.entry(group).or_default();
        if track.marks.len() < MARKS_KEPT {
            track.marks.push_back((committed, steady_ms));
        }
        while let Some((_, heard_ms)) = track.marks.pop_front_if(|(committed, _)| *committed <= applied) {
            track.current_ms = Some(heard_ms);
        }
    }

    pub(crate) fn set_voter_counts(&self, counts: impl Iterator<Item = (GroupId, usize)>) {
        let mut tracks = self.tracks.write();
        counts.for_each(|(group, voters)| tracks.entry(group).or_default().voters = Some(voters));
    }

    pub(crate) fn voter_count(&self, group: GroupId) -> Option<usize> {
        self.tracks.read().get(&group)?.voters
    }

    pub(crate) fn add_applied(&self, entries: u64) {
        self.applied_entries.fetch_add(entries, Release);
    }

    /// A running total over all replicas.
    pub fn applied_entries(&self) -> u64 {
        self.applied_entries.load(Acquire)
    }

    pub(crate) fn forget(&self, group: GroupId) {
        self.tracks.write().remove(&group);
    }

    /// The staleness of the stalest data replica. `None` if one is damaged, or has never caught up.
    pub fn worst_ms(&self, topology: &Topology, me: NodeId, steady_ms: u64) -> Option<u64> {
        let mut held = topology.data_groups().filter(|(group, _)| topology.replica_for(*group, me).is_some());
        held.try_fold(0, |worst_ms, (group, _)| Some(self.staleness_ms(group, steady_ms)?.max(worst_ms)))
    }

    /// How long ago the replica last had all that its leader had announced. `None` if it never had.
    pub(crate) fn staleness_ms(&self, group: GroupId, steady_ms: u64) -> Option<u64> {
        Some(steady_ms.saturating_sub(self.tracks.read().get(&group)?.current_ms?))
    }
}
