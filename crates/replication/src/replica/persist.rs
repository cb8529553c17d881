//! Writing what Raft appended, and holding messages back until it is synced.

use std::collections::VecDeque;

use super::Replica;
use crate::consensus::Outgoing;
use crate::entry::EntryId;
use crate::host::Host;
use crate::log::Vote;
use crate::message::{Body, RaftMessage};

#[derive(Default)]
pub(super) struct Persistence {
    written_vote: Vote,
    synced_vote: Vote,
    unsynced: VecDeque<Write>,
}

/// This replica's part in one batch of the log.
struct Write {
    batch: u64,
    vote: Vote,
    last: EntryId,
    /// What leaves once the batch is synced.
    held: Vec<Outgoing>,
}

impl Persistence {
    pub fn is_waiting(&self) -> bool {
        !self.unsynced.is_empty()
    }
}

impl Replica {
    pub(super) fn persist(&mut self, host: &mut Host) {
        if self.has_unwritten() {
            host.log.begin_group();
            self.consensus.write_entries(&mut host.log);
            self.write_state(host);
        }
    }

    fn has_unwritten(&self) -> bool {
        self.consensus.has_unwritten_entries() || self.consensus.vote() != self.persistence.written_vote
    }

    /// Writes the vote, the commit index and the last index again, so that older segments can go.
    pub(crate) fn checkpoint(&mut self, host: &mut Host) {
        self.persist(host);
        let (vote, last_index) = (self.consensus.vote(), self.log().last_index());
        host.log.write_checkpoint(self.id, vote, self.committed_index(), last_index);
    }

    pub(super) fn write_state(&mut self, host: &mut Host) {
        let vote = self.consensus.vote();
        assert!(vote.term >= self.persistence.written_vote.term, "a replica's term never falls");
        let batch = self.log().write_state(&mut host.log, vote, self.committed_index());
        let same_batch = self.persistence.unsynced.pop_back_if(|write| write.batch == batch);
        let held = same_batch.map(|write| write.held).unwrap_or_default();
        self.persistence.unsynced.push_back(Write { batch, vote, last: self.consensus.last(), held });
        self.persistence.written_vote = vote;
    }

    pub(super) fn finish_synced_writes(&mut self, host: &mut Host) {
        while let Some(write) =
            self.persistence.unsynced.pop_front_if(|write| host.log.is_synced(write.batch))
        {
            self.persistence.synced_vote = write.vote;
            self.consensus.mark_synced(write.last);
            for outgoing in write.held {
                self.send_raft(host, outgoing);
            }
        }
    }

    /// Sends what Raft has to say, now or after the sync that backs it.
    pub(super) fn dispatch(&mut self, host: &mut Host) {
        assert!(!self.has_unwritten(), "a message must not overtake the write that backs it");
        // A lone voter leads before its term is synced, and must not speak in that term until then.
        let speaks_at_once =
            self.consensus.is_leader() && self.persistence.synced_vote == self.consensus.vote();
        for outgoing in self.consensus.take_messages() {
            match self.persistence.unsynced.back_mut() {
                Some(write) if !speaks_at_once => {
                    write.held.pop_if(|earlier| supersedes(&outgoing, earlier));
                    write.held.push(outgoing);
                }
                _ => self.send_raft(host, outgoing),
            }
        }
    }

    fn send_raft(&self, host: &mut Host, Outgoing { to, term, message }: Outgoing) {
        let urgent = !matches!(message, RaftMessage::Append { .. }) || self.is_awaited(to);
        self.send(host, to, Body::Raft(term, message), urgent);
    }
}

/// Whether one acknowledgement says all that an earlier one does.
fn supersedes(later: &Outgoing, earlier: &Outgoing) -> bool {
    use RaftMessage::AppendAccepted;
    match (&later.message, &earlier.message) {
        (AppendAccepted { index, .. }, AppendAccepted { index: earlier_index, .. }) => {
            (later.to, later.term) == (earlier.to, earlier.term) && index >= earlier_index
        }
        _ => false,
    }
}
