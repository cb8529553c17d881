//! What follows from a transaction's votes. Any leader of its home must come to the same.

use std::collections::{BTreeMap, BTreeSet};

use protocol::{Halt, Outcome, Replies, Unit};
use ring::GroupId;

use crate::records::{BatchName, Decision, Plan, Staging};

pub(super) struct Votes {
    pub staging: Staging,
    pub missing: BTreeSet<GroupId>,
    cast: BTreeMap<GroupId, Vec<(Unit, Outcome)>>,
    /// The units that a vote has not prepared.
    refused: BTreeSet<Unit>,
}

impl Votes {
    pub fn new(staging: Staging) -> Self {
        let missing = staging.units.iter().flatten().copied().collect();
        Self { missing, staging, cast: BTreeMap::new(), refused: BTreeSet::new() }
    }

    pub fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.missing.iter().chain(self.cast.keys()).copied()
    }

    pub fn batches(&self) -> impl Iterator<Item = BatchName> {
        self.staging.batches.iter().map(|&(name, _)| name)
    }

    /// Only a group's first vote counts.
    pub fn cast(&mut self, group: GroupId, outcomes: Vec<(Unit, Outcome)>) {
        if self.missing.remove(&group) {
            self.cast.insert(group, outcomes);
            for (unit, _) in (0..).zip(&self.staging.units).filter(|(_, groups)| groups.contains(&group)) {
                if self.part(unit, group).is_none_or(|part| part.halt.is_some()) {
                    self.refused.insert(unit);
                }
            }
        }
    }

    /// `None` while it depends on a missing vote.
    pub fn decision(&self) -> Option<Decision> {
        if !matches!(self.staging.plan, Plan::Independent) && !self.refused.is_empty() {
            return Some(Decision::default());
        }
        self.missing.is_empty().then(|| {
            let units = (0..).zip(&self.staging.units);
            let committed: Vec<_> =
                units.filter(|(unit, groups)| !groups.is_empty() && !self.refused.contains(unit)).collect();
            let groups: BTreeSet<_> =
                committed.iter().flat_map(|(_, groups)| groups.iter().copied()).collect();
            Decision {
                units: committed.iter().map(|&(unit, _)| unit).collect(),
                groups: groups.into_iter().collect(),
            }
        })
    }

    /// Why a participant has refused the unit, if one has said so.
    pub fn halt(&self, unit: Unit) -> Option<Halt> {
        let halts = self.staging.units[unit as usize]
            .iter()
            .filter_map(|&group| self.part(unit, group)?.halt.clone());
        halts.min_by_key(|halt| matches!(halt, Halt::Conflict))
    }

    /// One for each operation.
    pub fn outcomes(&self, decision: &Decision) -> Vec<Outcome> {
        if let Plan::Evaluated(outcomes) = &self.staging.plan {
            return outcomes.clone();
        }
        let outcome = |(unit, groups): (Unit, &Vec<GroupId>)| match decision.units.binary_search(&unit) {
            _ if groups.is_empty() => Outcome::REJECTED,
            Ok(_) => join(groups.iter().filter_map(|&group| self.part(unit, group))).into(),
            Err(_) => Replies::from(self.halt(unit).unwrap_or(Halt::Conflict)).into(),
        };
        (0..).zip(&self.staging.units).map(outcome).collect()
    }

    fn part(&self, unit: Unit, group: GroupId) -> Option<&Replies> {
        let outcomes = self.cast.get(&group)?;
        outcomes[outcomes.binary_search_by_key(&unit, |(unit, _)| *unit).ok()?].1.replies()
    }
}

fn join<'a>(parts: impl Iterator<Item = &'a Replies> + Clone) -> Replies {
    let mut bytes = Vec::with_capacity(parts.clone().map(|part| part.bytes.len()).sum());
    parts.clone().for_each(|part| bytes.extend_from_slice(&part.bytes));
    Replies {
        count: 1,
        bytes: bytes.into(),
        halt: None,
        messages: parts.flat_map(|part| part.messages.clone()).collect(),
    }
}
