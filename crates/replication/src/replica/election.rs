//! When a replica gives up on its leader, and when it stands itself.

use ids::{NodeId, ReplicaId};
use raft::StateRole;
use raft::eraftpb::{self, MessageType};

use super::Replica;
use crate::Host;
use crate::log::Vote;

const PRE_VOTE_RETRY_MS: u64 = 15;

/// For this many election timeouts after a leader is lost, replicas retry quickly and break ties.
const HURRY_TIMEOUTS: u64 = 4;

pub(super) struct Election {
    /// When the leader last vouched for itself, or was lost.
    heard_ms: u64,
    campaign_ms: u64,
    /// Real elections since there last was a leader. Slow disks and links need longer for each.
    attempts: u32,
}

impl Election {
    pub fn new(now_ms: u64) -> Self {
        Self { heard_ms: now_ms, campaign_ms: now_ms, attempts: 0 }
    }
}

impl Replica {
    pub fn leader_node(&self) -> Option<NodeId> {
        (self.raft.leader_id != raft::INVALID_ID).then(|| ReplicaId(self.raft.leader_id).node())
    }

    /// `node` says that it leads this group in `term`.
    pub(crate) fn hear(&mut self, host: &Host, node: NodeId, term: u64) {
        if term == self.term() && self.leader_node() == Some(node) {
            self.election.heard_ms = host.now_ms;
        }
    }

    /// Leaves the first election to another replica, if that one is quick about it.
    pub fn defer_campaign(&mut self, host: &mut Host) {
        let timeout_ms = host.settings.election_timeout_ms << self.election.attempts.min(3);
        self.election.campaign_ms = host.now_ms + host.rng.u64(timeout_ms / 2..=timeout_ms);
    }

    pub(super) fn watch_leader(&mut self, host: &mut Host) {
        let silent = host.now_ms - self.election.heard_ms > host.settings.election_timeout_ms;
        // Each message of a leader that can't write would call its followers back from their election.
        let is_useless = host.is_log_stuck && !self.is_lone_voter();
        let gives_up =
            if self.is_raft_leader() { is_useless } else { silent && self.leader_node().is_some() };
        if gives_up {
            self.forget_leader(host);
        }
    }

    /// `raft` answers candidates only once it knows no leader.
    pub(super) fn forget_leader(&mut self, host: &Host) {
        self.raft.become_follower(self.term(), raft::INVALID_ID);
        self.election = Election::new(host.now_ms);
        self.leadership = None;
    }

    pub(crate) fn campaign_due_ms(&self) -> Option<u64> {
        let may_stand = self.members.votes(self.id) && !self.awaits_forced_leader();
        (self.leader_node().is_none() && may_stand).then_some(self.election.campaign_ms)
    }

    /// The first of the forced voters has the longest log. The others might be a majority without it, so they stand
    /// only once they have all of that log.
    fn awaits_forced_leader(&self) -> bool {
        self.members.voters.first() != Some(&self.id)
            && self.raft.raft_log.last_term() <= self.members.forced_term
    }

    /// `raft` reads all unapplied entries when it campaigns, and needs its own to be synced.
    pub(super) fn can_campaign(&self, host: &Host) -> bool {
        let log = &self.raft.raft_log;
        (log.applied == log.committed || self.log().first_cached() <= log.applied + 1)
            && !(self.is_lone_voter() && log.persisted < log.last_index())
            && !host.is_log_stuck
    }

    fn is_lone_voter(&self) -> bool {
        self.members.has_quorum(|id| id == self.id)
    }

    pub(crate) fn campaign(&mut self, host: &mut Host) {
        if self.in_a_hurry(host) {
            self.election.campaign_ms = host.now_ms + PRE_VOTE_RETRY_MS;
        } else {
            self.defer_campaign(host);
        }
        if self.can_campaign(host) {
            let start = eraftpb::Message { msg_type: MessageType::MsgHup, ..eraftpb::Message::default() };
            drop(self.raft.step(start));
            self.follow_role(host);
        }
    }

    /// Of two replicas that stand at once, the one with the worse log, or else the higher id, yields.
    /// Without this both pass the pre-vote, and the split vote costs a whole timeout.
    pub(super) fn admit_pre_vote(&mut self, host: &mut Host, request: &eraftpb::Message) -> bool {
        let rival = ReplicaId(request.from);
        if self.is_raft_leader() {
            self.greet(rival);
        }
        if self.raft.state != StateRole::PreCandidate
            || request.term != self.term() + 1
            || !self.in_a_hurry(host)
        {
            return true;
        }
        let log = &self.raft.raft_log;
        let yields = (request.log_term, request.index, self.id) > (log.last_term(), log.last_index(), rival);
        if yields {
            self.raft.become_follower(self.term(), raft::INVALID_ID);
            self.defer_campaign(host);
        } else {
            // The rival ignored any request that came while it still knew a leader.
            self.election.campaign_ms = host.now_ms;
        }
        yields
    }

    pub(super) fn note_election_progress(&mut self, host: &mut Host, leader_before: u64, vote_before: Vote) {
        let changed = self.vote() != vote_before;
        if self.leader_node().is_some() && (changed || self.raft.leader_id != leader_before) {
            self.election = Election::new(host.now_ms);
        } else if changed {
            if leader_before != raft::INVALID_ID {
                self.election = Election::new(host.now_ms);
            }
            self.defer_campaign(host);
            self.election.attempts += 1;
        } else if self.is_vote_split(host) {
            let soon_ms = host.now_ms + host.rng.u64(1..=PRE_VOTE_RETRY_MS);
            self.election.campaign_ms = self.election.campaign_ms.min(soon_ms);
        }
    }

    /// Every live voter has answered this candidate, and no majority was for it or against it.
    fn is_vote_split(&self, host: &Host) -> bool {
        self.raft.state == StateRole::Candidate && {
            let (granted, refused, _) = self.raft.prs().tally_votes();
            let live = |&id: &ReplicaId| self.members.votes(id) && host.alive.contains(&id.node());
            granted + refused >= self.members.all().filter(live).count()
        }
    }

    fn in_a_hurry(&self, host: &Host) -> bool {
        host.now_ms - self.election.heard_ms < HURRY_TIMEOUTS * host.settings.election_timeout_ms
    }
}
