//! Sending a leader's entries to its followers.

use std::cmp::Reverse;

use ids::{LogIndex, NodeId, ReplicaId};
use smallvec::SmallVec;

use super::{Leadership, Replica};
use crate::consensus::ProgressState;
use crate::host::Host;
use crate::message::Body;

impl Replica {
    /// Sends new entries, and a ReadIndex round if a barrier waits for one.
    pub(super) fn replicate(&mut self, host: &mut Host) {
        let round = self.begin_read_index_round();
        for id in self.rank_followers(host) {
            self.send_appends(host, id);
            let is_asked =
                || self.members.votes(id) && (self.is_awaited(id) || !host.flow.is_full(id.node()));
            if let Some(round) = round.filter(|_| is_asked()) {
                self.send(host, id, Body::ReadIndex { term: self.term(), round }, self.is_awaited(id));
            }
        }
    }

    /// Appends carry the commit index. When none is due, followers are told anyway, for their local reads.
    pub(super) fn announce_commit(&mut self, host: &mut Host) {
        let Some(leadership) = &mut self.leadership else { return };
        let committed = self.consensus.last_committed();
        if std::mem::replace(&mut leadership.announced_commit, committed.index) < committed.index {
            for id in self.members.all().filter(|&id| id != self.id) {
                if !host.flow.is_full(id.node()) {
                    self.send(host, id, Body::Commit(committed), false);
                }
            }
        }
    }

    /// The live followers, quickest first. Just enough of them for a majority are marked as awaited.
    fn rank_followers(&mut self, host: &Host) -> SmallVec<[ReplicaId; 8]> {
        let Some(Leadership { followers, .. }) = &mut self.leadership else { return SmallVec::new() };
        let mut ranked: SmallVec<[_; 8]> =
            followers.keys().copied().filter(|id| host.alive.contains(&id.node())).collect();
        ranked.sort_by_key(|id| {
            Reverse((self.consensus.matched(*id), followers[id].acked_round, followers[id].is_awaited))
        });
        for (rank, id) in ranked.iter().enumerate() {
            let enough = self.members.has_quorum(|voter| voter == self.id || ranked[..rank].contains(&voter));
            let is_awaited = !enough || self.consensus.successor() == Some(*id);
            followers.entry(*id).and_modify(|follower| follower.is_awaited = is_awaited);
        }
        ranked
    }

    pub(super) fn is_awaited(&self, id: ReplicaId) -> bool {
        let follower = self.leadership.as_ref().and_then(|leadership| leadership.followers.get(&id));
        follower.is_none_or(|follower| follower.is_awaited)
    }

    /// The last index at which an append to a follower may start, while it streams.
    fn window_end(&self, host: &Host, id: ReplicaId) -> LogIndex {
        self.log().index_within(self.consensus.matched(id).max(self.log().base_index()), host.window_bytes)
    }

    /// A probe is one append, after which Raft pauses.
    fn has_append_due(&self, host: &Host, id: ReplicaId) -> bool {
        self.consensus.progress(id).is_some_and(|progress| {
            progress.next <= self.consensus.last_index()
                && !progress.is_paused
                && (progress.state == ProgressState::Probe || progress.next <= self.window_end(host, id))
        })
    }

    /// Sends entries while the follower's window and its link have room. No written entry leaves in any other way.
    pub(super) fn send_appends(&mut self, host: &mut Host, to: ReplicaId) {
        while self.has_append_due(host, to)
            && self.fetch_next_append(to)
            && let Some(room_bytes) = host.flow.admit(self.route_to(to))
        {
            let read_before = self.log().read_bytes();
            let Some(bytes) = self.consensus.send_append(to, room_bytes) else { return };
            host.flow.count_sent(to.node(), bytes, self.log().read_bytes() - read_before);
        }
    }

    fn fetch_next_append(&mut self, to: ReplicaId) -> bool {
        let is_at_hand = self.consensus.progress(to).is_none_or(|progress| self.log().fetch(progress.next));
        self.awaits_log.to_send |= !is_at_hand;
        is_at_hand
    }

    /// Sends a heartbeat to each live follower that lacks something and has not moved since the last tick.
    pub(super) fn restart_stalled_followers(&mut self, host: &Host) {
        let Some(Leadership { followers, .. }) = &mut self.leadership else { return };
        let (last, committed) = (self.consensus.last_index(), self.consensus.committed_index());
        let mut stalled = Vec::new();
        for (&id, follower) in followers {
            let Some(progress) = self.consensus.progress(id) else { continue };
            let has_moved =
                std::mem::replace(&mut follower.ticked_match, progress.matched) < progress.matched;
            if has_moved {
                follower.progress_ms = host.now_ms;
            }
            let lacks_entries = progress.matched < last && !has_moved;
            let lacks_commit = progress.committed < committed.min(progress.matched);
            if (lacks_entries || lacks_commit) && host.alive.contains(&id.node()) {
                stalled.push((id, progress));
            }
        }
        for (id, progress) in stalled {
            self.consensus.send_heartbeat(id);
            // A follower may drop appends, and only its rejection of a later one shows that. An empty one needs no room.
            let last_sent = progress.next.previous();
            if progress.state == ProgressState::Replicate && last_sent >= self.window_end(host, id) {
                self.consensus.send_empty_append(id, last_sent);
            }
        }
    }

    /// Whatever was in flight to `node` is lost when its link changes.
    pub(super) fn reset_follower_on(&mut self, node: NodeId, up: bool) {
        let Some(id) = self.follower_on(node) else { return };
        self.consensus.pause_and_probe(id);
        if up {
            self.consensus.send_heartbeat(id);
        }
    }

    pub(super) fn follower_on(&self, node: NodeId) -> Option<ReplicaId> {
        self.leadership.as_ref()?.followers.keys().copied().find(|id| id.node() == node)
    }

    /// The lowest index that a live follower has matched.
    pub(super) fn slowest_live_follower(&self, host: &Host) -> LogIndex {
        let followers = self.leadership.iter().flat_map(|leadership| leadership.followers.keys());
        let live = followers.filter(|id| host.alive.contains(&id.node()));
        live.map(|&id| self.consensus.matched(id)).min().unwrap_or(LogIndex::MAX)
    }
}
