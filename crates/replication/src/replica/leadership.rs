//! The state that lasts for one term as leader, and when it begins and ends.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use ids::{LogIndex, ReplicaId, Term};

use super::Replica;
use super::barrier::ReadIndexRounds;
use super::pacing::{CatchUp, Pacing};
use crate::host::Host;
use crate::overlay::PendingEffects;

#[derive(Default)]
pub(super) struct Leadership {
    pub term: Term,
    /// The entry that opened the term.
    pub first_index: LogIndex,
    pub pending: PendingEffects,
    /// The node's wall time, for the headers of entries.
    pub wall_us: Rc<Cell<u64>>,
    pub read_index: ReadIndexRounds,
    /// The last entry that a barrier waits for. It may be the open one.
    pub awaited_index: LogIndex,
    pub is_lingering: bool,
    pub announced_commit: LogIndex,
    quorum_seen_ms: u64,
    /// When a transfer of leadership is given up.
    pub transfer_deadline_ms: u64,
    pub followers: BTreeMap<ReplicaId, Follower>,
    pub pacing: Pacing,
}

/// What a leader knows of a follower, beyond its progress in Raft.
#[derive(Default)]
pub(super) struct Follower {
    /// The latest ReadIndex round that it has answered.
    pub acked_round: u64,
    /// Its matched index at the previous tick, and when that last rose.
    pub ticked_match: LogIndex,
    pub progress_ms: u64,
    /// Whether it is among the quickest, whose answers make the majority.
    pub is_awaited: bool,
    pub catch_up: CatchUp,
}

impl Replica {
    /// The term in which this replica leads, even if it can't serve yet.
    pub fn leading_term(&self) -> Option<Term> {
        self.leadership.as_ref().map(|leadership| leadership.term)
    }

    /// Starts or drops the leader's state when Raft has changed role or term.
    pub(super) fn follow_role(&mut self, host: &Host) {
        let term = self.consensus.is_leader().then_some(self.term());
        if term != self.leading_term() {
            self.leadership = term.map(|term| Leadership {
                term,
                first_index: self.consensus.last_index(),
                wall_us: host.wall_us.clone(),
                quorum_seen_ms: host.now_ms,
                ..Leadership::default()
            });
        }
        let Some(Leadership { followers, .. }) = &mut self.leadership else { return };
        followers.retain(|&id, _| self.consensus.progress(id).is_some());
        for id in self.members.all().filter(|&id| id != self.id) {
            followers.entry(id).or_insert_with(|| Follower { is_awaited: true, ..Follower::default() });
        }
    }

    /// Steps down after an election timeout without a majority, and repeats what may have been lost.
    pub(super) fn tick_leadership(&mut self, host: &mut Host) {
        let Some(leadership) = &mut self.leadership else { return };
        if self.members.has_quorum(|id| host.is_up(self.group, id)) {
            leadership.quorum_seen_ms = host.now_ms;
        }
        if host.now_ms - leadership.quorum_seen_ms > host.settings.election_timeout_ms {
            return self.forget_leader(host);
        }
        if host.now_ms >= leadership.transfer_deadline_ms {
            self.consensus.abort_transfer();
        }
        leadership.read_index.repeat_if_unconfirmed();
        self.restart_stalled_followers(host);
    }

    pub(super) fn follower_mut(&mut self, id: ReplicaId) -> Option<&mut Follower> {
        self.leadership.as_mut()?.followers.get_mut(&id)
    }
}
