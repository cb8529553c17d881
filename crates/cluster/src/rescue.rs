//! Going on without nodes that are lost for good, when they took a majority with them.
//!
//! Every survivor, while stopped, derives the same next topology from the one that it holds. That
//! topology has a new cluster id, so nodes that were not rescued, the lost ones above all, can't link.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use replication::{Forced, Goal, NodeId, Recovery, ReplicaId, record_bytes};
use ring::{Arcs, GroupId};
use serde::Serialize;

use crate::Refusal;
use crate::node::Standing;
use crate::topology::{CONTROL_GROUP, Topology};

/// Counters jump to a multiple of this, on which survivors agree even if one missed a change.
const COUNTER_STRIDE: u32 = 1 << 12;

/// What a rescue would do. Nothing happens until `log_batch` is appended to the node's log.
#[derive(Debug, Serialize)]
pub struct Rescue {
    /// The other nodes, on each of which the same rescue must be made.
    pub survivors: Vec<String>,
    /// Groups that go on from a minority, which may lack the latest acknowledged writes.
    pub rolled_back: Vec<GroupId>,
    /// Groups of which no replica is left. They start again empty.
    pub emptied: Vec<GroupId>,
    #[serde(skip)]
    pub log_batch: Vec<Bytes>,
}

/// Plans the rescue of node `me`, whose log was fed to `recovery`, from the loss of the named nodes.
pub fn plan_rescue(recovery: &Recovery, me: NodeId, lost_names: &[String]) -> Result<Rescue, Refusal> {
    let Some(Ok(Standing::Member(held))) = recovery.note().map(|note| postcard::from_bytes(note)) else {
        return Err(Refusal::Invalid("this directory belongs to no cluster".into()));
    };
    let lost = lost_nodes(&held, me, lost_names)?;
    let mut next = Topology::clone(&held);
    let mut rescue = Rescue { survivors: vec![], rolled_back: vec![], emptied: vec![], log_batch: vec![] };
    next.cluster = xxhash_rust::xxh3::xxh3_64(&record_bytes(&(held.cluster, &lost)));
    next.version = (held.version + 1).next_multiple_of(COUNTER_STRIDE.into());
    next.next_serial = (held.next_serial + 1).next_multiple_of(COUNTER_STRIDE);
    for seat in next.nodes.values_mut() {
        if lost.contains(&seat.member.id) {
            seat.leaving = Some(next.version);
        } else if seat.member.id != me {
            rescue.survivors.push(seat.member.name.clone());
        }
    }
    let mut voters = next.voters_by_load();
    voters.sort_unstable();
    if voters.is_empty() {
        return Err(Refusal::Invalid("no voter survives, so there is no data to go on from".into()));
    }
    next.abandoned.extend(&lost);
    next.groups.retain(|_, plan| !plan.retired);
    for (group, _) in held.data_groups() {
        rescue_group(group, &mut next, &voters, &mut rescue);
    }
    let control_is_whole = !lacks_majority(&held.groups[&CONTROL_GROUP].goal.voters, &next.abandoned);
    if control_is_whole && rescue.rolled_back.is_empty() && rescue.emptied.is_empty() {
        return Err(Refusal::Invalid(
            "every group keeps a majority: use `ringleader node remove` instead".into(),
        ));
    }
    // The control group holds nothing but the topology, so it simply starts anew.
    next.found_group(CONTROL_GROUP, &voters[..next.control_size()], Arcs::default());
    // Of two survivors' topologies, the one that was newer stays newer.
    next.version += held.version % u64::from(COUNTER_STRIDE);
    rescue.log_batch = Recovery::note_batch(record_bytes(&Standing::Member(Arc::new(next))));
    Ok(rescue)
}

fn lost_nodes(topology: &Topology, me: NodeId, names: &[String]) -> Result<BTreeSet<NodeId>, Refusal> {
    if let Some(unknown) = names.iter().find(|name| topology.seat_named(name).is_none()) {
        return Err(Refusal::Invalid(format!("there is no node named {unknown:?}")));
    }
    let named = topology.nodes.values().filter(|seat| names.contains(&seat.member.name));
    let lost: BTreeSet<_> = named.map(|seat| seat.member.id).collect();
    if lost.contains(&me) {
        return Err(Refusal::Invalid(format!(
            "node {} is this one, so it is not lost",
            topology.name_of(me)
        )));
    }
    if lost.iter().all(|node| topology.abandoned.contains(node)) {
        return Err(Refusal::Invalid(
            "this directory was already recovered from that loss: start the node".into(),
        ));
    }
    Ok(lost)
}

fn rescue_group(group: GroupId, next: &mut Topology, voters: &[NodeId], rescue: &mut Rescue) {
    let observer_serial = next.take_serial();
    let lost = &next.abandoned;
    let plan = next.groups.get_mut(&group).expect("a live group");
    let all: Vec<_> = plan.goal.voters.iter().chain(&plan.former).copied().collect();
    let left: Vec<_> = all.iter().copied().filter(|id| !lost.contains(&id.node())).collect();
    // During a change of voters there is no telling which set counts.
    let broken = if plan.settled { lacks_majority(&all, lost) } else { left.len() < all.len() };
    if left.is_empty() {
        let mut nodes: Vec<_> = plan.voter_nodes().collect();
        let size = voters.len().min(nodes.len());
        let founders = &voters[..size - (size + 1) % 2];
        next.found_group(group, founders, next.ring.arcs_of(group));
        // Lost voters keep the other places, so that healing brings the group back to its size.
        nodes[..founders.len()].copy_from_slice(founders);
        next.set_voters(group, &nodes);
        // Its terms must not start over: other groups may still ask it about transactions of earlier ones.
        let generation = next.version;
        next.groups
            .entry(group)
            .and_modify(|plan| plan.forced = Some(Forced { generation, voters: plan.founders.clone() }));
        rescue.emptied.push(group);
    } else if broken {
        plan.forced = Some(Forced { generation: next.version, voters: left });
        plan.goal = Goal { version: next.version, voters: plan.goal.voters.clone() };
        plan.settled = false;
        // Observers may have entries that no survivor has.
        plan.observer_serial = observer_serial;
        plan.last_arrival = 0;
        rescue.rolled_back.push(group);
    }
}

fn lacks_majority(voters: &[ReplicaId], lost: &BTreeSet<NodeId>) -> bool {
    voters.iter().filter(|id| !lost.contains(&id.node())).count() <= voters.len() / 2
}
