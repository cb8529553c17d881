//! Writing what `raft` appended, and holding messages back until it is synced.

use std::collections::VecDeque;

use ids::ReplicaId;
use raft::eraftpb::{self, MessageType};

use super::Replica;
use crate::Host;
use crate::log::Vote;
use crate::message::{Body, RaftMessage};

#[derive(Default)]
pub(super) struct Persistence {
    written_vote: Vote,
    synced_vote: Vote,
    unsynced: VecDeque<Write>,
    /// The index through which the store was last asked to flush.
    flush_requested: u64,
}

/// This replica's part in one batch of the log.
struct Write {
    batch: u64,
    vote: Vote,
    /// The index and term of the last entry.
    last: (u64, u64),
    held: Vec<eraftpb::Message>,
}

impl Persistence {
    pub fn is_waiting(&self) -> bool {
        !self.unsynced.is_empty()
    }
}

impl Replica {
    pub(super) fn persist(&mut self, host: &mut Host) {
        let entries = self.raft.raft_log.unstable_entries().to_vec();
        if entries.is_empty() && self.vote() == self.persistence.written_vote {
            return;
        }
        host.log.begin_group();
        for entry in &entries {
            self.raft.mut_store().append(&mut host.log, entry);
        }
        if let Some(last) = entries.last() {
            self.raft.raft_log.stable_entries(last.index, last.term);
        }
        self.write_state(host);
    }

    /// Writes the vote, the commit index and the last index again, so that older segments can go.
    pub(crate) fn checkpoint(&mut self, host: &mut Host) {
        self.persist(host);
        host.log.write_checkpoint(self.id, self.vote(), self.committed_index(), self.log().last());
    }

    pub(super) fn write_state(&mut self, host: &mut Host) {
        let (vote, log) = (self.vote(), &self.raft.raft_log);
        let batch = self.log().write_state(&mut host.log, vote, log.committed);
        let last = (log.last_index(), log.last_term());
        let same_batch = self.persistence.unsynced.pop_back_if(|write| write.batch == batch);
        let held = same_batch.map(|write| write.held).unwrap_or_default();
        self.persistence.unsynced.push_back(Write { batch, vote, last, held });
        self.persistence.written_vote = vote;
    }

    pub(super) fn take_in_sync(&mut self, host: &mut Host) {
        while let Some(write) =
            self.persistence.unsynced.pop_front_if(|write| host.log.is_synced(write.batch))
        {
            self.persistence.synced_vote = write.vote;
            self.raft.on_persist_entries(write.last.0, write.last.1);
            for message in write.held {
                self.send_raft(host, message);
            }
        }
    }

    /// Sends what `raft` has to say, now or after the sync that backs it. Call after `persist`.
    pub(super) fn dispatch(&mut self, host: &mut Host) {
        // A lone voter leads before its term is synced, and must not speak in that term until then.
        let speaks_at_once = self.is_raft_leader() && self.persistence.synced_vote == self.vote();
        for message in std::mem::take(&mut self.raft.msgs) {
            match self.persistence.unsynced.back_mut() {
                Some(write) if !speaks_at_once => {
                    write.held.pop_if(|earlier| supersedes(&message, earlier));
                    write.held.push(message);
                }
                _ => self.send_raft(host, message),
            }
        }
    }

    fn send_raft(&self, host: &mut Host, message: eraftpb::Message) {
        let to = ReplicaId(message.to);
        let urgent = message.msg_type != MessageType::MsgAppend || self.is_awaited(to);
        if let Some(message) = RaftMessage::from_raft(message) {
            self.send(host, to, Body::Raft(message), urgent);
        }
    }

    /// The log's segment from which this replica would replay after a crash.
    pub(crate) fn replay_segment(&self) -> Option<u32> {
        let flushed = self.store.flushed_index().max(self.log().base_index());
        // An unsynced entry may replace others, which a crash would bring back. They must not lose their start.
        (flushed < self.log().last()).then(|| self.log().segment_after(flushed).unwrap_or(0))
    }

    /// The segment from which a replica that has the entries through `index` goes on, if that is within bounds.
    pub(super) fn segment_kept_for(
        &self,
        host: &Host,
        newest: u32,
        id: ReplicaId,
        index: u64,
        recovering: bool,
    ) -> Option<u32> {
        let transfer = self.transfers.get(&id);
        let segment = self.log().segment_after(transfer.map_or(index, |transfer| transfer.index))?;
        let limit = match recovering || transfer.is_some() {
            true => host.kept_segments,
            false => host.settings.absent_follower_segments.min(host.kept_segments),
        };
        (newest - segment <= limit).then_some(segment)
    }

    pub(crate) fn log_index_bytes(&self) -> usize {
        self.log().index_bytes()
    }

    pub fn flushed_index(&self) -> u64 {
        self.store.flushed_index()
    }

    pub fn request_flush(&mut self) {
        let flushed = self.store.flushed_index();
        if (self.persistence.flush_requested..self.applied_index()).contains(&flushed) {
            self.persistence.flush_requested = self.applied_index();
            self.store.request_flush();
        }
    }

    pub(crate) fn cut_log_before(&mut self, segment: u32) {
        self.raft.mut_store().cut_before(segment);
    }
}

/// Whether one acknowledgement says all that an earlier one does.
fn supersedes(later: &eraftpb::Message, earlier: &eraftpb::Message) -> bool {
    let accepts =
        |message: &eraftpb::Message| message.msg_type == MessageType::MsgAppendResponse && !message.reject;
    accepts(later)
        && accepts(earlier)
        && (later.to, later.term) == (earlier.to, earlier.term)
        && later.index >= earlier.index
}
