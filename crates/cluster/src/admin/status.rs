//! The state of the cluster, as this node sees it.

use std::collections::BTreeMap;

use ring::GroupId;

use super::Desk;
use crate::operation::{Operation, Outcome};
use crate::peers::Peers;
use crate::router::{Access, Failure};
use crate::timekeeper::ClockHealth;
use crate::topology::{CONTROL_GROUP, GroupPlan, Reshape, Topology, group_name};
use crate::{GroupStatus, Member, NodeStatus, RequestId, Status, VirtualNode, Work};

/// Status must be quick when groups are in trouble, so it does not wait long for their counts.
const COUNT_PATIENCE_MS: u64 = 500;

/// Asks every group that has a leader for its number of keys.
#[derive(Default)]
pub(super) struct Census {
    keys: BTreeMap<GroupId, u64>,
    unanswered: usize,
    started_ms: u64,
}

impl Census {
    pub fn start(id: RequestId, desk: &mut Desk) -> Self {
        let groups = desk.topology.iter().flat_map(|topology| topology.data_groups());
        let led: Vec<_> =
            groups.map(|(group, _)| group).filter(|&group| desk.peers.leader(group).is_some()).collect();
        led.iter().for_each(|&group| desk.submit(id, group, Access::Read, Operation::CountKeys));
        Self { keys: BTreeMap::new(), unanswered: led.len(), started_ms: desk.now_ms }
    }

    pub fn counted(&mut self, group: GroupId, result: Result<Outcome, Failure>) {
        self.unanswered -= 1;
        if let Ok(Outcome::Counts(counts)) = result {
            self.keys.insert(group, counts.iter().map(|counts| counts.keys.unsigned_abs()).sum());
        }
    }

    pub fn poll(&self, desk: &Desk) -> Option<Status> {
        if self.unanswered > 0 && desk.now_ms - self.started_ms < COUNT_PATIENCE_MS {
            return None;
        }
        let mut status = match desk.topology {
            Some(topology) => self.cluster_status(topology, desk.peers),
            None => Status {
                waits_for: super::admission::waits_for(desk.peers),
                nodes: desk.peers.iter().map(|peer| node_status(&peer.member, desk.peers)).collect(),
                ..Status::default()
            },
        };
        status.node = desk.peers.get(desk.mail.me).map(|me| me.member.name.clone()).unwrap_or_default();
        status.warnings.extend(crate::rescue::warnings(desk.peers));
        status.warnings.extend(clock_warnings(desk.peers));
        status.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Some(status)
    }

    fn cluster_status(&self, topology: &Topology, peers: &Peers) -> Status {
        // A name stands once: for its new holder, while the old one is being replaced.
        let seats =
            topology.nodes.values().filter(|&seat| topology.seat_named(&seat.member.name) == Some(seat));
        let warnings = topology.spread_warnings(peers);
        let group_status = |(group, plan)| GroupStatus {
            poorly_spread: warnings.contains_key(&group),
            ..self.group_status(group, plan, topology, peers)
        };
        Status {
            cluster: Some(format!("{:016x}", topology.cluster)),
            version: topology.version,
            replicas: topology.replicas,
            nodes: seats.map(|seat| node_status(&seat.member, peers)).collect(),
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
        let committed = peers.claim(id).and_then(|(leader, _)| peers.pulse_of(leader)?.committed_index(id));
        let lag = |node| {
            let applied = peers.pulse_of(node)?.applied_index(id)?;
            Some((topology.name_of(node), committed?.saturating_sub(applied)))
        };
        GroupStatus {
            id,
            observers: topology.sorted_names(observers()),
            lag: plan.voter_nodes().chain(observers()).filter_map(lag).collect(),
            leader: peers.leader(id).map(|leader| topology.name_of(leader.node)),
            term: peers.last_term(id),
            voters: topology.sorted_names(plan.voter_nodes()),
            keys: self.keys.get(&id).copied(),
            points: topology.ring.arcs_of(id).point_count(),
            poorly_spread: false,
        }
    }
}

fn node_status(member: &Member, peers: &Peers) -> NodeStatus {
    let pulse = peers.pulse_of(member.id);
    NodeStatus {
        name: member.name.clone(),
        id: member.id.to_string(),
        addr: member.addresses.client.clone(),
        http_addr: member.addresses.http.clone(),
        peer_addr: member.addresses.peer.clone(),
        site: member.site.clone(),
        role: member.role,
        up: peers.is_alive(member.id),
        transport: "none".into(),
        disk_full: peers.is_disk_full(member.id),
        damaged_groups: pulse.map(|pulse| pulse.damaged_groups.clone()).unwrap_or_default(),
        replaces_damaged: pulse.is_some_and(|pulse| pulse.replaces_damaged),
        damage_count: pulse.map_or(0, |pulse| pulse.damage_count),
        stale_ms: pulse.and_then(|pulse| pulse.progress.stale_ms),
        wrong_clock: pulse.is_some_and(|pulse| pulse.progress.clock.is_wrong()),
        disputed_clock: pulse.is_some_and(|pulse| pulse.progress.clock == ClockHealth::Disputed),
        clock_offset_ms: pulse.and_then(|pulse| pulse.progress.clock.offset_ms()),
        traffic: pulse.map(|pulse| pulse.progress.traffic),
    }
}

fn clock_warnings(peers: &Peers) -> impl Iterator<Item = String> {
    peers.iter().filter_map(|peer| peers.pulse_of(peer.member.id)?.progress.clock.warning(&peer.member.name))
}

fn room_warnings(topology: &Topology, peers: &Peers) -> Vec<String> {
    let copies = peers.replicas_without_room().map(|(group, node)| {
        let name = topology.name_of(node);
        format!(
            "Node {name} has no room on its disk for a copy of group {group}, and waits until there is more."
        )
    });
    let target = topology.current_move().map(|order| order.to).filter(|&to| topology.is_full(to, peers));
    let moves =
        target.map(|to| format!("Keys wait to move to group {to}, because its voters' disks are full."));
    copies.chain(moves).collect()
}

fn work(topology: &Topology, peers: &Peers) -> Vec<Work> {
    let mut work: Vec<_> = topology.reshape.iter().filter_map(|reshape| moving(reshape, peers)).collect();
    work.extend(crate::volumes::work(topology, peers));
    work.extend(rebalancing(topology));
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
    for seat in topology.nodes.values() {
        if let Some(version) = seat.leaving {
            add(version, format!("node {} ({}) is leaving", seat.member.name, seat.member.id));
        }
    }
    for (group, node) in peers.damaged_replicas() {
        add(0, format!("node {} is rebuilding its damaged replica of group {group}", topology.name_of(node)));
    }
    work
}

fn rebalancing(topology: &Topology) -> Option<Work> {
    let version = topology.rebalancing()?;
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
