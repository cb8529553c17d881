//! Which nodes are alive and which groups they lead, as their heartbeats say.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use protocol::{GroupPlan, Heartbeat, LeaderClaim, LogIndex, Member, NodeId, Term, Topology, VersionRange};
use ring::GroupId;

/// Where a group's batches go. When any of this changes, those in flight must be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub node: NodeId,
    pub term: Term,
    /// Which link to the node. Messages on an earlier one may be lost.
    pub link: u64,
}

#[derive(Clone)]
pub struct Peer {
    pub member: Member,
    /// Those that its build supports.
    pub versions: VersionRange,
    /// `None` until the first one comes.
    pub heartbeat: Option<Arc<Heartbeat>>,
    /// The version of the last topology that was sent over this link.
    pub topology_sent: u64,
    link: u64,
    heard_ms: u64,
    alive: bool,
}

/// The newest claim that was seen for a group.
#[derive(Clone)]
struct KnownLeader {
    node: NodeId,
    term: Term,
    refused: bool,
}

/// The linked nodes. This node is among them.
#[derive(Clone)]
pub struct Peers {
    me: NodeId,
    linked: BTreeMap<NodeId, Peer>,
    links_made: u64,
    /// Rises whenever [`Self::leader`] may give another answer.
    pub revision: u64,
    /// The `--join` addresses that have no link. Kept up only until the node is in a cluster.
    pub unlinked_seeds: Vec<String>,
    known_leaders: BTreeMap<GroupId, KnownLeader>,
    /// When each node last came or went.
    changed_ms: BTreeMap<NodeId, u64>,
}

impl Peers {
    pub fn new(me: Member, versions: VersionRange) -> Self {
        let mut peers = Self {
            me: me.id,
            linked: BTreeMap::new(),
            links_made: 0,
            revision: 0,
            unlinked_seeds: Vec::new(),
            known_leaders: BTreeMap::new(),
            changed_ms: BTreeMap::new(),
        };
        peers.link_up(me, versions, 0);
        peers
    }

    pub fn me(&self) -> NodeId {
        self.me
    }

    pub fn link_up(&mut self, member: Member, versions: VersionRange, now_ms: u64) {
        self.links_made += 1;
        self.revision += 1;
        self.changed_ms.insert(member.id, now_ms);
        let peer = Peer {
            member,
            versions,
            heartbeat: None,
            topology_sent: 0,
            link: self.links_made,
            heard_ms: now_ms,
            alive: true,
        };
        self.linked.insert(peer.member.id, peer);
    }

    /// Returns whether the link was up.
    pub fn link_down(&mut self, node: NodeId, now_ms: u64) -> bool {
        let peer = self.linked.remove(&node);
        if peer.as_ref().is_some_and(|peer| peer.alive) {
            self.changed_ms.insert(node, now_ms);
        }
        peer.is_some()
    }

    /// Returns the node's newest heartbeat, if it is linked.
    pub fn receive_heartbeat(
        &mut self,
        node: NodeId,
        heartbeat: Heartbeat,
        now_ms: u64,
    ) -> Option<&Heartbeat> {
        let peer = self.linked.get_mut(&node)?;
        peer.heard_ms = now_ms;
        if peer.heartbeat.as_ref().is_none_or(|known| known.revision < heartbeat.revision) {
            for claim in &heartbeat.claims {
                if self.known_leaders.get(&claim.group).is_none_or(|known| known.term < claim.term) {
                    self.known_leaders
                        .insert(claim.group, KnownLeader { node, term: claim.term, refused: false });
                }
            }
            peer.heartbeat = Some(Arc::new(heartbeat));
            self.revision += 1;
        }
        peer.heartbeat.as_deref()
    }

    /// Decides anew who is alive.
    pub fn detect_failures(&mut self, now_ms: u64, patience_ms: u64) {
        self.revision += 1;
        for (&node, peer) in &mut self.linked {
            let alive = node == self.me || now_ms - peer.heard_ms <= patience_ms;
            if std::mem::replace(&mut peer.alive, alive) != alive {
                self.changed_ms.insert(node, now_ms);
            }
        }
    }

    pub fn alive(&self) -> BTreeSet<NodeId> {
        self.linked.iter().filter(|(_, peer)| peer.alive).map(|(&node, _)| node).collect()
    }

    /// The number of the present link to the node.
    pub fn link_to(&self, node: NodeId) -> Option<u64> {
        self.linked.get(&node).map(|peer| peer.link)
    }

    /// A copy for a worker whose timers show `to_ms` when the original's show `from_ms`.
    pub(crate) fn copy_to_clock(&self, from_ms: u64, to_ms: u64) -> Self {
        let mut copy = self.clone();
        let times =
            copy.linked.values_mut().map(|peer| &mut peer.heard_ms).chain(copy.changed_ms.values_mut());
        times.for_each(|at_ms| *at_ms = to_ms.saturating_sub(from_ms - *at_ms));
        copy
    }

    pub fn iter(&self) -> impl Iterator<Item = &Peer> {
        self.linked.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.linked.values_mut()
    }

    pub fn get(&self, node: NodeId) -> Option<&Peer> {
        self.linked.get(&node)
    }

    pub fn is_linked(&self, node: NodeId) -> bool {
        self.linked.contains_key(&node)
    }

    pub fn is_alive(&self, node: NodeId) -> bool {
        self.linked.get(&node).is_some_and(|peer| peer.alive)
    }

    /// What the build of a live node supports.
    pub fn versions_of(&self, node: NodeId) -> Option<VersionRange> {
        self.linked.get(&node).filter(|peer| peer.alive).map(|peer| peer.versions)
    }

    /// The time since the node last came up or went down.
    pub fn steady_for_ms(&self, node: NodeId, now_ms: u64) -> u64 {
        now_ms - self.changed_ms.get(&node).copied().unwrap_or(0)
    }

    /// `None` without a link to the node.
    pub fn silent_for_ms(&self, node: NodeId, now_ms: u64) -> Option<u64> {
        self.linked.get(&node).map(|peer| if node == self.me { 0 } else { now_ms - peer.heard_ms })
    }

    pub fn is_disk_full(&self, node: NodeId) -> bool {
        self.heartbeat_of(node).is_some_and(|heartbeat| heartbeat.disk_full)
    }

    /// The replicas that live nodes are rebuilding.
    pub fn damaged_replicas(&self) -> impl Iterator<Item = (GroupId, NodeId)> {
        self.replicas_named(|heartbeat| &heartbeat.damaged_groups)
    }

    pub fn replicas_without_room(&self) -> impl Iterator<Item = (GroupId, NodeId)> {
        self.replicas_named(|heartbeat| &heartbeat.groups_without_room)
    }

    fn replicas_named(
        &self,
        groups: fn(&Heartbeat) -> &[GroupId],
    ) -> impl Iterator<Item = (GroupId, NodeId)> {
        let heartbeats = self.linked.keys().filter_map(|&node| Some((node, self.heartbeat_of(node)?)));
        heartbeats
            .flat_map(move |(node, heartbeat)| groups(heartbeat).iter().map(move |&group| (group, node)))
    }

    pub fn takes_deletions(&self, node: NodeId) -> bool {
        self.heartbeat_of(node).is_some_and(|heartbeat| !heartbeat.disk_full || heartbeat.has_reserve)
    }

    /// Whether the node could take on a leadership or a replica.
    pub fn is_fit(&self, node: NodeId) -> bool {
        self.heartbeat_of(node).is_some_and(|heartbeat| !heartbeat.disk_full && !heartbeat.stopping)
    }

    pub fn leader(&self, group: GroupId) -> Option<Leader> {
        let (node, claim) = self.claim(group)?;
        Some(Leader { node, term: claim.term, link: self.linked[&node].link })
    }

    /// The claim of the group's live leader. Its term never falls.
    pub fn claim(&self, group: GroupId) -> Option<(NodeId, &LeaderClaim)> {
        let known = self.known_leaders.get(&group).filter(|known| !known.refused)?;
        let claims = &self.heartbeat_of(known.node)?.claims;
        let claim = &claims[claims.binary_search_by_key(&group, |claim| claim.group).ok()?];
        Some((known.node, claim))
    }

    pub fn last_term(&self, group: GroupId) -> Term {
        self.known_leaders.get(&group).map_or(Term::ZERO, |known| known.term)
    }

    /// Records that the leader of `term` has stepped down, which its next heartbeat would show only later.
    pub fn end_term(&mut self, group: GroupId, term: Term) {
        self.known_leaders.entry(group).and_modify(|known| known.refused |= known.term == term);
    }

    /// How far a live node has applied a group's log.
    pub fn applied_index(&self, node: NodeId, group: GroupId) -> Option<LogIndex> {
        self.heartbeat_of(node)?.applied_index(group)
    }

    /// The latest heartbeat of a node that is alive.
    pub fn heartbeat_of(&self, node: NodeId) -> Option<&Heartbeat> {
        self.linked.get(&node).filter(|peer| peer.alive)?.heartbeat.as_deref()
    }
}

/// What the heartbeats say of a topology's groups.
impl Peers {
    pub fn is_majority_up(&self, plan: &GroupPlan) -> bool {
        plan.voter_nodes().filter(|&node| self.is_alive(node)).count() > plan.goal.voters.len() / 2
    }

    /// Whether every data group has a live leader.
    pub fn are_all_led(&self, topology: &Topology) -> bool {
        topology.data_groups().all(|(group, _)| self.leader(group).is_some())
    }

    /// Whether full disks leave the group no majority that could take more rows.
    pub fn is_group_full(&self, topology: &Topology, group: GroupId) -> bool {
        topology.groups.get(&group).is_some_and(|plan| {
            2 * plan.voter_nodes().filter(|&node| self.is_disk_full(node)).count()
                > plan.voter_nodes().count()
        })
    }
}
