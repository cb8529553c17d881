//! When a replica gives up on its leader, and when it stands itself.

use ids::{NodeId, ReplicaId, Term};

use super::Replica;
use crate::consensus::Role;
use crate::entry::EntryId;
use crate::host::Host;
use crate::log::Vote;

const PRE_VOTE_RETRY_MS: u64 = 15;

/// For this many election timeouts after a leader is lost, replicas retry quickly and break ties.
const QUICK_RETRY_TIMEOUTS: u64 = 4;

pub(super) struct Election {
    /// When the leader's last heartbeat came, or it was lost.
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
        self.consensus.leader().map(ReplicaId::node)
    }

    /// `node` says that it leads this group in `term`.
    pub(crate) fn receive_heartbeat(&mut self, host: &Host, node: NodeId, term: Term) {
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
            if self.consensus.is_leader() { is_useless } else { silent && self.leader_node().is_some() };
        if gives_up {
            self.forget_leader(host);
        }
    }

    /// Gives up on the leader, or steps down. Only then are candidates answered.
    pub(super) fn forget_leader(&mut self, host: &Host) {
        self.consensus.forget_leader();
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
            && self.consensus.last().term <= self.members.forced_term
    }

    pub(super) fn can_campaign(&self, host: &Host) -> bool {
        self.consensus.can_campaign(self.is_lone_voter()) && !host.is_log_stuck
    }

    fn is_lone_voter(&self) -> bool {
        self.members.has_quorum(|id| id == self.id)
    }

    pub(crate) fn campaign(&mut self, host: &mut Host) {
        if self.lost_leader_recently(host) {
            self.election.campaign_ms = host.now_ms + PRE_VOTE_RETRY_MS;
        } else {
            self.defer_campaign(host);
        }
        if self.can_campaign(host) {
            self.consensus.campaign();
            self.follow_role(host);
        }
    }

    /// Of two replicas that stand at once, the one with the worse log, or else the higher id, yields.
    /// Without this both pass the pre-vote, and the split vote costs a whole timeout.
    pub(super) fn admit_pre_vote(
        &mut self,
        host: &mut Host,
        rival: ReplicaId,
        term: Term,
        rivals_last: EntryId,
    ) -> bool {
        if self.consensus.is_leader() {
            self.consensus.send_heartbeat(rival);
        }
        if self.consensus.role() != Role::PreCandidate
            || term != self.term().next()
            || !self.lost_leader_recently(host)
        {
            return true;
        }
        let last = self.consensus.last();
        let yields = (rivals_last.term, rivals_last.index, self.id) > (last.term, last.index, rival);
        if yields {
            self.consensus.forget_leader();
            self.defer_campaign(host);
        } else {
            // The rival ignored any request that came while it still knew a leader.
            self.election.campaign_ms = host.now_ms;
        }
        yields
    }

    /// Call after a message, with what held before it.
    pub(super) fn update_election_timer(
        &mut self,
        host: &mut Host,
        leader_before: Option<ReplicaId>,
        vote_before: Vote,
    ) {
        let changed = self.consensus.vote() != vote_before;
        if self.leader_node().is_some() && (changed || self.consensus.leader() != leader_before) {
            self.election = Election::new(host.now_ms);
        } else if changed {
            if leader_before.is_some() {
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
        let is_live_voter = |&id: &ReplicaId| self.members.votes(id) && host.alive.contains(&id.node());
        self.consensus.role() == Role::Candidate
            && self.consensus.votes_cast() >= self.members.all().filter(is_live_voter).count()
    }

    fn lost_leader_recently(&self, host: &Host) -> bool {
        host.now_ms - self.election.heard_ms < QUICK_RETRY_TIMEOUTS * host.settings.election_timeout_ms
    }
}
