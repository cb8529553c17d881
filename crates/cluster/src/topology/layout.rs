//! A topology in the terms of the `placement` crate, which chooses all voters.

use std::collections::BTreeMap;

use placement::{Candidate, Domain, Group, Layout, Load};
use replication::NodeId;
use ring::GroupId;

use super::{CONTROL_GROUP, Topology};
use crate::Member;
use crate::peers::Peers;

impl Topology {
    /// Ties go by name, so that an operator can foresee them.
    pub fn layout(&self) -> Layout<NodeId> {
        let mut members: Vec<_> = self.nodes.values().map(|seat| &seat.member).collect();
        members.sort_by_key(|member| &member.name);
        Layout::new(members.into_iter().map(|member| (member.id, member.site.clone(), host_of(member))))
    }

    /// The best `size` of the candidates, by rank, then by spread, and last by the replicas that they hold.
    pub fn choose_voters(
        &self,
        size: usize,
        candidates: impl IntoIterator<Item = Candidate<NodeId>>,
    ) -> Vec<NodeId> {
        let layout = self.layout();
        let loads = layout.loads(self.data_groups().flat_map(|(_, plan)| plan.voter_nodes()));
        let loaded = |candidate: Candidate<_>| Candidate { load: loads.of(candidate.voter), ..candidate };
        layout.choose(size, candidates.into_iter().map(loaded))
    }

    /// The nodes that could join `voters` now.
    pub fn spares(&self, voters: &[NodeId], peers: &Peers) -> Vec<NodeId> {
        self.staying_voters().filter(|&node| peers.is_fit(node) && !voters.contains(&node)).collect()
    }

    /// A warning for each group that one site or host can stop, and that the voters at hand could spread
    /// better.
    pub fn spread_warnings(&self, peers: &Peers) -> BTreeMap<GroupId, String> {
        let layout = self.layout();
        let warnings = self.live_groups().filter_map(|(group, plan)| {
            let voters: Vec<_> = plan.voter_nodes().collect();
            let exposure = layout.exposure(&voters, &self.spares(&voters, peers))?;
            let member = &self.nodes[&exposure.voter].member;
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
    pub(super) fn place_founders(&self, groups: usize) -> (Vec<NodeId>, Vec<Vec<NodeId>>) {
        let (layout, voters) = (self.layout(), self.staying_voters().collect::<Vec<_>>());
        let unplaced =
            |size, spares: &Vec<_>| Group { size, voters: vec![], spares: spares.clone(), pinned: None };
        let mut data = layout.balance(&vec![unplaced(self.replicas, &voters); groups]);
        let leaders = layout.balance(&data.iter().map(|nodes| unplaced(1, nodes)).collect::<Vec<_>>());
        for (nodes, leader) in data.iter_mut().zip(leaders) {
            nodes.sort_by_key(|node| !leader.contains(node));
        }
        (place_control(&layout, &unplaced(self.control_size(), &voters), &data), data)
    }
}

/// The control group is tiny, so it never displaces a replica of `data`. It goes where those are fewest, but
/// does not seek out a voter that has none: its loss would then matter too.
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

pub(crate) fn group_name(group: GroupId) -> String {
    if group == CONTROL_GROUP { "the control group".into() } else { format!("group {group}") }
}

/// The host in the address that the node advertises to its peers. Names are not resolved.
fn host_of(member: &Member) -> String {
    let address = member.addresses.peer.as_str();
    address.rsplit_once(':').map_or(address, |(host, _)| host).to_ascii_lowercase()
}
