//! When a leader may tell what it has evaluated.
//!
//! It must have committed all that the request saw, and must prove that it still led after the request arrived.
//! A write proves that by its own entry. A read needs *ReadIndex* (section 6.4 of Ongaro's thesis): a majority answers
//! a round of messages that began after the request. All reads of a turn share a round. Rounds are numbered within a
//! term, and a replica leads a term at most once, so no old answer can pass for a new one.

use ids::{LogIndex, ReplicaId, Term};

use super::propose::ENTRY_BYTES;
use super::{Leadership, Replica};
use crate::host::Host;
use crate::message::Body;

/// What must happen before anything that was read from an overlay may be told.
#[derive(Clone, Copy, Debug)]
pub struct Barrier {
    term: Term,
    /// This entry must be applied.
    index: LogIndex,
    /// A majority must answer this ReadIndex round. 0 if none is needed.
    round: u64,
    is_paced: bool,
}

impl Barrier {
    /// For writes that could not wait for [`Replica::is_saturated`]: they wait afterwards, while writers are slowed.
    pub fn paced(self) -> Self {
        Self { is_paced: true, ..self }
    }

    /// The entry that must be applied, or 0 if nothing pending was seen.
    pub fn index(&self) -> LogIndex {
        self.index
    }
}

#[derive(Default)]
pub(super) struct ReadIndexRounds {
    sent: u64,
    /// The latest round that a majority has answered.
    confirmed: u64,
    is_another_wanted: bool,
}

impl ReadIndexRounds {
    /// Asks for a round that has not begun yet, and returns its number.
    fn request(&mut self) -> u64 {
        self.is_another_wanted = true;
        self.sent + 1
    }

    /// A round may be lost with a link. A later one stands in for it.
    pub fn repeat_if_unconfirmed(&mut self) {
        self.is_another_wanted |= self.confirmed < self.sent;
    }
}

impl Replica {
    /// Covers all that was done with the overlay since the last barrier.
    ///
    /// `witness` is a replica that knew no later term after the request began, which counts as its answer to a round.
    pub fn barrier(&mut self, witness: Option<ReplicaId>) -> Barrier {
        let is_confirmed = self.members.has_quorum(|id| id == self.id || Some(id) == witness);
        let leadership = self.leadership.as_mut().expect("only a leader evaluates");
        let seen = leadership.pending.take_seen();
        let newest = self.consensus.last_index() + u64::from(leadership.pending.has_open_effects());
        let has_written = seen.written_bytes > 0;
        // An entry that is proposed already may have been acknowledged before the request arrived.
        let has_new_entry = has_written && leadership.pending.has_open_effects();
        let barrier = Barrier {
            term: leadership.term,
            index: if seen.read || has_written { newest } else { LogIndex::ZERO },
            round: if has_new_entry || is_confirmed { 0 } else { leadership.read_index.request() },
            is_paced: false,
        };
        leadership.awaited_index = leadership.awaited_index.max(barrier.index);
        if has_written {
            self.unapplied.set(leadership.pending.total_bytes());
        }
        if leadership.pending.open_bytes() >= ENTRY_BYTES {
            self.propose_effects();
        }
        barrier
    }

    /// Like [`Self::barrier`], but it does not end [`Self::linger`].
    pub fn lazy_barrier(&mut self) -> Barrier {
        let awaited_index =
            self.leadership.as_ref().map_or(LogIndex::ZERO, |leadership| leadership.awaited_index);
        let barrier = self.barrier(None);
        self.leadership.iter_mut().for_each(|leadership| leadership.awaited_index = awaited_index);
        barrier
    }

    /// Ends work with the overlay that nobody is told of, in place of [`Self::barrier`].
    pub fn forget_reads(&mut self) {
        if let Some(leadership) = &mut self.leadership {
            leadership.pending.take_seen();
        }
    }

    /// Never true once the term has ended: the request must then be tried again.
    pub fn has_passed(&self, barrier: &Barrier) -> bool {
        self.leadership.as_ref().is_some_and(|leadership| {
            leadership.term == barrier.term
                && self.applied_index() >= barrier.index
                && leadership.read_index.confirmed >= barrier.round
                && !(barrier.is_paced && leadership.pacing.holds_back(0))
        })
    }

    /// Begins a round if a barrier waits for one. The caller sends it.
    pub(super) fn begin_read_index_round(&mut self) -> Option<u64> {
        let rounds = &mut self.leadership.as_mut()?.read_index;
        if !std::mem::take(&mut rounds.is_another_wanted) {
            return None;
        }
        rounds.sent += 1;
        let round = rounds.sent;
        self.count_read_index_ack(self.id, self.term(), round);
        Some(round)
    }

    pub(super) fn answer_read_index(&self, host: &mut Host, leader: ReplicaId, term: Term, round: u64) {
        if term >= self.term() {
            self.send(host, leader, Body::ReadIndexAck { term, round }, true);
        }
    }

    pub(super) fn count_read_index_ack(&mut self, from: ReplicaId, term: Term, round: u64) {
        let in_term = self.leadership.as_mut().filter(|leadership| leadership.term == term);
        let Some(Leadership { followers, read_index, .. }) = in_term else { return };
        followers.entry(from).and_modify(|follower| follower.acked_round = round.max(follower.acked_round));
        let has_answered = |id| followers.get(&id).is_some_and(|follower| follower.acked_round >= round);
        if self.members.has_quorum(|id| id == self.id || has_answered(id)) {
            read_index.confirmed = read_index.confirmed.max(round);
        }
    }
}
