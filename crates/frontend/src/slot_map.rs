//! The cluster in the terms of Redis Cluster: which nodes a client is told of, for which slots.

use std::collections::BTreeMap;

use commands::{SlotMap, SlotNode, SlotRange};
use control::Peers;
use protocol::{GroupPlan, Member, NodeId, Role, Topology};
use ring::{GroupId, POINTS_PER_SLOT, SLOTS, slot_of};

use crate::context::FrontendContext;

pub(super) fn slot_map(context: &FrontendContext) -> SlotMap {
    let FrontendContext { config, topology, peers, .. } = context;
    let mut members = vec![&config.member];
    let records = topology.iter().flat_map(|topology| topology.nodes.values());
    let listed = records.filter(|record| record.leaving.is_none() || peers.is_alive(record.member.id));
    members.extend(listed.map(|record| &record.member).filter(|member| member.id != config.member.id));
    let nodes = members.iter().map(|member| slot_node(member, context)).collect();
    let Some(topology) = topology else { return SlotMap { nodes, ..SlotMap::default() } };
    SlotMap { nodes, ranges: ranges(topology, peers, &members), failed_slots: failed_slots(topology, peers) }
}

fn ranges(topology: &Topology, peers: &Peers, members: &[&Member]) -> Vec<SlotRange> {
    let index_of = |node: NodeId| members.iter().position(|member| member.id == node);
    let mut named: BTreeMap<GroupId, Vec<usize>> = BTreeMap::new();
    for (group, plan) in topology.data_groups() {
        let nodes = nodes_to_name(group, plan, peers, members[0].id);
        named.insert(group, nodes.into_iter().filter_map(index_of).collect());
    }
    // Replicas move to spare voters, and a client that had never heard of those would be left with no node.
    let is_spare = |&index: &usize| {
        let Member { id, role, .. } = members[index];
        *role == Role::Voter
            && topology.nodes.get(id).is_some_and(|record| record.leaving.is_none())
            && is_in_service(*id, peers)
            && !named.values().any(|nodes| nodes.contains(&index))
    };
    let spares: Vec<_> = (0..members.len()).filter(is_spare).collect();
    named.entry(topology.ring.owner(0)).or_default().extend(spares);

    let mut ranges: Vec<SlotRange> = Vec::new();
    for (points, group) in topology.ring.ranges() {
        // A slot that two groups share goes to the owner of its first point. Any node serves the rest.
        let slots = points.start().div_ceil(POINTS_PER_SLOT as u16)..=slot_of(*points.end());
        let (&master, replicas) =
            named.get(&group).and_then(|nodes| nodes.split_first()).unwrap_or((&0, &[]));
        match ranges.last_mut() {
            _ if slots.is_empty() => {}
            Some(last) if last.master == master && last.replicas == replicas => {
                last.slots = *last.slots.start()..=*slots.end();
            }
            _ => ranges.push(SlotRange { slots, master, replicas: replicas.to_vec() }),
        }
    }
    ranges
}

/// The master comes first: the leader, or else a node that is up and will forward to the next leader.
fn nodes_to_name(group: GroupId, plan: &GroupPlan, peers: &Peers, me: NodeId) -> Vec<NodeId> {
    let leader = peers.leader(group).map(|leader| leader.node);
    let serving: Vec<_> = plan.voter_nodes().filter(|&node| is_in_service(node, peers)).collect();
    let master = leader.or(serving.first().copied()).unwrap_or(me);
    // Clients fail on a dead replica. But it may be this node that is cut off, and they must not forget the rest.
    let may_be_cut_off = leader.is_none() && serving.len() <= plan.goal.voters.len() / 2;
    let others = if may_be_cut_off { plan.voter_nodes().collect() } else { serving };
    [master].into_iter().chain(others.into_iter().filter(|&node| node != master)).collect()
}

fn is_in_service(node: NodeId, peers: &Peers) -> bool {
    peers.heartbeat_of(node).is_some_and(|heartbeat| !heartbeat.stopping)
}

fn failed_slots(topology: &Topology, peers: &Peers) -> usize {
    let mut has_failed = vec![false; SLOTS];
    for (points, _) in topology.ring.ranges().filter(|&(_, group)| peers.leader(group).is_none()) {
        has_failed[usize::from(slot_of(*points.start()))..=usize::from(slot_of(*points.end()))].fill(true);
    }
    has_failed.into_iter().filter(|&has_failed| has_failed).count()
}

fn slot_node(member: &Member, context: &FrontendContext) -> SlotNode {
    let (host, port) = split_address(&member.addresses.client);
    let groups = context.topology.iter().flat_map(|topology| topology.data_groups());
    let leaders = groups.filter_map(|(group, _)| context.peers.leader(group));
    let silent_ms = context.peers.silent_for_ms(member.id, context.now_ms);
    SlotNode {
        id: redis_id(member.id),
        host: host.into(),
        port,
        peer_port: split_address(&member.addresses.peer).1,
        up: context.peers.is_alive(member.id),
        heard_ms: silent_ms.map_or(0, |silent_ms| (context.wall_us / 1000).saturating_sub(silent_ms)),
        epoch: leaders
            .filter(|leader| leader.node == member.id)
            .map(|leader| leader.term.0)
            .max()
            .unwrap_or(0),
    }
}

/// Redis node ids have 40 digits.
pub(super) fn redis_id(node: NodeId) -> String {
    node.to_string().repeat(4)
}

pub(super) fn split_address(address: &str) -> (&str, u16) {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    (host.trim_matches(['[', ']']), port.parse().unwrap_or(0))
}
