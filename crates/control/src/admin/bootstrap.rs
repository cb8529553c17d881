//! Bootstrapping a cluster: agreeing on its first topology.
//!
//! No group starts until every node has durably voted for the same topology, and a node votes only once. The proposer
//! asks the nodes one by one in the order of their ids, and adopts an earlier proposal if it finds one. So two
//! proposers at once agree on one topology, and a second try finishes the first.

use std::collections::BTreeSet;
use std::sync::Arc;

use protocol::{Accepted, Answer, NodeId, NodeMessage, Outbox, Refusal, Role, Topology};
use ring::MAX_GROUPS;

use super::{AdminContext, Reply};
use crate::layout::founding_topology;
use crate::peers::Peer;

const MAX_REPLICAS: usize = 9;
const VOTE_TIMEOUT_MS: u64 = 5_000;

pub(super) struct Bootstrap {
    topology: Arc<Topology>,
    /// The node whose vote is awaited.
    asked: Option<NodeId>,
    /// Whether `topology` is an earlier proposal.
    is_adopted: bool,
    started_ms: u64,
    refusal: Option<Refusal>,
}

fn already_initialised() -> Refusal {
    Refusal::Invalid("the cluster is already initialised".into())
}

impl Bootstrap {
    pub fn start(groups: usize, replicas: usize, context: &mut AdminContext) -> Result<Self, Refusal> {
        if !(1..=MAX_GROUPS).contains(&groups) {
            return Err(Refusal::Invalid(format!("there must be 1 to {MAX_GROUPS} groups")));
        }
        if replicas.is_multiple_of(2) || replicas > MAX_REPLICAS {
            return Err(Refusal::Invalid(format!(
                "the number of replicas must be odd, and at most {MAX_REPLICAS}"
            )));
        }
        let mut heartbeats = context.peers.iter().filter_map(|peer| peer.heartbeat.as_ref());
        if context.topology.is_some() || heartbeats.any(|heartbeat| heartbeat.topology.is_some()) {
            return Err(already_initialised());
        }
        let replaces_damaged =
            |peer: &&Peer| peer.heartbeat.as_ref().is_some_and(|heartbeat| heartbeat.replaces_damaged);
        if let Some(peer) = context.peers.iter().find(replaces_damaged) {
            return Err(Refusal::Invalid(format!(
                "node {} keeps the damaged files of an earlier cluster, and waits to be rebuilt by it. To start an \
                 empty cluster instead, stop the node and move its directory away",
                peer.member.name
            )));
        }
        let members: Vec<_> = context.peers.iter().map(|peer| peer.member.clone()).collect();
        let mut names = BTreeSet::new();
        if let Some(twin) = members.iter().find(|member| !names.insert(&member.name)) {
            return Err(Refusal::Invalid(format!(
                "two nodes are named {}; give each its own --name",
                twin.name
            )));
        }
        let voters = members.iter().filter(|member| member.role == Role::Voter).count();
        if voters < replicas {
            return Err(Refusal::NotYet(format!("waiting for {replicas} voters; {voters} so far")));
        }
        let builds = context.peers.iter().map(|peer| Some(peer.versions));
        let Some(common) = builds.reduce(|ours, theirs| ours?.common(theirs?)).flatten() else {
            return Err(Refusal::Invalid("the nodes' builds have no protocol version in common".into()));
        };
        let topology =
            Arc::new(founding_topology(context.rng.u64(..), common.newest, members, groups, replicas));
        let mut bootstrap =
            Self { topology, asked: None, is_adopted: false, started_ms: context.now_ms, refusal: None };
        bootstrap.ask_next(context.outbox);
        Ok(bootstrap)
    }

    /// Returns the topology once all its nodes have voted for it.
    pub fn receive(
        &mut self,
        from: NodeId,
        vote: Option<&Arc<Topology>>,
        outbox: &mut Outbox,
    ) -> Option<Arc<Topology>> {
        if self.asked != Some(from) {
            return None;
        }
        match vote {
            None => self.refusal = Some(already_initialised()),
            Some(vote) if *vote == self.topology => self.ask_next(outbox),
            Some(vote) if !self.is_adopted => {
                (self.topology, self.is_adopted, self.asked) = (vote.clone(), true, None);
                self.ask_next(outbox);
            }
            Some(_) => {
                self.refusal = Some(Refusal::Invalid(format!(
                    "the nodes hold parts of two unfinished inits. {START_OVER}"
                )))
            }
        }
        self.asked.is_none().then(|| self.topology.clone())
    }

    pub fn poll(&mut self, context: &AdminContext) -> Option<Reply> {
        if context.topology.is_some_and(|topology| topology.cluster == self.topology.cluster) {
            return Some(Ok(Answer::Accepted(Accepted { version: self.topology.version, group: None })));
        }
        let asked = self.asked?;
        if !context.peers.is_linked(asked) || context.now_ms - self.started_ms > VOTE_TIMEOUT_MS {
            let name = self.topology.name_of(asked);
            let waiting = format!(
                "waiting for node {name}, with which this init began. If its directory is gone: {START_OVER}"
            );
            self.refusal.get_or_insert(Refusal::NotYet(waiting));
        }
        self.refusal.take().map(Err)
    }

    fn ask_next(&mut self, outbox: &mut Outbox) {
        self.asked = self.topology.nodes.keys().copied().find(|&node| Some(node) > self.asked);
        if let Some(node) = self.asked {
            outbox.send(node, NodeMessage::BootstrapProposal(self.topology.clone()));
        }
    }
}

const START_OVER: &str = "They hold no data yet, so empty every node's directory and run init again";
