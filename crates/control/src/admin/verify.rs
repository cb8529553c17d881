//! Comparing the replicas of every group, by checksums taken at one log entry.

use std::collections::BTreeMap;

use protocol::{
    Access, CONTROL_GROUP, ChecksumReport, Completion, GroupChecksums, LogIndex, NodeId, ReplicaChecksum,
    RequestId, Topology, Verification, op,
};
use ring::GroupId;
use serde::{Deserialize, Serialize};
use storage::record_bytes;

use super::AdminContext;

/// A replica that is sent a snapshot skips the entry, so a group is asked again, ever more rarely.
const FIRST_RETRY_MS: u64 = 5_000;
const TRIES: u32 = 9;

/// What a checksum's log entry carries.
#[derive(Serialize, Deserialize)]
struct Order {
    requester: NodeId,
    token: u64,
    group: GroupId,
}

/// The node that asked for a checksum.
pub fn requester(checksum: &ChecksumReport) -> Option<NodeId> {
    postcard::from_bytes::<Order>(&checksum.request).ok().map(|order| order.requester)
}

pub(super) struct Verify {
    token: u64,
    groups: BTreeMap<GroupId, Tally>,
}

#[derive(Default)]
struct Tally {
    voters: Vec<NodeId>,
    observers: Vec<NodeId>,
    /// By log index, then by node.
    answers: BTreeMap<LogIndex, BTreeMap<NodeId, ChecksumReport>>,
    tries: u32,
    retry_ms: u64,
    proposed: bool,
    abandoned: bool,
}

impl Verify {
    pub fn new(topology: &Topology, rng: &mut fastrand::Rng) -> Self {
        let tallies = topology.live_groups().map(|(group, _)| (group, Tally::new(group, topology)));
        Self { token: rng.u64(..), groups: tallies.collect() }
    }

    pub fn proposed(&mut self, completion: Completion) {
        let Some(tally) = self.groups.get_mut(&completion.group) else { return };
        match completion.response_to::<op::Checksum>() {
            Ok(voters) => {
                tally.voters = voters.into_iter().map(|id| id.node()).collect();
                tally.proposed = true;
            }
            Err(_) => tally.abandoned = true,
        }
    }

    pub fn receive(&mut self, from: NodeId, checksum: &ChecksumReport) {
        let order =
            postcard::from_bytes::<Order>(&checksum.request).ok().filter(|order| order.token == self.token);
        if let Some(tally) = order.and_then(|order| self.groups.get_mut(&order.group)) {
            tally.answers.entry(checksum.index).or_default().insert(from, checksum.clone());
        }
    }

    pub fn poll(&mut self, id: RequestId, context: &mut AdminContext) -> Option<Verification> {
        let (topology, mut finished) = (context.topology?, true);
        // Groups and observers that were removed meanwhile will never answer.
        self.groups.retain(|group, _| topology.groups.get(group).is_some_and(|plan| !plan.retired));
        for (&group, tally) in &mut self.groups {
            tally.observers.retain(|&node| topology.observes(node));
            let answered = |node| tally.fullest().is_some_and(|answers| answers.contains_key(&node));
            let complete = tally.proposed
                && tally.holders().all(|&node| answered(node) || !context.peers.is_alive(node));
            if complete || tally.abandoned {
                continue;
            }
            finished = false;
            if context.now_ms >= tally.retry_ms {
                tally.abandoned = tally.tries == TRIES;
                tally.retry_ms = context.now_ms + (FIRST_RETRY_MS << tally.tries);
                tally.tries += 1;
                let order = Order { requester: context.outbox.me, token: self.token, group };
                context.submit(id, group, Access::Read, op::Checksum(record_bytes(&order)));
            }
        }
        finished.then_some(())?;
        let groups: Vec<_> =
            self.groups.iter().map(|(&group, tally)| tally.report(group, topology)).collect();
        Some(Verification { equal: groups.iter().all(|group| group.equal), groups })
    }
}

impl Tally {
    fn new(group: GroupId, topology: &Topology) -> Self {
        let observers = topology.observers().filter(|_| group != CONTROL_GROUP).collect();
        Self { voters: topology.groups[&group].voter_nodes().collect(), observers, ..Self::default() }
    }

    fn holders(&self) -> impl Iterator<Item = &NodeId> {
        self.voters.iter().chain(&self.observers)
    }
    /// The answers at the entry for which the most replicas answered.
    fn fullest(&self) -> Option<&BTreeMap<NodeId, ChecksumReport>> {
        self.answers
            .values()
            .max_by_key(|answers| self.holders().filter(|node| answers.contains_key(node)).count())
    }

    fn report(&self, id: GroupId, topology: &Topology) -> GroupChecksums {
        let replica = |&node: &NodeId| {
            let answer = self.fullest().and_then(|answers| answers.get(&node));
            let checksum = answer.map(|answer| format!("{:016x}", answer.sum));
            ReplicaChecksum { node: topology.name_of(node), checksum, rows: answer.map(|answer| answer.rows) }
        };
        let mut replicas: Vec<_> = self.holders().map(replica).collect();
        replicas.sort_by(|a, b| a.node.cmp(&b.node));
        let equal = replicas
            .iter()
            .all(|replica| replica.checksum.is_some() && replica.checksum == replicas[0].checksum);
        GroupChecksums { id, equal, replicas }
    }
}
