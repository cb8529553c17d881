//! Which nodes are alive and which groups they lead, as their pulses say.

use std::collections::{BTreeMap, BTreeSet};

use replication::NodeId;
use ring::GroupId;
use serde::{Deserialize, Serialize};

use crate::timekeeper::ClockHealth;
use crate::{ClusterId, Member, Traffic};

/// What a node keeps telling all others. One pulse stands in for the heartbeats of all its groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Pulse {
    /// The node's incarnation and a count of changes, because pulses come by two links.
    pub revision: (u64, u64),
    /// The node's cluster and the version of its topology.
    pub topology: Option<(ClusterId, u64)>,
    pub disk_full: bool,
    /// The groups whose replicas there are being rebuilt.
    pub damaged_groups: Vec<GroupId>,
    /// The groups whose replicas there need a snapshot, and have no room for it.
    pub groups_without_room: Vec<GroupId>,
    /// Whether it keeps a damaged directory, whose replicas are not all rebuilt yet.
    pub replaces_damaged: bool,
    pub damage_count: u64,
    /// Whether the disk is full, and deletions still fit.
    pub has_reserve: bool,
    /// What a recovery still waits for there.
    pub rescue_warning: Option<String>,
    pub stopping: bool,
    /// Whether some group has no voter that the node hears from.
    pub cut_off: bool,
    /// By rising group.
    pub claims: Vec<Claim>,
    /// How many NVMe controllers each volume has on the node.
    pub attached: BTreeMap<volume::VolumeId, u32>,
    pub progress: Progress,
}

/// The part of a pulse that changes all the time, and so wakes nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    /// The committed and the applied index of each replica, by rising group.
    pub indexes: Vec<(GroupId, u64, u64)>,
    pub stale_ms: Option<u64>,
    /// Of how many data groups the node knows no live leader.
    pub leaderless_groups: usize,
    pub clock: ClockHealth,
    /// What the node's own clock showed within the last second.
    pub wall_ms: u64,
    /// The groups whose decisions those led here wait for. `None` while a new leader does not know yet.
    pub awaited_homes: Option<Vec<GroupId>>,
    /// The node sends no batch with a lower number again.
    pub oldest_batch: u64,
    pub traffic: Traffic,
}

impl Pulse {
    pub fn committed_index(&self, group: GroupId) -> Option<u64> {
        self.indexes_of(group).map(|&(_, committed, _)| committed)
    }

    pub fn applied_index(&self, group: GroupId) -> Option<u64> {
        self.indexes_of(group).map(|&(_, _, applied)| applied)
    }

    fn indexes_of(&self, group: GroupId) -> Option<&(GroupId, u64, u64)> {
        let indexes = &self.progress.indexes;
        indexes.get(indexes.binary_search_by_key(&group, |&(group, ..)| group).ok()?)
    }
}

/// A claim to lead a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub group: GroupId,
    pub term: u64,
    /// The version of the last goal that the group has fully reached.
    pub settled_goal: Option<u64>,
    /// How far its move has come.
    pub moved_percent: u8,
}

/// Where a group's batches go. When any of this changes, those in flight must be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    pub node: NodeId,
    pub term: u64,
    link: u64,
}

pub(crate) struct Peer {
    pub member: Member,
    /// `None` until the first one comes.
    pub pulse: Option<Pulse>,
    /// The version of the last topology that was sent over this link.
    pub topology_sent: u64,
    link: u64,
    heard_ms: u64,
    alive: bool,
}

/// The newest claim that was seen for a group.
struct Reign {
    node: NodeId,
    term: u64,
    refused: bool,
}

/// The linked nodes. This node is among them.
pub(crate) struct Peers {
    me: NodeId,
    linked: BTreeMap<NodeId, Peer>,
    links_made: u64,
    /// Rises whenever [`Self::leader`] may give another answer.
    pub revision: u64,
    /// The `--join` addresses that have no link. Kept up only until the node is in a cluster.
    pub unlinked_seeds: Vec<String>,
    reigns: BTreeMap<GroupId, Reign>,
    /// When each node last came or went.
    changed_ms: BTreeMap<NodeId, u64>,
}

impl Peers {
    pub fn new(me: Member) -> Self {
        let mut peers = Self {
            me: me.id,
            linked: BTreeMap::new(),
            links_made: 0,
            revision: 0,
            unlinked_seeds: Vec::new(),
            reigns: BTreeMap::new(),
            changed_ms: BTreeMap::new(),
        };
        peers.link_up(me, 0);
        peers
    }

    pub fn link_up(&mut self, member: Member, now_ms: u64) {
        self.links_made += 1;
        self.revision += 1;
        self.changed_ms.insert(member.id, now_ms);
        let peer = Peer {
            member,
            pulse: None,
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

    /// Returns the node's newest pulse, if it is linked.
    pub fn hear(&mut self, node: NodeId, pulse: Pulse, now_ms: u64) -> Option<&Pulse> {
        let peer = self.linked.get_mut(&node)?;
        peer.heard_ms = now_ms;
        if peer.pulse.as_ref().is_none_or(|known| known.revision < pulse.revision) {
            for claim in &pulse.claims {
                if self.reigns.get(&claim.group).is_none_or(|reign| reign.term < claim.term) {
                    self.reigns.insert(claim.group, Reign { node, term: claim.term, refused: false });
                }
            }
            peer.pulse = Some(pulse);
            self.revision += 1;
        }
        peer.pulse.as_ref()
    }

    /// Decides anew who is alive, and returns those nodes.
    pub fn judge(&mut self, now_ms: u64, patience_ms: u64) -> BTreeSet<NodeId> {
        self.revision += 1;
        for (&node, peer) in &mut self.linked {
            let alive = node == self.me || now_ms - peer.heard_ms <= patience_ms;
            if std::mem::replace(&mut peer.alive, alive) != alive {
                self.changed_ms.insert(node, now_ms);
            }
        }
        self.linked.iter().filter(|(_, peer)| peer.alive).map(|(&node, _)| node).collect()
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

    /// For how long the node has been as alive, or as dead, as it is now.
    pub fn steady_for_ms(&self, node: NodeId, now_ms: u64) -> u64 {
        now_ms - self.changed_ms.get(&node).copied().unwrap_or(0)
    }

    /// `None` without a link to the node.
    pub fn silent_for_ms(&self, node: NodeId, now_ms: u64) -> Option<u64> {
        self.linked.get(&node).map(|peer| if node == self.me { 0 } else { now_ms - peer.heard_ms })
    }

    pub fn is_disk_full(&self, node: NodeId) -> bool {
        self.pulse_of(node).is_some_and(|pulse| pulse.disk_full)
    }

    /// The replicas that live nodes are rebuilding.
    pub fn damaged_replicas(&self) -> impl Iterator<Item = (GroupId, NodeId)> {
        self.replicas_named(|pulse| &pulse.damaged_groups)
    }

    pub fn replicas_without_room(&self) -> impl Iterator<Item = (GroupId, NodeId)> {
        self.replicas_named(|pulse| &pulse.groups_without_room)
    }

    fn replicas_named(&self, groups: fn(&Pulse) -> &[GroupId]) -> impl Iterator<Item = (GroupId, NodeId)> {
        let pulses = self.linked.keys().filter_map(|&node| Some((node, self.pulse_of(node)?)));
        pulses.flat_map(move |(node, pulse)| groups(pulse).iter().map(move |&group| (group, node)))
    }

    pub fn takes_deletions(&self, node: NodeId) -> bool {
        self.pulse_of(node).is_some_and(|pulse| !pulse.disk_full || pulse.has_reserve)
    }

    /// Whether the node could take on a leadership or a replica.
    pub fn is_fit(&self, node: NodeId) -> bool {
        self.pulse_of(node).is_some_and(|pulse| !pulse.disk_full && !pulse.stopping)
    }

    pub fn leader(&self, group: GroupId) -> Option<Leader> {
        let (node, claim) = self.claim(group)?;
        Some(Leader { node, term: claim.term, link: self.linked[&node].link })
    }

    /// The claim of the group's live leader. Its term never falls.
    pub fn claim(&self, group: GroupId) -> Option<(NodeId, &Claim)> {
        let reign = self.reigns.get(&group).filter(|reign| !reign.refused)?;
        let claims = &self.pulse_of(reign.node)?.claims;
        let claim = &claims[claims.binary_search_by_key(&group, |claim| claim.group).ok()?];
        Some((reign.node, claim))
    }

    pub fn last_term(&self, group: GroupId) -> u64 {
        self.reigns.get(&group).map_or(0, |reign| reign.term)
    }

    /// The leader of `term` has said that it is over.
    pub fn end_reign(&mut self, group: GroupId, term: u64) {
        self.reigns.entry(group).and_modify(|reign| reign.refused |= reign.term == term);
    }

    /// The latest pulse of a node that is alive.
    pub fn pulse_of(&self, node: NodeId) -> Option<&Pulse> {
        self.linked.get(&node).filter(|peer| peer.alive)?.pulse.as_ref()
    }
}
