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
struct ChecksumRequest {
    requester: NodeId,
    token: u64,
    group: GroupId,
}

/// The node that asked for a checksum.
pub fn requester(checksum: &ChecksumReport) -> Option<NodeId> {
    postcard::from_bytes::<ChecksumRequest>(&checksum.request).ok().map(|request| request.requester)
}

pub(super) struct Verify {
    token: u64,
    groups: BTreeMap<GroupId, GroupCheck>,
}

#[derive(Default)]
struct GroupCheck {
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
        let checks = topology.live_groups().map(|(group, _)| (group, GroupCheck::new(group, topology)));
        Self { token: rng.u64(..), groups: checks.collect() }
    }

    pub fn proposed(&mut self, completion: Completion) {
        let Some(check) = self.groups.get_mut(&completion.group) else { return };
        match completion.response_to::<op::Checksum>() {
            Ok(voters) => {
                check.voters = voters.into_iter().map(|id| id.node()).collect();
                check.proposed = true;
            }
            Err(_) => check.abandoned = true,
        }
    }

    pub fn receive(&mut self, from: NodeId, checksum: &ChecksumReport) {
        let request = postcard::from_bytes::<ChecksumRequest>(&checksum.request)
            .ok()
            .filter(|request| request.token == self.token);
        if let Some(check) = request.and_then(|request| self.groups.get_mut(&request.group)) {
            check.answers.entry(checksum.index).or_default().insert(from, checksum.clone());
        }
    }

    pub fn poll(&mut self, id: RequestId, context: &mut AdminContext) -> Option<Verification> {
        let (topology, mut finished) = (context.topology?, true);
        // Groups and observers that were removed meanwhile will never answer.
        self.groups.retain(|group, _| topology.groups.get(group).is_some_and(|plan| !plan.retired));
        for (&group, check) in &mut self.groups {
            check.observers.retain(|&node| topology.observes(node));
            let answered = |node| check.best_answered().is_some_and(|answers| answers.contains_key(&node));
            let complete = check.proposed
                && check.holders().all(|&node| answered(node) || !context.peers.is_alive(node));
            if complete || check.abandoned {
                continue;
            }
            finished = false;
            if context.now_ms >= check.retry_ms {
                check.abandoned = check.tries == TRIES;
                check.retry_ms = context.now_ms + (FIRST_RETRY_MS << check.tries);
                check.tries += 1;
                let request = ChecksumRequest { requester: context.outbox.me, token: self.token, group };
                context.submit(id, group, Access::Read, op::Checksum(record_bytes(&request)));
            }
        }
        finished.then_some(())?;
        let groups: Vec<_> =
            self.groups.iter().map(|(&group, check)| check.report(group, topology)).collect();
        Some(Verification { equal: groups.iter().all(|group| group.equal), groups })
    }
}

impl GroupCheck {
    fn new(group: GroupId, topology: &Topology) -> Self {
        let observers = topology.observers().filter(|_| group != CONTROL_GROUP).collect();
        Self { voters: topology.groups[&group].voter_nodes().collect(), observers, ..Self::default() }
    }

    fn holders(&self) -> impl Iterator<Item = &NodeId> {
        self.voters.iter().chain(&self.observers)
    }

    /// The answers at the entry for which the most replicas answered.
    fn best_answered(&self) -> Option<&BTreeMap<NodeId, ChecksumReport>> {
        self.answers
            .values()
            .max_by_key(|answers| self.holders().filter(|node| answers.contains_key(node)).count())
    }

    fn report(&self, id: GroupId, topology: &Topology) -> GroupChecksums {
        let replica = |&node: &NodeId| {
            let answer = self.best_answered().and_then(|answers| answers.get(&node));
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

#[test]
fn golden_bytes() {
    golden::Golden::default().with::<ChecksumRequest>("checksum request").check("golden/wire.txt");
}
