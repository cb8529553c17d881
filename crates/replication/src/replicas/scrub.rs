//! Slowly reading all files of all stores, so that rows which nobody asks for do not rot unseen.

use std::collections::BTreeMap;

use ring::GroupId;
use storage::{Inspection, StorageError};

use super::Replicas;
use crate::fault::Fault;
use crate::host::Outcome;
use crate::replica::Replica;

/// The first pass leaves the disk to the replay and the catching up that follow a start.
const FIRST_PASS_MS: u64 = 10_000;
const BETWEEN_PASSES_MS: u64 = 24 * 3_600_000;
const BYTES_PER_MS: u64 = 4 << 10;

pub(super) struct Scrub {
    /// What is left of this pass.
    inspections: Vec<(GroupId, Inspection)>,
    /// `None` while a job runs.
    due_ms: Option<u64>,
    /// Damage that nobody has run into. Its replica goes on for as long as the group needs it.
    findings: BTreeMap<GroupId, StorageError>,
}

impl Scrub {
    pub fn new() -> Self {
        Self { inspections: Vec::new(), due_ms: Some(FIRST_PASS_MS), findings: BTreeMap::new() }
    }

    /// Call when a replica's rows go. Returns whether they were known to be damaged.
    pub fn forget(&mut self, group: GroupId) -> bool {
        self.findings.remove(&group).is_some()
    }
}

impl Replicas {
    pub(super) fn tick_scrub(&mut self) -> Result<(), Fault> {
        let is_spare = |group: GroupId, replica: &Replica| {
            replica.members().has_quorum(|id| id != replica.id() && self.host.is_up(group, id))
        };
        let mut findings = self.scrub.findings.iter();
        let repairable =
            findings.find(|&(&group, _)| self.get(group).is_some_and(|replica| is_spare(group, replica)));
        if let Some(damage) = repairable.map(|(_, damage)| damage.clone()) {
            self.contain(damage.into())?;
        }
        let Self { scrub, host, by_group, .. } = self;
        if scrub.due_ms.is_some_and(|due_ms| due_ms <= host.now_ms) {
            if scrub.inspections.is_empty() {
                for (&group, replica) in by_group.iter() {
                    scrub.inspections.extend(replica.inspections().into_iter().map(|step| (group, step)));
                }
            }
            if let Some((group, inspection)) = scrub.inspections.pop() {
                scrub.due_ms = None;
                host.spawn(group, move || Ok(Outcome::Inspected(inspection())));
            }
        }
        Ok(())
    }

    pub(super) fn inspected(&mut self, group: GroupId, outcome: storage::Result<u64>) {
        let rest_ms = match self.scrub.inspections.is_empty() {
            true => BETWEEN_PASSES_MS,
            false => outcome.as_ref().map_or(0, |bytes| bytes / BYTES_PER_MS),
        };
        self.scrub.due_ms = Some(self.host.now_ms + rest_ms);
        let store = self.get(group).map(|replica| replica.id().0);
        match outcome {
            Err(damage) if store.is_some() && damage.damaged_store() == store => {
                tracing::error!(
                    group,
                    "{damage}; this replica is rebuilt once its group has a majority without it"
                );
                self.damage_count += u64::from(self.scrub.findings.insert(group, damage).is_none());
            }
            Err(error) if error.damaged_store().is_none() => {
                tracing::error!(group, "a check for damage failed: {error}");
            }
            _ => {}
        }
    }
}
