//! The cluster as one node sees it. The other parts of a node take this as their input.

use protocol::{GroupPlan, Heartbeat, Member, NodeId, Now, Outbox, ProtocolVersion, Topology, VersionRange};
use ring::GroupId;

use crate::context::Timeouts;
use crate::membership::Membership;
use crate::peers::{Leader, Peers};
use crate::timekeeper::Timekeeper;
use crate::timer_clock::TimerClock;

/// The main worker keeps it up. The others have copies, which [`Self::follow`] it.
#[derive(Clone)]
pub struct ClusterView {
    me: Member,
    pub timeouts: Timeouts,
    pub clock: TimerClock,
    pub timekeeper: Timekeeper,
    pub peers: Peers,
    pub membership: Membership,
}

impl ClusterView {
    pub fn new(
        me: Member,
        membership: Membership,
        timeouts: Timeouts,
        heartbeat_interval_ms: u64,
        now: Now,
    ) -> Self {
        Self {
            timeouts,
            clock: TimerClock::new(now, 2 * heartbeat_interval_ms),
            timekeeper: Timekeeper::new(me.name.clone(), heartbeat_interval_ms, now),
            peers: Peers::new(me.clone(), membership.build()),
            membership,
            me,
        }
    }

    pub fn me(&self) -> &Member {
        &self.me
    }

    /// `None` while the node is in no cluster.
    pub fn topology(&self) -> Option<&Topology> {
        self.membership.topology()
    }

    /// What this node may send and store. It only rises.
    pub fn cluster_version(&self) -> ProtocolVersion {
        self.topology().map_or(self.membership.build().oldest, |topology| topology.cluster_version)
    }

    /// The time for timers.
    pub fn now_ms(&self) -> u64 {
        self.clock.now_ms
    }

    /// Call first in every turn.
    pub fn advance_time(&mut self, now: Now, outbox: &mut Outbox) {
        self.clock.advance(now);
        self.timekeeper.advance(now, self.membership.topology(), &self.peers, outbox);
    }

    /// Makes this copy equal to the main worker's view, but for its own timers. Returns the peers that it had.
    pub fn follow(&mut self, main: &Self) -> Peers {
        self.clock.follow(&main.clock);
        self.timekeeper.clone_from(&main.timekeeper);
        self.membership.clone_from(&main.membership);
        std::mem::replace(&mut self.peers, main.peers.copy_to_clock(main.now_ms(), self.clock.now_ms))
    }

    /// In place of [`Self::advance_time`], for a copy.
    pub fn advance_copy(&mut self, now: Now) {
        self.clock.advance(now);
        self.timekeeper.notice_jumps(now);
    }

    pub fn link_up(&mut self, peer: Member, versions: VersionRange) {
        self.timekeeper.link_up(peer.id);
        self.peers.link_up(peer, versions, self.clock.now_ms);
    }

    /// Returns whether the link was up.
    pub fn link_down(&mut self, peer: NodeId) -> bool {
        let was_up = self.peers.link_down(peer, self.clock.now_ms);
        if was_up {
            self.timekeeper.link_down(peer);
        }
        was_up
    }

    pub fn is_of_another_cluster(&self, heartbeat: &Heartbeat) -> bool {
        heartbeat.topology.zip(self.topology()).is_some_and(|((theirs, _), ours)| theirs != ours.cluster)
    }

    /// Returns the node's newest heartbeat, if it is linked.
    pub fn receive_heartbeat(&mut self, from: NodeId, heartbeat: Heartbeat) -> Option<&Heartbeat> {
        let newest = self.peers.receive_heartbeat(from, heartbeat, self.clock.now_ms)?;
        self.timekeeper.receive_heartbeat(from, newest.progress.wall_ms);
        Some(newest)
    }

    /// Whether `node` is linked, or a member of the cluster.
    pub fn knows(&self, node: NodeId) -> bool {
        self.peers.is_linked(node)
            || self.topology().is_some_and(|topology| topology.nodes.contains_key(&node))
    }

    /// The peer addresses of all other nodes that are linked or members.
    pub fn known_addresses(&self) -> Vec<String> {
        let records = self.topology().into_iter().flat_map(|topology| topology.nodes.values());
        let unlinked = records.map(|record| &record.member).filter(|member| !self.peers.is_linked(member.id));
        let all = self.peers.iter().map(|peer| &peer.member).chain(unlinked);
        all.filter(|member| member.id != self.peers.me())
            .map(|member| member.addresses.peer.clone())
            .collect()
    }

    /// 0 while the node is in no cluster.
    pub fn topology_version(&self) -> u64 {
        self.topology().map_or(0, |topology| topology.version)
    }

    /// Whether no live node shows a later topology.
    pub fn has_latest_topology(&self) -> bool {
        let mut shown =
            self.peers.iter().filter_map(|peer| self.peers.heartbeat_of(peer.member.id)?.topology);
        shown.all(|(_, version)| version <= self.topology_version())
    }

    /// The data groups of which this node knows no live leader.
    pub fn leaderless_groups(&self) -> impl Iterator<Item = GroupId> {
        let groups = self.topology().into_iter().flat_map(Topology::data_groups);
        groups.map(|(group, _)| group).filter(|&group| self.peers.leader(group).is_none())
    }

    /// Whether some group has no voter that this node hears from.
    pub fn is_cut_off(&self) -> bool {
        let is_unheard = |plan: &GroupPlan| !plan.voter_nodes().any(|node| self.peers.is_alive(node));
        self.topology().is_none_or(|topology| topology.data_groups().any(|(_, plan)| is_unheard(plan)))
    }
}

/// Notices when some data group gets another leader, or keys move to another group.
#[derive(Default)]
pub struct LeaderWatch {
    last_move: u64,
    leaders: Vec<Option<Leader>>,
}

impl LeaderWatch {
    /// Whether that has happened since the last call.
    pub fn has_changed(&mut self, cluster: &ClusterView) -> bool {
        let Some(topology) = cluster.topology() else { return false };
        let leaders: Vec<_> = topology.data_groups().map(|(group, _)| cluster.peers.leader(group)).collect();
        let has_changed = self.last_move != topology.last_move || self.leaders != leaders;
        *self = Self { last_move: topology.last_move, leaders };
        has_changed
    }
}
