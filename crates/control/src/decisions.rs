//! What the control group's leader makes of a request to change the topology.
//!
//! Each function takes the topology as the leader's log leaves it, which may be ahead of the committed one.

use protocol::{
    Accepted, Change, Declined, Outcome, Refusal, Rpc, SettingsChanged, Topology, VolumeChange, op,
};

use crate::peers::Peers;
use crate::{changes, volumes};

pub struct Decision {
    /// The requester gets it once `next` is committed.
    pub outcome: Outcome,
    /// `None` if nothing changes.
    pub next: Option<Topology>,
}

impl Decision {
    fn unchanged(outcome: Outcome) -> Self {
        Self { outcome, next: None }
    }

    fn accepted(
        request: &impl Rpc<Response = Result<Accepted, Refusal>>,
        next: Topology,
        group: Option<ring::GroupId>,
    ) -> Self {
        Self { outcome: request.respond(Ok(Accepted { version: next.version, group })), next: Some(next) }
    }
}

fn next_version(current: Topology) -> Topology {
    Topology { version: current.version + 1, ..current }
}

pub fn decide_change(request: &op::ChangeCluster, current: Topology, peers: &Peers) -> Decision {
    let op::ChangeCluster(change) = request;
    let mut next = next_version(current);
    let group = match changes::apply(change, &mut next, peers) {
        Ok(group) => group,
        Err(refusal) => return Decision::unchanged(request.respond(Err(refusal))),
    };
    // A rebalance or an upgrade that is under way already, or has nothing to do, needs no new version.
    let begun_at = match change {
        Change::Rebalance => next.rebalancing,
        Change::Upgrade { .. } => next.upgrade.map(|upgrade| upgrade.version),
        _ => Some(next.version),
    };
    if begun_at != Some(next.version) {
        let version = begun_at.unwrap_or(next.version - 1);
        return Decision::unchanged(request.respond(Ok(Accepted { version, group })));
    }
    tracing::info!(?change, version = next.version, "changing the cluster");
    Decision::accepted(request, next, group)
}

pub fn decide_settings(request: &op::ChangeSettings, current: Topology) -> Decision {
    let mut next = next_version(current);
    let applied = match request {
        op::ChangeSettings::Users(change) => {
            change.apply(&next.users, next.version).map(|(users, deleted)| {
                tracing::info!(%change, version = next.version, "changing the users");
                next.users = users;
                deleted
            })
        }
        op::ChangeSettings::Notifications(classes) => {
            next.notified = *classes;
            Ok(None)
        }
    };
    match applied {
        Ok(deleted) => Decision {
            outcome: request.respond(SettingsChanged { version: next.version, deleted }),
            next: Some(next),
        },
        Err(error) => Decision::unchanged(Declined::Refused(error).into()),
    }
}

pub fn decide_end_of_move(request: &op::EndMove, current: Topology) -> Decision {
    let id = request.move_id;
    if current.current_move().is_none_or(|running| running.id != id) {
        return Decision::unchanged(request.respond(()));
    }
    let mut next = next_version(current);
    next.end_move(id);
    Decision { outcome: request.respond(()), next: Some(next) }
}

pub fn list_volumes(request: &op::ListVolumes, current: &Topology, peers: &Peers) -> Decision {
    Decision::unchanged(request.respond(volumes::list(current, peers)))
}

/// `full_disk` says which full disk keeps the control group from writing, if any does.
pub fn decide_volumes(
    request: &op::UpdateVolumes,
    full_disk: Option<&str>,
    current: Topology,
    peers: &Peers,
) -> Decision {
    let mut next = next_version(current);
    let frees_room = matches!(
        request,
        op::UpdateVolumes::Change(VolumeChange::Delete { .. }) | op::UpdateVolumes::Forget(_)
    );
    let changed = match (request, full_disk.filter(|_| !frees_room)) {
        (_, Some(cause)) => Err(Refusal::Unavailable(cause.into())),
        (op::UpdateVolumes::Change(change), None) => volumes::apply(change, &mut next, peers),
        (op::UpdateVolumes::Forget(key), None) => volumes::forget(&mut next.volumes, *key),
    };
    match changed {
        Ok(()) => {
            tracing::info!(?request, version = next.version, "changing the volumes");
            Decision::accepted(request, next, None)
        }
        Err(refusal) => Decision::unchanged(request.respond(Err(refusal))),
    }
}
