//! A topology in the terms of the `placement` crate, which chooses all voters.

use std::collections::{BTreeMap, BTreeSet};

use commands::Classes;
use commands::acl::Users;
use placement::{Candidate, Domain, Group, Layout, Load};
use protocol::{
    CONTROL_GROUP, ClusterId, Member, NodeId, NodeRecord, ProtocolVersion, Topology, VolumeRegistry,
    group_name,
};
use ring::{Arcs, GroupId, Ring};

use crate::peers::Peers;

/// The first version of a cluster. There must be at least `replicas` voters among `members`.
pub fn founding_topology(
    cluster: ClusterId,
    cluster_version: ProtocolVersion,
    members: Vec<Member>,
    groups: usize,
    replicas: usize,
) -> Topology {
    let ring = Ring::even(groups);
    let mut topology = Topology {
        cluster,
        version: 1,
        replicas,
        nodes: members.into_iter().map(|member| (member.id, NodeRecord { member, leaving: None })).collect(),
        removed: BTreeSet::new(),
        abandoned: BTreeSet::new(),
        groups: BTreeMap::new(),
        ring: ring.clone(),
        reshape: None,
        last_move: 0,
        next_group: CONTROL_GROUP,
        next_serial: 1,
        users: Users::initial().clone(),
        volumes: VolumeRegistry::default(),
        notified: Classes::default(),
        rebalancing: None,
        cluster_version,
        upgrade: None,
    };
    let (control, data) = place_founders(&topology, groups);
    topology.add_group(&control, Arcs::default());
    for nodes in data {
        topology.add_group(&nodes, ring.arcs_of(topology.next_group));
    }
    topology
}

/// Ties go by name, so that an operator can foresee them.
pub fn layout_of(topology: &Topology) -> Layout<NodeId> {
    let mut members: Vec<_> = topology.nodes.values().map(|record| &record.member).collect();
    members.sort_by_key(|member| &member.name);
    Layout::new(members.into_iter().map(|member| (member.id, member.site.clone(), host_of(member))))
}

/// The best `size` of the candidates, by rank, then by spread, and last by the replicas that they hold.
pub fn choose_voters(
    topology: &Topology,
    size: usize,
    candidates: impl IntoIterator<Item = Candidate<NodeId>>,
) -> Vec<NodeId> {
    let layout = layout_of(topology);
    let loads = layout.loads(topology.data_groups().flat_map(|(_, plan)| plan.voter_nodes()));
    let loaded = |candidate: Candidate<_>| Candidate { load: loads.of(candidate.voter), ..candidate };
    layout.choose(size, candidates.into_iter().map(loaded))
}

/// The nodes that could join `voters` now.
pub fn spares(topology: &Topology, voters: &[NodeId], peers: &Peers) -> Vec<NodeId> {
    topology.staying_voters().filter(|&node| peers.is_fit(node) && !voters.contains(&node)).collect()
}

/// A warning for each group that one site or host can stop, and that the voters at hand could spread
/// better.
pub fn spread_warnings(topology: &Topology, peers: &Peers) -> BTreeMap<GroupId, String> {
    let layout = layout_of(topology);
    let warnings = topology.live_groups().filter_map(|(group, plan)| {
        let voters: Vec<_> = plan.voter_nodes().collect();
        let exposure = layout.exposure(&voters, &spares(topology, &voters, peers))?;
        let member = &topology.nodes[&exposure.voter].member;
        let place = match exposure.domain {
            Domain::Site => format!("site {}", member.site),
            Domain::Host => format!("host {}", host_of(member)),
        };
        let (name, count, size) = (group_name(group), exposure.count, voters.len());
        let text = format!(
            "The loss of {place} would stop {name}, which has {count} of its {size} voters there. \
                 Run `ringleader rebalance` to spread them."
        );
        Some((group, text))
    });
    warnings.collect()
}

/// The voters of a new cluster's control group, and of each data group with its first leader first.
fn place_founders(topology: &Topology, groups: usize) -> (Vec<NodeId>, Vec<Vec<NodeId>>) {
    let (layout, voters) = (layout_of(topology), topology.staying_voters().collect::<Vec<_>>());
    let unplaced =
        |size, spares: &Vec<_>| Group { size, voters: vec![], spares: spares.clone(), pinned: None };
    let mut data = layout.balance(&vec![unplaced(topology.replicas, &voters); groups]);
    let leaders = layout.balance(&data.iter().map(|nodes| unplaced(1, nodes)).collect::<Vec<_>>());
    for (nodes, leader) in data.iter_mut().zip(leaders) {
        nodes.sort_by_key(|node| !leader.contains(node));
    }
    (place_control(&layout, &unplaced(topology.control_size(), &voters), &data), data)
}

/// The control group is tiny, so it never displaces a replica of `data`. It prefers the voters with the fewest of
/// those. A voter with none gets no preference, because its loss would otherwise affect no group.
pub(crate) fn place_control(
    layout: &Layout<NodeId>,
    control: &Group<NodeId>,
    data: &[Vec<NodeId>],
) -> Vec<NodeId> {
    let loads = layout.loads(data.iter().flatten().copied());
    let loaded = |candidate: Candidate<_>| {
        let load = Load { voter: loads.of(candidate.voter).voter.max(1), site: 0 };
        Candidate { load, ..candidate }
    };
    layout.choose(control.size, control.candidates().map(loaded))
}

/// The host in the address that the node advertises to its peers. Names are not resolved.
fn host_of(member: &Member) -> String {
    let address = member.addresses.peer.as_str();
    address.rsplit_once(':').map_or(address, |(host, _)| host).to_ascii_lowercase()
}
