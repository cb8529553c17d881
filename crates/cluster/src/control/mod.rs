//! Changing the topology, which only the control group's leader does.
//!
//! The topology is one row of that group. Until its first change the row is absent, and the founding
//! version that every node holds stands for it.

mod balancing;
mod changes;
mod healing;
mod rebalancing;

use std::collections::BTreeMap;

use replication::{Draft, Fault, read_record, record_bytes};
use ring::GroupId;
use storage::ReadRows;

use self::rebalancing::Rebalancer;
pub(crate) use self::rebalancing::preview_rebalance;
use crate::leading::Scene;
use crate::operation::{Amended, Amendment, Outcome};
use crate::topology::Topology;
use crate::{Accepted, Change, Refusal, VolumeChange, volumes};

const TOPOLOGY_ROW: &[u8] = b"\0topology";

/// What the control group's leader remembers during its term.
#[derive(Default)]
pub(crate) struct Controller {
    /// When it first saw each group as retired.
    retired_ms: BTreeMap<GroupId, u64>,
    /// The version of the last topology that it drafted by itself.
    drafted: u64,
    rebalancer: Rebalancer,
}

impl Controller {
    /// Does what the cluster needs without being asked.
    pub fn tend(&mut self, draft: &mut Draft, scene: &Scene) -> Result<(), Fault> {
        if self.drafted > scene.topology.version {
            return Ok(());
        }
        let mut next = scene.topology.clone();
        next.version += 1;
        healing::admit_nodes(&mut next, scene);
        volumes::number_paths(&mut next);
        healing::note_settled_groups(&mut next, scene.peers);
        healing::replace_lost_voters(&mut next, scene);
        healing::size_control_group(&mut next, scene.peers);
        healing::dismiss_nodes(&mut next);
        balancing::spread_leaders(&mut next, scene);
        self.rebalancer.advance(&mut next, scene);
        self.drop_retired_groups(&mut next, scene);
        next.version -= 1;
        if next != *scene.topology && current(draft, scene)?.version == next.version {
            next.version += 1;
            self.drafted = next.version;
            draft.put(TOPOLOGY_ROW.into(), record_bytes(&next));
        }
        Ok(())
    }

    /// A retired group stays for as long as a router could ask it for a receipt, or a group for a decision.
    fn drop_retired_groups(&mut self, topology: &mut Topology, scene: &Scene) {
        let may_be_awaited = |home| {
            let homes = |group| {
                scene.peers.pulse_of(scene.peers.leader(group)?.node)?.progress.awaited_homes.as_ref()
            };
            scene
                .topology
                .data_groups()
                .any(|(group, _)| homes(group).is_none_or(|homes| homes.contains(&home)))
        };
        topology.groups.retain(|&group, plan| {
            !plan.retired
                || may_be_awaited(group)
                || scene.now_ms - *self.retired_ms.entry(group).or_insert(scene.now_ms)
                    <= 2 * scene.router.patience_ms()
        });
    }
}

pub(crate) fn stored_topology(rows: &mut dyn ReadRows) -> Result<Option<Topology>, Fault> {
    read_record(rows, TOPOLOGY_ROW)
}

pub(crate) fn change(
    change: &Change,
    draft: &mut Draft,
    scene: &Scene,
) -> Result<Result<Accepted, Refusal>, Fault> {
    let mut next = current(draft, scene)?;
    next.version += 1;
    Ok(changes::apply(change, &mut next, scene.peers).map(|group| {
        // A rebalance that is under way already, or has nothing to do, needs no new version.
        if matches!(change, Change::Rebalance) && next.rebalancing() != Some(next.version) {
            return Accepted { version: next.rebalancing().unwrap_or(next.version - 1), group };
        }
        tracing::info!(?change, version = next.version, "changing the cluster");
        draft.put(TOPOLOGY_ROW.into(), record_bytes(&next));
        Accepted { version: next.version, group }
    }))
}

pub(crate) fn amend(amendment: &Amendment, draft: &mut Draft, scene: &Scene) -> Result<Outcome, Fault> {
    let mut next = current(draft, scene)?;
    next.version += 1;
    let applied = match amendment {
        Amendment::Users(change) => change.apply(&next.users, next.version).map(|(users, deleted)| {
            tracing::info!(%change, version = next.version, "changing the users");
            next.users = users;
            deleted
        }),
        Amendment::Notifications(classes) => {
            next.notified = *classes;
            Ok(None)
        }
    };
    Ok(applied.map_or_else(Outcome::Refused, |deleted| {
        draft.put(TOPOLOGY_ROW.into(), record_bytes(&next));
        Outcome::Amended(Amended { version: next.version, deleted })
    }))
}

pub(crate) fn end_move(id: u64, draft: &mut Draft, scene: &Scene) -> Result<(), Fault> {
    let mut next = current(draft, scene)?;
    if next.current_move().is_some_and(|current| current.id == id) {
        next.version += 1;
        next.end_move(id);
        draft.put(TOPOLOGY_ROW.into(), record_bytes(&next));
    }
    Ok(())
}

pub(crate) fn tend_volumes(
    errand: &volumes::Errand,
    full_disk: &Option<String>,
    draft: &mut Draft,
    scene: &Scene,
) -> Result<Outcome, Fault> {
    let mut next = current(draft, scene)?;
    next.version += 1;
    let frees_room =
        matches!(errand, volumes::Errand::Change(VolumeChange::Delete { .. }) | volumes::Errand::Forget(_));
    let changed = match (errand, full_disk.as_ref().filter(|_| !frees_room)) {
        (volumes::Errand::List, _) => return Ok(Outcome::Volumes(volumes::list(&next, scene.peers))),
        (_, Some(cause)) => Err(Refusal::Unavailable(cause.clone())),
        (volumes::Errand::Change(change), None) => volumes::apply(change, &mut next, scene.peers),
        (volumes::Errand::Forget(key), None) => next.volumes.forget(*key),
    };
    Ok(Outcome::Changed(changed.map(|()| {
        tracing::info!(?errand, version = next.version, "changing the volumes");
        draft.put(TOPOLOGY_ROW.into(), record_bytes(&next));
        Accepted { version: next.version, group: None }
    })))
}

fn current(draft: &mut Draft, scene: &Scene) -> Result<Topology, Fault> {
    Ok(stored_topology(draft)?.unwrap_or_else(|| scene.topology.clone()))
}
