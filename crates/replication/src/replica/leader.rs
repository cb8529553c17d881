//! Leading: drafting entries, feeding followers, and proving that this replica still leads.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use bytes::Bytes;
use ids::{NodeId, ReplicaId};
use raft::ProgressState;
use raft::eraftpb::{self, MessageType};

use super::Replica;
use super::pacing::{CatchUp, Pacing};
use crate::intake::STALL_MS;
use crate::message::{Body, EntryKind};
use crate::overlay::Overlay;
use crate::{Draft, Host};

/// While this many entries are unapplied the draft keeps growing, so slow rounds carry large entries.
const ENTRIES_IN_FLIGHT: usize = 16;
const ENTRY_BYTES: usize = 1 << 20;
const UNAPPLIED_BYTES: usize = 8 << 20;

/// What must happen before anything that was read from a draft may be told.
#[derive(Clone, Copy, Debug)]
pub struct Barrier {
    term: u64,
    /// This entry must be applied.
    index: u64,
    /// A majority must answer this round of confirmations.
    round: u64,
    is_paced: bool,
}

impl Barrier {
    /// For writes that could not wait for [`Replica::is_saturated`]: they wait afterwards, while writers are slowed.
    pub fn paced(self) -> Self {
        Self { is_paced: true, ..self }
    }

    /// The entry that must be applied, or 0 if nothing pending was seen.
    pub fn index(&self) -> u64 {
        self.index
    }
}

/// State that lasts for one term as leader.
#[derive(Default)]
pub(super) struct Leadership {
    term: u64,
    pub overlay: Overlay,
    /// The entry that opened the term.
    first_index: u64,
    /// The latest round that was sent, and whether a barrier waits for another.
    round: u64,
    round_wanted: bool,
    confirmed_round: u64,
    /// The last entry that a barrier waits for. It may be the open one.
    awaited_index: u64,
    is_lingering: bool,
    announced_commit: u64,
    quorum_seen_ms: u64,
    pub handover_deadline_ms: u64,
    pub followers: BTreeMap<ReplicaId, Follower>,
    pub pacing: Pacing,
}

#[derive(Default)]
pub(super) struct Follower {
    confirmed_round: u64,
    /// Its matched index at the previous tick, and when that last rose.
    ticked_match: u64,
    pub progress_ms: u64,
    /// Whether it is among the quickest, whose answers make the majority.
    awaited: bool,
    pub catch_up: CatchUp,
}

impl Replica {
    /// The term in which this replica leads, even if it can't serve yet.
    pub fn leading_term(&self) -> Option<u64> {
        self.leadership.as_ref().map(|leadership| leadership.term)
    }

    /// Whether this replica leads, knows all that was ever committed, and is not handing over.
    pub fn offers_draft(&self) -> bool {
        let current = |leadership: &Leadership| self.applied_index() >= leadership.first_index;
        self.leadership.as_ref().is_some_and(current) && self.raft.lead_transferee.is_none()
    }

    /// The rows to evaluate against.
    pub fn draft(&mut self) -> Option<Draft<'_>> {
        let offered = self.offers_draft();
        let leadership = self.leadership.as_mut().filter(|_| offered)?;
        Some(Draft { overlay: &mut leadership.overlay, applied: self.store.as_mut() })
    }

    /// Ends work with drafts that nobody is told of, in place of [`Self::barrier`].
    pub fn forget_reads(&mut self) {
        if let Some(leadership) = &mut self.leadership {
            leadership.overlay.take_seen();
        }
    }

    /// While it lingers, effects that no barrier waits for stay in the draft, to share a sync with the next ones.
    pub fn linger(&mut self, is_lingering: bool) {
        if let Some(leadership) = &mut self.leadership {
            leadership.is_lingering = is_lingering;
        }
    }

    /// Whether writes should wait for earlier ones to be applied, or for a follower to catch up.
    pub fn is_saturated(&self) -> bool {
        let Some(Leadership { overlay, pacing, .. }) = &self.leadership else { return false };
        let bytes = overlay.total_bytes();
        bytes >= UNAPPLIED_BYTES || !self.unapplied.may_grow(bytes) || pacing.holds_back(overlay.open_bytes())
    }

    /// Brings what [`Self::is_saturated`] goes by up to date, for this group and the others.
    pub(super) fn review_room(&mut self, host: &Host) {
        self.unapplied.set(self.unapplied_bytes());
        if let Some(leadership) = &mut self.leadership {
            leadership.pacing.refill(host.now_ms);
        }
    }

    /// The effects that this leader has drafted and not yet applied.
    pub fn unapplied_bytes(&self) -> usize {
        self.leadership.as_ref().map_or(0, |leadership| leadership.overlay.total_bytes())
    }

    /// Covers all that was done with drafts since the last barrier.
    ///
    /// `witness` is a replica that knew no later term after the request began, which saves asking it.
    pub fn barrier(&mut self, witness: Option<ReplicaId>) -> Barrier {
        let vouched = self.members.has_quorum(|id| id == self.id || Some(id) == witness);
        let leadership = self.leadership.as_mut().expect("only a leader evaluates");
        let seen = leadership.overlay.take_seen();
        let newest = self.raft.raft_log.last_index() + u64::from(leadership.overlay.has_open_effects());
        // An entry that commits after the request arrived proves leadership by itself.
        let needs_round = seen.written_bytes == 0 && !vouched;
        leadership.round_wanted |= needs_round;
        let barrier = Barrier {
            term: leadership.term,
            index: if seen.read || seen.written_bytes > 0 { newest } else { 0 },
            round: if needs_round { leadership.round + 1 } else { 0 },
            is_paced: false,
        };
        leadership.awaited_index = leadership.awaited_index.max(barrier.index);
        if seen.written_bytes > 0 {
            self.unapplied.set(leadership.overlay.total_bytes());
        }
        if leadership.overlay.open_bytes() >= ENTRY_BYTES {
            self.propose_draft(true);
        }
        barrier
    }

    /// Never true once the term has ended: the request must then be tried again.
    pub fn has_passed(&self, barrier: &Barrier) -> bool {
        self.leadership.as_ref().is_some_and(|leadership| {
            leadership.term == barrier.term
                && self.applied_index() >= barrier.index
                && leadership.confirmed_round >= barrier.round
                && !(barrier.is_paced && leadership.pacing.holds_back(0))
        })
    }

    /// Has every replica report a [`crate::Checksum`] that carries `request`. Needs a draft to be on offer.
    pub fn propose_checksum(&mut self, request: Bytes) {
        self.propose(EntryKind::Checksum, request);
    }

    pub(super) fn propose(&mut self, kind: EntryKind, data: Bytes) {
        // Barriers count on the open draft taking the next index.
        self.propose_draft(true);
        self.append(kind, data);
    }

    pub(super) fn propose_draft(&mut self, even_if_busy: bool) {
        let Some(Leadership { overlay, awaited_index, is_lingering, pacing, .. }) = &mut self.leadership
        else {
            return;
        };
        let is_due = !*is_lingering || *awaited_index > self.raft.raft_log.last_index();
        if overlay.has_open_effects()
            && (even_if_busy || (is_due && overlay.sealed_count() < ENTRIES_IN_FLIGHT))
        {
            let data = overlay.seal(self.raft.raft_log.last_index() + 1);
            pacing.charge(data.len());
            self.append(EntryKind::Effects, data);
        }
    }

    /// Not `MsgPropose`, which a deposed leader would forward into a term that it never evaluated in.
    fn append(&mut self, kind: EntryKind, data: Bytes) {
        assert!(self.is_raft_leader() && self.raft.append_entry(&mut [kind.entry(0, 0, data)]));
    }

    /// Starts or drops the leader's state when `raft` has changed role or term.
    pub(super) fn follow_role(&mut self, host: &Host) {
        let term = self.is_raft_leader().then_some(self.term());
        if term != self.leading_term() {
            self.leadership = term.map(|term| Leadership {
                term,
                first_index: self.raft.raft_log.last_index(),
                quorum_seen_ms: host.now_ms,
                ..Leadership::default()
            });
        }
        let Some(Leadership { followers, .. }) = &mut self.leadership else { return };
        followers.retain(|&id, _| self.raft.prs().get(id.0).is_some());
        for id in self.members.all().filter(|&id| id != self.id) {
            followers.entry(id).or_insert_with(|| Follower { awaited: true, ..Follower::default() });
        }
    }

    /// Sends new entries, and a round of confirmations if a barrier waits for one.
    pub(super) fn replicate(&mut self, host: &mut Host) {
        let Some(leadership) = &mut self.leadership else { return };
        let round = std::mem::take(&mut leadership.round_wanted).then(|| {
            leadership.round += 1;
            leadership.round
        });
        if let Some(round) = round {
            self.note_confirmation(self.id, self.term(), round);
        }
        for id in self.rank_followers(host) {
            self.send_appends(host, id);
            let is_asked =
                || self.members.votes(id) && (self.is_awaited(id) || !host.flow.is_full(id.node()));
            if let Some(round) = round.filter(|_| is_asked()) {
                self.send(host, id, Body::Confirm { term: self.term(), round }, self.is_awaited(id));
            }
        }
    }

    /// Appends carry the commit index. When none is due, followers are told anyway, for their local reads.
    pub(super) fn announce_commit(&mut self, host: &mut Host) {
        let (index, term) = self.raft.raft_log.commit_info();
        let Some(leadership) = &mut self.leadership else { return };
        if std::mem::replace(&mut leadership.announced_commit, index) < index {
            for id in self.members.all().filter(|&id| id != self.id) {
                if !host.flow.is_full(id.node()) {
                    self.send(host, id, Body::Commit { index, term }, false);
                }
            }
        }
    }

    /// The live followers, quickest first. Just enough of them for a majority are marked as awaited.
    fn rank_followers(&mut self, host: &Host) -> smallvec::SmallVec<[ReplicaId; 8]> {
        let Some(Leadership { followers, .. }) = &mut self.leadership else { return Default::default() };
        let mut ranked: smallvec::SmallVec<[_; 8]> =
            followers.keys().copied().filter(|id| host.alive.contains(&id.node())).collect();
        ranked.sort_by_key(|id| {
            let matched = self.raft.prs().get(id.0).map_or(0, |progress| progress.matched);
            Reverse((matched, followers[id].confirmed_round, followers[id].awaited))
        });
        for (rank, id) in ranked.iter().enumerate() {
            let enough = self.members.has_quorum(|voter| voter == self.id || ranked[..rank].contains(&voter));
            let awaited = !enough || self.raft.lead_transferee == Some(id.0);
            followers.entry(*id).and_modify(|follower| follower.awaited = awaited);
        }
        ranked
    }

    pub(super) fn is_awaited(&self, id: ReplicaId) -> bool {
        let follower = self.leadership.as_ref().and_then(|leadership| leadership.followers.get(&id));
        follower.is_none_or(|follower| follower.awaited)
    }

    /// The last index at which an append to a follower may start, while it streams.
    fn window_end(&self, host: &Host, id: ReplicaId) -> u64 {
        self.log().index_within(self.matched(id).max(self.log().base_index()), host.window_bytes)
    }

    /// A probe is one append, after which `raft` pauses.
    fn has_append_due(&self, host: &Host, id: ReplicaId) -> bool {
        self.raft.prs().get(id.0).is_some_and(|progress| {
            progress.next_idx <= self.raft.raft_log.last_index()
                && !progress.is_paused()
                && (progress.state == ProgressState::Probe || progress.next_idx <= self.window_end(host, id))
        })
    }

    /// Sends entries while the follower's window and its link have room. No entries leave in any other way.
    pub(super) fn send_appends(&mut self, host: &mut Host, to: ReplicaId) {
        while self.has_append_due(host, to)
            && let Some(room_bytes) = host.flow.admit(self.route_to(to))
        {
            let (sent_before, read_before) = (self.raft.msgs.len(), self.log().read_bytes());
            self.raft.mut_store().append_bytes = Some(room_bytes);
            self.raft.send_append(to.0);
            self.raft.mut_store().append_bytes = None;
            let Some(append) = self.raft.msgs.get(sent_before) else { return };
            let bytes = append.entries.iter().map(|entry| entry.data.len() as u64).sum();
            host.flow.note_sent(to.node(), bytes, self.log().read_bytes() - read_before);
        }
    }

    pub(super) fn note_confirmation(&mut self, from: ReplicaId, term: u64, round: u64) {
        let Some(leadership) = self.leadership.as_mut().filter(|leadership| leadership.term == term) else {
            return;
        };
        let followers = &mut leadership.followers;
        followers
            .entry(from)
            .and_modify(|follower| follower.confirmed_round = round.max(follower.confirmed_round));
        let answered = |id| followers.get(&id).is_some_and(|follower| follower.confirmed_round >= round);
        if self.members.has_quorum(|id| id == self.id || answered(id)) {
            leadership.confirmed_round = leadership.confirmed_round.max(round);
        }
    }

    pub(super) fn tick_leadership(&mut self, host: &mut Host) {
        let Some(leadership) = &mut self.leadership else { return };
        if self.members.has_quorum(|id| host.is_up(self.group, id)) {
            leadership.quorum_seen_ms = host.now_ms;
        }
        if host.now_ms - leadership.quorum_seen_ms > host.settings.election_timeout_ms {
            return self.forget_leader(host);
        }
        if host.now_ms >= leadership.handover_deadline_ms {
            self.raft.abort_leader_transfer();
        }
        leadership.round_wanted |= leadership.confirmed_round < leadership.round;
        let (last, committed) = (self.raft.raft_log.last_index(), self.raft.raft_log.committed);
        let mut stalled = Vec::new();
        for (&id, follower) in &mut leadership.followers {
            let Some(progress) = self.raft.prs().get(id.0) else { continue };
            let moved = std::mem::replace(&mut follower.ticked_match, progress.matched) < progress.matched;
            if moved {
                follower.progress_ms = host.now_ms;
            }
            let behind = progress.matched < last && !moved;
            let unaware = progress.committed_index < committed.min(progress.matched);
            if (behind || unaware) && host.alive.contains(&id.node()) {
                stalled.push(id);
            }
        }
        for id in stalled {
            self.greet(id);
            self.probe_full_window(host, id);
        }
    }

    /// A follower may drop appends, and only its refusal of a later one shows that. This one needs no room.
    fn probe_full_window(&mut self, host: &Host, to: ReplicaId) {
        let Some(progress) = self.raft.prs().get(to.0) else { return };
        let index = progress.next_idx - 1;
        if progress.state == ProgressState::Replicate
            && index >= self.window_end(host, to)
            && let Ok(log_term) = self.raft.raft_log.term(index)
        {
            let (msg_type, term) = (MessageType::MsgAppend, self.term());
            let empty = eraftpb::Message { msg_type, to: to.0, term, index, log_term, ..Default::default() };
            self.raft.msgs.push(empty);
        }
    }

    /// A heartbeat: it names the leader and the commit index, and its answer restarts replication.
    pub(super) fn greet(&mut self, to: ReplicaId) {
        let Some(progress) = self.raft.prs().get(to.0) else { return };
        let heartbeat = eraftpb::Message {
            msg_type: MessageType::MsgHeartbeat,
            to: to.0,
            term: self.term(),
            commit: progress.matched.min(self.raft.raft_log.committed),
            ..eraftpb::Message::default()
        };
        self.raft.msgs.push(heartbeat);
    }

    /// Whatever was in flight to `node` is lost when its link changes.
    pub(super) fn reset_follower_on(&mut self, node: NodeId, up: bool) {
        let Some(id) = self.follower_on(node) else { return };
        if let Some(progress) = self.raft.mut_prs().get_mut(id.0) {
            let resume_at = if progress.matched > 0 { progress.matched + 1 } else { progress.next_idx };
            progress.become_probe();
            progress.next_idx = resume_at;
            progress.pause();
        }
        if up {
            self.greet(id);
        }
    }

    pub(super) fn follower_on(&self, node: NodeId) -> Option<ReplicaId> {
        self.leadership.as_ref()?.followers.keys().copied().find(|id| id.node() == node)
    }

    pub(super) fn matched(&self, id: ReplicaId) -> u64 {
        self.raft.prs().get(id.0).map_or(0, |progress| progress.matched)
    }

    pub(super) fn slowest_live_follower(&self, host: &Host) -> u64 {
        let followers = self.leadership.iter().flat_map(|leadership| leadership.followers.keys());
        let live = followers.filter(|id| host.alive.contains(&id.node()));
        live.map(|&id| self.matched(id)).min().unwrap_or(u64::MAX)
    }

    /// The oldest log segment that is worth keeping for a follower.
    pub(crate) fn follower_segment(&self, host: &Host, newest: u32) -> Option<u32> {
        let needed = |(&id, follower): (&ReplicaId, &Follower)| {
            let resumes_after = self.raft.prs().get(id.0).map_or(0, |progress| match progress.state {
                ProgressState::Probe => progress.next_idx - 1,
                _ => progress.matched,
            });
            let recovering = host.now_ms - follower.progress_ms < STALL_MS && host.alive.contains(&id.node());
            self.segment_kept_for(host, newest, id, resumes_after, recovering)
        };
        self.leadership.as_ref()?.followers.iter().filter_map(needed).min()
    }
}
