//! How far behind their leaders this node's replicas are.

use std::collections::{BTreeMap, VecDeque};

use protocol::{LogIndex, Topology};
use replication::Replicas;
use ring::GroupId;

/// With more marks waiting than this, later ones are skipped, which only overstates staleness.
const MARKS_KEPT: usize = 64;

#[derive(Default)]
struct Track {
    /// Commit indexes that the leader's heartbeats named and the replica has not applied, with when they came.
    marks: VecDeque<(LogIndex, u64)>,
    current_ms: Option<u64>,
}

/// Times here are the driver's steady ones, which go on while the node is paused.
#[derive(Default)]
pub struct Freshness(BTreeMap<GroupId, Track>);

impl Freshness {
    pub fn mark(&mut self, group: GroupId, committed: LogIndex, applied: LogIndex, steady_ms: u64) {
        let track = self.0.entry(group).or_default();
        if track.marks.len() < MARKS_KEPT {
            track.marks.push_back((committed, steady_ms));
        }
        while let Some((_, heard_ms)) = track.marks.pop_front_if(|(committed, _)| *committed <= applied) {
            track.current_ms = Some(heard_ms);
        }
    }

    pub fn forget(&mut self, group: GroupId) {
        self.0.remove(&group);
    }

    /// The staleness of the stalest data replica.
    pub fn worst_ms(&self, topology: &Topology, replicas: &Replicas, steady_ms: u64) -> Option<u64> {
        let mut held = topology.data_groups().filter(|(group, _)| replicas.get(*group).is_some());
        held.try_fold(0, |worst_ms, (group, _)| Some(self.staleness_ms(group, steady_ms)?.max(worst_ms)))
    }

    /// How long ago the replica last had all that its leader had announced. `None` if it never had.
    pub fn staleness_ms(&self, group: GroupId, steady_ms: u64) -> Option<u64> {
        Some(steady_ms - self.0.get(&group)?.current_ms?)
    }
}
