//! Founding a cluster, once.
//!
//! No group starts until every node has durably pledged itself to the same first topology. Nodes are
//! asked one by one in the order of their ids, and a pledge that is found is taken up. So two foundings
//! at once agree on one topology, and a second try finishes the first.

use std::collections::BTreeSet;
use std::sync::Arc;

use replication::NodeId;
use ring::MAX_GROUPS;

use super::{Desk, Reply};
use crate::mail::{Letter, Mail};
use crate::peers::Peer;
use crate::topology::Topology;
use crate::{Accepted, Answer, Refusal, Role};

const MAX_REPLICAS: usize = 9;
const PLEDGE_PATIENCE_MS: u64 = 5_000;

pub(super) struct Founding {
    topology: Arc<Topology>,
    /// The node whose pledge is awaited.
    asked: Option<NodeId>,
    /// Whether `topology` is an earlier founding's.
    taken_up: bool,
    started_ms: u64,
    refusal: Option<Refusal>,
}

fn already_founded() -> Refusal {
    Refusal::Invalid("the cluster is already initialised".into())
}

impl Founding {
    pub fn start(groups: usize, replicas: usize, desk: &mut Desk) -> Result<Self, Refusal> {
        if !(1..=MAX_GROUPS).contains(&groups) {
            return Err(Refusal::Invalid(format!("there must be 1 to {MAX_GROUPS} groups")));
        }
        if replicas.is_multiple_of(2) || replicas > MAX_REPLICAS {
            return Err(Refusal::Invalid(format!(
                "the number of replicas must be odd, and at most {MAX_REPLICAS}"
            )));
        }
        let mut pulses = desk.peers.iter().filter_map(|peer| peer.pulse.as_ref());
        if desk.topology.is_some() || pulses.any(|pulse| pulse.topology.is_some()) {
            return Err(already_founded());
        }
        let replaces_damaged = |peer: &&Peer| peer.pulse.as_ref().is_some_and(|pulse| pulse.replaces_damaged);
        if let Some(peer) = desk.peers.iter().find(replaces_damaged) {
            return Err(Refusal::Invalid(format!(
                "node {} keeps the damaged files of an earlier cluster, and waits to be rebuilt by it. To start an \
                 empty cluster instead, stop the node and move its directory away",
                peer.member.name
            )));
        }
        let members: Vec<_> = desk.peers.iter().map(|peer| peer.member.clone()).collect();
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
        let topology = Arc::new(Topology::founding(desk.rng.u64(..), members, groups, replicas));
        let mut founding =
            Self { topology, asked: None, taken_up: false, started_ms: desk.now_ms, refusal: None };
        founding.ask_next(desk.mail);
        Ok(founding)
    }

    /// Returns the topology once all its nodes are pledged to it.
    pub fn receive(
        &mut self,
        from: NodeId,
        pledge: Option<&Arc<Topology>>,
        mail: &mut Mail,
    ) -> Option<Arc<Topology>> {
        if self.asked != Some(from) {
            return None;
        }
        match pledge {
            None => self.refusal = Some(already_founded()),
            Some(pledge) if *pledge == self.topology => self.ask_next(mail),
            Some(pledge) if !self.taken_up => {
                (self.topology, self.taken_up, self.asked) = (pledge.clone(), true, None);
                self.ask_next(mail);
            }
            Some(_) => {
                self.refusal = Some(Refusal::Invalid(format!(
                    "the nodes hold parts of two unfinished inits. {START_OVER}"
                )))
            }
        }
        self.asked.is_none().then(|| self.topology.clone())
    }

    pub fn poll(&mut self, desk: &Desk) -> Option<Reply> {
        if desk.topology.is_some_and(|topology| topology.cluster == self.topology.cluster) {
            return Some(Ok(Answer::Accepted(Accepted { version: self.topology.version, group: None })));
        }
        let asked = self.asked?;
        if !desk.peers.is_linked(asked) || desk.now_ms - self.started_ms > PLEDGE_PATIENCE_MS {
            let name = self.topology.name_of(asked);
            let waiting = format!(
                "waiting for node {name}, with which this init began. If its directory is gone: {START_OVER}"
            );
            self.refusal.get_or_insert(Refusal::NotYet(waiting));
        }
        self.refusal.take().map(Err)
    }

    fn ask_next(&mut self, mail: &mut Mail) {
        self.asked = self.topology.nodes.keys().copied().find(|&node| Some(node) > self.asked);
        if let Some(node) = self.asked {
            mail.send(node, Letter::Pledge(self.topology.clone()));
        }
    }
}

const START_OVER: &str = "They hold no data yet, so empty every node's directory and run init again";
