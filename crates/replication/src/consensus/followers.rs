//! What a leader's `raft` knows of each follower, and the messages that we have it send.

use std::collections::BTreeSet;

use ids::{LogIndex, ReplicaId};
use raft::eraftpb::{self, MessageType};

use super::Consensus;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProgressState {
    /// Where the logs part is not known, so appends go one at a time.
    Probe,
    /// Appends go without waiting for answers.
    Replicate,
    /// No appends go while a snapshot is under way.
    Snapshot,
}

#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub state: ProgressState,
    /// The follower has synced the leader's entries through this one.
    pub matched: LogIndex,
    /// The entry to send next.
    pub next: LogIndex,
    /// What the follower last said is committed.
    pub committed: LogIndex,
    /// Whether the next append must wait for an answer.
    pub is_paused: bool,
}

impl Consensus {
    /// `None` for a replica that is no member.
    pub fn progress(&self, id: ReplicaId) -> Option<Progress> {
        self.raft.prs().get(id.0).map(|progress| Progress {
            state: match progress.state {
                raft::ProgressState::Probe => ProgressState::Probe,
                raft::ProgressState::Replicate => ProgressState::Replicate,
                raft::ProgressState::Snapshot => ProgressState::Snapshot,
            },
            matched: LogIndex(progress.matched),
            next: LogIndex(progress.next_idx),
            committed: LogIndex(progress.committed_index),
            is_paused: progress.is_paused(),
        })
    }

    pub fn matched(&self, id: ReplicaId) -> LogIndex {
        self.progress(id).map_or(LogIndex::ZERO, |progress| progress.matched)
    }

    /// Makes one append of about `limit_bytes` for a member, and returns its size. `None` if the entries are gone.
    pub fn send_append(&mut self, to: ReplicaId, limit_bytes: u64) -> Option<u64> {
        let sent_before = self.raft.msgs.len();
        self.raft.mut_store().append_bytes = Some(limit_bytes);
        self.raft.send_append(to.0);
        self.raft.mut_store().append_bytes = None;
        Some(self.raft.msgs.get(sent_before)?.entries.iter().map(|entry| entry.data.len() as u64).sum())
    }

    /// An append without entries, which a follower rejects unless it has the one at `after`.
    pub fn send_empty_append(&mut self, to: ReplicaId, after: LogIndex) {
        if let Ok(log_term) = self.raft.raft_log.term(after.0) {
            let empty =
                eraftpb::Message { index: after.0, log_term, ..self.message(MessageType::MsgAppend, to) };
            self.raft.msgs.push(empty);
        }
    }

    /// `raft` itself can only send one to all followers.
    pub fn send_heartbeat(&mut self, to: ReplicaId) {
        let Some(progress) = self.progress(to) else { return };
        let commit = progress.matched.min(self.committed_index()).0;
        let heartbeat = eraftpb::Message { commit, ..self.message(MessageType::MsgHeartbeat, to) };
        self.raft.msgs.push(heartbeat);
    }

    /// Forgets the appends in flight, and sends no more until the follower answers a heartbeat.
    pub fn pause_and_probe(&mut self, id: ReplicaId) {
        if let Some(progress) = self.raft.mut_prs().get_mut(id.0) {
            // A follower that has not answered in this term would otherwise be probed from the start of the log.
            let resume_at = if progress.matched > 0 { progress.matched + 1 } else { progress.next_idx };
            progress.become_probe();
            progress.next_idx = resume_at;
            progress.pause();
        }
    }

    /// The followers that have needed entries which are gone, since the last call.
    pub fn take_snapshot_requests(&mut self) -> BTreeSet<ReplicaId> {
        self.raft.store().snapshot_requests.take()
    }

    pub fn begin_snapshot(&mut self, to: ReplicaId, index: LogIndex) {
        if let Some(progress) = self.raft.mut_prs().get_mut(to.0) {
            progress.become_snapshot(index.0);
        }
    }

    /// Appends go on after the snapshot if it is `complete`, and else from where they were.
    pub fn end_snapshot(&mut self, to: ReplicaId, complete: bool) {
        let Some(progress) = self.raft.mut_prs().get_mut(to.0) else { return };
        if !complete {
            progress.snapshot_failure();
        }
        if progress.state == raft::ProgressState::Snapshot {
            progress.become_probe();
        }
    }

    fn message(&self, msg_type: MessageType, to: ReplicaId) -> eraftpb::Message {
        assert!(self.is_leader(), "only a leader sends {msg_type:?}");
        eraftpb::Message { msg_type, to: to.0, term: self.raft.term, ..Default::default() }
    }
}
