//! What the control group's leader makes of a request to change the topology.
//!
//! Each function takes the topology as the leader's log leaves it, which may be ahead of the committed one.

use protocol::{
    Accepted, Amended, Amendment, Change, Outcome, Refusal, Topology, VolumeChange, VolumeRequest,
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

    fn accepted(next: Topology, group: Option<ring::GroupId>) -> Self {
        Self { outcome: Outcome::Changed(Ok(Accepted { version: next.version, group })), next: Some(next) }
    }
}

fn next_version(current: Topology) -> Topology {
    Topology { version: current.version + 1, ..current }
}

pub fn decide_change(change: &Change, current: Topology, peers: &Peers) -> Decision {
    let mut next = next_version(current);
    match changes::apply(change, &mut next, peers) {
        Err(refusal) => Decision::unchanged(Outcome::Changed(Err(refusal))),
        // A rebalance that is under way already, or has nothing to do, needs no new version.
        Ok(group) if matches!(change, Change::Rebalance) && next.rebalancing() != Some(next.version) => {
            let version = next.rebalancing().unwrap_or(next.version - 1);
            Decision::unchanged(Outcome::Changed(Ok(Accepted { version, group })))
        }
        Ok(group) => {
            tracing::info!(?change, version = next.version, "changing the cluster");
            Decision::accepted(next, group)
        }
    }
}

pub fn decide_amendment(amendment: &Amendment, current: Topology) -> Decision {
    let mut next = next_version(current);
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
    match applied {
        Ok(deleted) => Decision {
            outcome: Outcome::Amended(Amended { version: next.version, deleted }),
            next: Some(next),
        },
        Err(error) => Decision::unchanged(Outcome::Refused(error)),
    }
}

pub fn decide_end_of_move(id: u64, current: Topology) -> Decision {
    if current.current_move().is_none_or(|running| running.id != id) {
        return Decision::unchanged(Outcome::Done);
    }
    let mut next = next_version(current);
    next.end_move(id);
    Decision { outcome: Outcome::Done, next: Some(next) }
}

/// `full_disk` says which full disk keeps the control group from writing, if any does.
pub fn decide_volumes(
    request: &VolumeRequest,
    full_disk: Option<&str>,
    current: Topology,
    peers: &Peers,
) -> Decision {
    let mut next = next_version(current);
    let frees_room =
        matches!(request, VolumeRequest::Change(VolumeChange::Delete { .. }) | VolumeRequest::Forget(_));
    let changed = match (request, full_disk.filter(|_| !frees_room)) {
        (VolumeRequest::List, _) => {
            return Decision::unchanged(Outcome::Volumes(volumes::list(&next, peers)));
        }
        (_, Some(cause)) => Err(Refusal::Unavailable(cause.into())),
        (VolumeRequest::Change(change), None) => volumes::apply(change, &mut next, peers),
        (VolumeRequest::Forget(key), None) => volumes::forget(&mut next.volumes, *key),
    };
    match changed {
        Ok(()) => {
            tracing::info!(?request, version = next.version, "changing the volumes");
            Decision::accepted(next, None)
        }
        Err(refusal) => Decision::unchanged(Outcome::Changed(Err(refusal))),
    }
}
