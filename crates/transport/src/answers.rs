//! What the dialed addresses answered last.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::{ClusterId, PeerId};

/// An answer that may come of a stale name must last this long before anything is done that can't be undone.
const SETTLING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq)]
pub enum Answer<Id> {
    Myself,
    Peer(Id),
    Failed { cause: String, other_cluster: Option<ClusterId> },
}

pub struct Answers<Id> {
    /// The addresses that the operator gave.
    seeds: Vec<String>,
    /// By address, with the time since which it has answered so.
    latest: BTreeMap<String, (Answer<Id>, Instant)>,
    pub has_met_own_cluster: bool,
}

impl<Id: PeerId> Answers<Id> {
    pub fn new(seeds: &[String]) -> Self {
        let unanswered =
            (Answer::Failed { cause: "no answer yet".into(), other_cluster: None }, Instant::now());
        let latest: BTreeMap<_, _> = seeds.iter().map(|seed| (seed.clone(), unanswered.clone())).collect();
        Self { seeds: latest.keys().cloned().collect(), latest, has_met_own_cluster: false }
    }

    pub fn record(&mut self, address: &str, answer: Answer<Id>) {
        if self.latest.get(address).is_none_or(|(known, _)| *known != answer) {
            self.latest.insert(address.to_owned(), (answer, Instant::now()));
        }
    }

    /// `wanted` must have the seeds.
    pub fn keep_only(&mut self, wanted: &[String]) {
        self.latest.retain(|address, _| wanted.contains(address));
    }

    /// Whether another address gave the same answer. One of the two may then be stale.
    pub fn has_alias(&self, address: &str) -> bool {
        self.latest.keys().any(|other| self.are_aliases(address, other))
    }

    fn are_aliases(&self, one: &str, other: &str) -> bool {
        let answer = |address| self.latest.get(address).map(|(answer, _)| answer);
        one != other && answer(one) == answer(other)
    }

    /// Each seed that is not known to be this node or a linked one, with the cause.
    pub fn unlinked_seeds(&self, is_linked: impl Fn(Id) -> bool) -> Vec<(String, String)> {
        let cause = |seed: &String| match &self.latest[seed] {
            (Answer::Failed { cause, .. }, _) => Some(cause.clone()),
            (Answer::Peer(peer), _) if !is_linked(*peer) => Some("connecting".to_owned()),
            (_, since) if since.elapsed() < SETTLING_TIME => {
                let alias = self.seeds.iter().find(|other| self.are_aliases(seed, other))?;
                Some(format!("for now it leads to the same node as {alias}"))
            }
            _ => None,
        };
        self.seeds.iter().filter_map(|seed| Some((seed.clone(), cause(seed)?))).collect()
    }

    /// The other cluster that most seeds have belonged to for a while, unless this node has met its own.
    pub fn surrounding_cluster(&self) -> Option<ClusterId> {
        let answers = self.seeds.iter().map(|seed| &self.latest[seed]);
        let others = answers.clone().filter(|(answer, _)| *answer != Answer::Myself).count();
        let clusters = answers.filter_map(|(answer, since)| match answer {
            Answer::Failed { other_cluster, .. } if since.elapsed() >= SETTLING_TIME => *other_cluster,
            _ => None,
        });
        let has_majority =
            |cluster: &ClusterId| clusters.clone().filter(|other| other == cluster).count() * 2 > others;
        clusters.clone().find(has_majority).filter(|_| !self.has_met_own_cluster)
    }
}
