//! Going on without nodes that are lost for good, when they took a majority with them.
//!
//! A stopped survivor knows only its own topology and replicas, which may be older than another's. So
//! [`plan_recovery`] only marks its directory, and gives it a new cluster id, so that it can't link with nodes
//! that were not recovered. The rest happens when the survivors run:
//!
//! 1. They open no replica, and send each other an `inventory` until all have been heard (`survivor`).
//! 2. One of them makes the `successor` topology. Each group goes on from its longest log, and each point goes
//!    to the group that has its newest copy (`owners`).
//! 3. Each group's leader makes its rows fit that topology before it serves (`repair` in `group`).

mod inventory;
mod owners;
mod successor;
mod survivor;

use std::collections::BTreeSet;

use bytes::Bytes;
use protocol::{
    CONTROL_GROUP, GroupPlan, MembershipError, NodeId, Refusal, Role, StoredMembership, Topology,
    VersionRange,
};
use replication::Recovery;
use ring::GroupId;
use serde::Serialize;

pub use self::inventory::Inventory;
pub use self::survivor::Survivor;

/// What a recovery risks, as far as one survivor knows. Nothing happens until `log_batch` is appended to its log.
#[derive(Debug, Default, Serialize)]
pub struct RecoveryPlan {
    /// The other nodes, on each of which the same command must be run.
    pub survivors: Vec<String>,
    /// Groups that go on from a minority, which may lack the latest acknowledged writes.
    pub rolled_back: Vec<GroupId>,
    /// Groups of which no replica is left. They start again empty.
    pub emptied: Vec<GroupId>,
    /// Lost nodes that this one has never heard of.
    #[serde(skip)]
    pub unknown: Vec<String>,
    /// Why the recovery looks like a mistake. It may still be right, if this node missed the latest changes.
    #[serde(skip)]
    pub objection: Option<String>,
    #[serde(skip)]
    pub log_batch: Vec<Bytes>,
}

/// Plans the recovery of node `me`, whose log was fed to `replayed`, from the loss of the named nodes.
pub fn plan_recovery(
    replayed: &Recovery,
    me: NodeId,
    build: VersionRange,
    lost_names: &[String],
) -> Result<RecoveryPlan, Refusal> {
    let invalid = |text: &str| Err(Refusal::Invalid(text.into()));
    let (held, earlier_names) = match StoredMembership::decode(replayed.node_state(), build) {
        Ok(StoredMembership::Member(held)) => (held, None),
        // Nothing was decided yet, so the list can still be corrected.
        Ok(StoredMembership::Recovering { held, lost_names }) => (held, Some(lost_names)),
        Err(error @ (MembershipError::BuildTooOld { .. } | MembershipError::BuildTooNew { .. })) => {
            return invalid(&error.to_string());
        }
        _ => return invalid("this directory belongs to no cluster: on the survivors, name its node as lost"),
    };
    let lost_names: BTreeSet<_> = lost_names.iter().cloned().collect();
    let named = held.nodes.values().filter(|record| lost_names.contains(&record.member.name));
    let named: BTreeSet<_> = named.map(|record| record.member.id).collect();
    let unknown: Vec<_> = lost_names.iter().filter(|name| held.node_named(name).is_none()).cloned().collect();
    if named.contains(&me) {
        return invalid(&format!("node {} is this one, so it is not lost", held.name_of(me)));
    }
    let were_given_up = !named.is_empty() && unknown.is_empty() && named.is_subset(&held.abandoned);
    if earlier_names.map_or(were_given_up, |earlier| earlier == lost_names) {
        return invalid("this directory was already recovered from that loss: start the node");
    }
    let plan = assess(&held, me, &(&named | &held.abandoned), unknown);
    let log_batch =
        Recovery::node_state_batch(StoredMembership::Recovering { held, lost_names }.encode(build));
    Ok(RecoveryPlan { log_batch, ..plan })
}

fn assess(held: &Topology, me: NodeId, lost: &BTreeSet<NodeId>, unknown: Vec<String>) -> RecoveryPlan {
    let left =
        || held.nodes.values().map(|record| &record.member).filter(|member| !lost.contains(&member.id));
    let survivors = left().filter(|member| member.id != me).map(|member| member.name.clone()).collect();
    let mut plan = RecoveryPlan { survivors, unknown, ..RecoveryPlan::default() };
    for (group, group_plan) in held.data_groups() {
        if left().all(|member| held.replica_for(group, member.id).is_none()) {
            plan.emptied.push(group);
        } else if may_lack_majority(group_plan, lost) {
            plan.rolled_back.push(group);
        }
    }
    let is_needed = may_lack_majority(&held.groups[&CONTROL_GROUP], lost)
        || !(plan.rolled_back.is_empty() && plan.emptied.is_empty());
    plan.objection = match plan.unknown.first() {
        Some(name) if !is_needed => Some(format!("there is no node named {name:?}")),
        None if !is_needed => {
            Some("every group keeps a majority: use `ringleader node remove` instead".into())
        }
        _ if left().all(|member| member.role != Role::Voter) => Some("no voter survives".into()),
        _ => None,
    };
    plan
}

fn may_lack_majority(plan: &GroupPlan, lost: &BTreeSet<NodeId>) -> bool {
    let all = || plan.goal.voters.iter().chain(&plan.former);
    let left = all().filter(|id| !lost.contains(&id.node())).count();
    // During a change of voters there is no telling which set counts.
    left <= all().count() / 2 || (!plan.former.is_empty() && left < all().count())
}
