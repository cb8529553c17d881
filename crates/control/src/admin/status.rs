//! The state of the cluster, as this node sees it.

use std::collections::{BTreeMap, BTreeSet};

use protocol::{
    Access, CONTROL_GROUP, ClockHealth, Completion, GroupPlan, GroupStatus, Member, NodeStatus, RequestId,
    Reshape, Status, Topology, VirtualNode, Work, group_name, op,
};
use ring::GroupId;

use super::AdminContext;
use crate::layout::spread_warnings;
use crate::peers::Peers;
use crate::upgrading;

/// Status must be quick when groups are in trouble, so it does not wait long for their counts.
const COUNT_PATIENCE_MS: u64 = 500;

/// Asks every group that has a leader for its number of keys.
#[derive(Default)]
pub(super) struct StatusQuery {
    keys: BTreeMap<GroupId, u64>,
    unanswered: usize,
    started_ms: u64,
}

impl StatusQuery {
    pub fn start(id: RequestId, context: &mut AdminContext) -> Self {
        let groups = context.topology.iter().flat_map(|topology| topology.data_groups());
        let led: Vec<_> =
            groups.map(|(group, _)| group).filter(|&group| context.peers.leader(group).is_some()).collect();
        led.iter().for_each(|&group| context.submit(id, group, Access::Read, op::CountKeys));
        Self { keys: BTreeMap::new(), unanswered: led.len(), started_ms: context.now_ms }
    }

    pub fn counted(&mut self, completion: Completion) {
        let group = completion.group;
        self.unanswered -= 1;
        if let Ok(counts) = completion.response_to::<op::CountKeys>() {
            self.keys.insert(group, counts.iter().map(|counts| counts.keys.unsigned_abs()).sum());
        }
    }

    pub fn poll(&self, context: &AdminContext) -> Option<Status> {
        if self.unanswered > 0 && context.now_ms - self.started_ms < COUNT_PATIENCE_MS {
            return None;
        }
        let mut status = match context.topology {
            Some(topology) => self.cluster_status(topology, context.peers),
            None => Status {
                waits_for: super::admission::waits_for(context.peers),
                nodes: context.peers.iter().map(|peer| node_status(&peer.member, context.peers)).collect(),
                ..Status::default()
            },
        };
        status.node =
            context.peers.get(context.outbox.me).map(|me| me.member.name.clone()).unwrap_or_default();
        status.warnings.extend(recovery_warnings(context.peers));
        status.warnings.extend(clock_warnings(context.peers));
        status.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Some(status)
    }

    fn cluster_status(&self, topology: &Topology, peers: &Peers) -> Status {
        // While a node is being replaced by one of the same name, only the new one is listed.
        let records = topology
            .nodes
            .values()
            .filter(|&record| topology.node_named(&record.member.name) == Some(record));
        let warnings = spread_warnings(topology, peers);
        let group_status = |(group, plan)| GroupStatus {
            poorly_spread: warnings.contains_key(&group),
            ..self.group_status(group, plan, topology, peers)
        };
        Status {
            cluster: Some(format!("{:016x}", topology.cluster)),
            version: topology.version,
            cluster_version: Some(topology.cluster_version),
            available_version: upgrading::available_version(topology, peers),
            replicas: topology.replicas,
            nodes: records.map(|record| node_status(&record.member, peers)).collect(),
            groups: topology.data_groups().map(group_status).collect(),
            control: Some(group_status((CONTROL_GROUP, &topology.groups[&CONTROL_GROUP]))),
            ring: topology
                .ring
                .virtual_nodes()
                .iter()
                .map(|&(point, group)| VirtualNode { point, group })
                .collect(),
            work: work(topology, peers),
            warnings: warnings.into_values().chain(room_warnings(topology, peers)).collect(),
            ..Status::default()
        }
    }

    fn group_status(&self, id: GroupId, plan: &GroupPlan, topology: &Topology, peers: &Peers) -> GroupStatus {
        let observers = || topology.observers().filter(|_| id != CONTROL_GROUP);
        let committed =
            peers.claim(id).and_then(|(leader, _)| peers.heartbeat_of(leader)?.committed_index(id));
        let lag = |node| {
            let applied = peers.applied_index(node, id)?;
            Some((topology.name_of(node), committed?.checked_since(applied).unwrap_or(0)))
        };
        GroupStatus {
            id,
            observers: topology.sorted_names(observers()),
            lag: plan.voter_nodes().chain(observers()).filter_map(lag).collect(),
            leader: peers.leader(id).map(|leader| topology.name_of(leader.node)),
            term: peers.last_term(id).0,
            voters: topology.sorted_names(plan.voter_nodes()),
            keys: self.keys.get(&id).copied(),
            points: topology.ring.arcs_of(id).point_count(),
            poorly_spread: false,
        }
    }
}

fn node_status(member: &Member, peers: &Peers) -> NodeStatus {
    let heartbeat = peers.heartbeat_of(member.id);
    NodeStatus {
        name: member.name.clone(),
        id: member.id.to_string(),
        addr: member.addresses.client.clone(),
        http_addr: member.addresses.http.clone(),
        peer_addr: member.addresses.peer.clone(),
        site: member.site.clone(),
        role: member.role,
        up: peers.is_alive(member.id),
        newest_version: peers.versions_of(member.id).map(|build| build.newest),
        transport: "none".into(),
        disk_full: peers.is_disk_full(member.id),
        damaged_groups: heartbeat.map(|heartbeat| heartbeat.damaged_groups.clone()).unwrap_or_default(),
        replaces_damaged: heartbeat.is_some_and(|heartbeat| heartbeat.replaces_damaged),
        damage_count: heartbeat.map_or(0, |heartbeat| heartbeat.damage_count),
        stale_ms: heartbeat.and_then(|heartbeat| heartbeat.progress.stale_ms),
        wrong_clock: heartbeat.is_some_and(|heartbeat| heartbeat.progress.clock.is_wrong()),
        disputed_clock: heartbeat.is_some_and(|heartbeat| heartbeat.progress.clock == ClockHealth::Disputed),
        clock_offset_ms: heartbeat.and_then(|heartbeat| heartbeat.progress.clock.offset_ms()),
        traffic: heartbeat.map(|heartbeat| heartbeat.progress.traffic),
        workers: heartbeat.map(|heartbeat| heartbeat.progress.workers.clone()).unwrap_or_default(),
    }
}

/// What the live nodes say that a recovery waits for. Most of them say the same.
fn recovery_warnings(peers: &Peers) -> BTreeSet<String> {
    peers.iter().filter_map(|peer| peers.heartbeat_of(peer.member.id)?.recovery_warning.clone()).collect()
}

fn clock_warnings(peers: &Peers) -> impl Iterator<Item = String> {
    peers
        .iter()
        .filter_map(|peer| peers.heartbeat_of(peer.member.id)?.progress.clock.warning(&peer.member.name))
}

fn room_warnings(topology: &Topology, peers: &Peers) -> Vec<String> {
    let copies = peers.replicas_without_room().map(|(group, node)| {
        let name = topology.name_of(node);
        format!(
            "Node {name} has no room on its disk for a copy of group {group}, and waits until there is more."
        )
    });
    let target =
        topology.current_move().map(|order| order.to).filter(|&to| peers.is_group_full(topology, to));
    let moves =
        target.map(|to| format!("Keys wait to move to group {to}, because its voters' disks are full."));
    copies.chain(moves).collect()
}

fn work(topology: &Topology, peers: &Peers) -> Vec<Work> {
    let mut work: Vec<_> = topology.reshape.iter().filter_map(|reshape| moving(reshape, peers)).collect();
    work.extend(crate::volumes::work(topology, peers));
    work.extend(rebalancing(topology));
    work.extend(upgrading::work(topology, peers));
    let mut add = |version, description| work.push(Work { version, description, percent: None });
    for (group, plan) in topology.live_groups() {
        if !plan.settled {
            let voters = topology.sorted_names(plan.voter_nodes()).join(", ");
            add(plan.goal.version, format!("group {group} is settling on voters {voters}"));
        }
        if let Some((version, node)) = plan.wish.as_ref().and_then(|wish| Some((wish.pending?, wish.node))) {
            add(version, format!("group {group} is handing leadership to {}", topology.name_of(node)));
        }
    }
    for record in topology.nodes.values() {
        if let Some(version) = record.leaving {
            add(version, format!("node {} ({}) is leaving", record.member.name, record.member.id));
        }
    }
    for (group, node) in peers.damaged_replicas() {
        add(0, format!("node {} is rebuilding its damaged replica of group {group}", topology.name_of(node)));
    }
    work
}

fn rebalancing(topology: &Topology) -> Option<Work> {
    let version = topology.rebalancing?;
    let doing = match topology.live_groups().find(|(_, plan)| !plan.settled) {
        Some((group, plan)) => {
            format!(
                "moving {} to {}",
                group_name(group),
                topology.sorted_names(plan.voter_nodes()).join(", ")
            )
        }
        None => "waiting for leaders to settle, and for nodes that just came or went".into(),
    };
    Some(Work { version, description: format!("rebalancing: {doing}"), percent: None })
}

fn moving(reshape: &Reshape, peers: &Peers) -> Option<Work> {
    let current = reshape.moves.front()?;
    let current_percent = peers.claim(current.from).map_or(0, |(_, claim)| usize::from(claim.moved_percent));
    let left: usize = reshape.moves.iter().map(|waiting| waiting.arcs.point_count()).sum();
    let done = (reshape.total_points - left) * 100 + current.arcs.point_count() * current_percent;
    Some(Work {
        version: reshape.version,
        description: format!("moving keys from group {} to group {}", current.from, current.to),
        percent: Some((done / reshape.total_points) as u8),
    })
}
