//! The `raft` crate, behind this crate's own types. No other module names it.
//!
//! We drive its `Raft` type without `RawNode` or ticks, and so read and write fields that its documentation promises
//! nothing about. That is why the version is pinned. Before raising it, check each of these against the new source.
//!
//! | We rely on this | In `raft` 0.7.0 | Here |
//! | --- | --- | --- |
//! | Without ticks no timer fires, and with `check_quorum` a replica ignores candidates for as long as it knows a leader | `Raft::step`, `in_lease` | [`Consensus::forget_leader`] |
//! | `become_follower` in the same term keeps the vote | `Raft::reset` | [`Consensus::forget_leader`] |
//! | A campaign reads all committed, unapplied entries, and panics if it can't. A winner's log must be synced | `Raft::hup`, `become_leader` | [`Consensus::can_campaign`] |
//! | `append_entry` checks no role, sends nothing and parses nothing. It does not note a pending change of members | `Raft::append_entry` | [`Consensus::append`] |
//! | Entries may leave `unstable` before they are synced. They count once `on_persist_entries` names them, which ignores a replaced one | `RaftLog::maybe_persist` | [`Consensus::write_entries`] |
//! | The term of an index outside the log is 0, not an error | `RaftLog::term` | [`Consensus::learn_commit`] |
//! | Entries may be appended and committed directly, on a replica that is no member | `RaftLog::append`, `commit_to` | [`Consensus::append_committed`] |
//! | A heartbeat that commits beyond the log panics | `RaftLog::commit_to` | [`Consensus::has_lost_entries`] |
//! | Term 0 marks a message from the node itself, and priorities with pre-vote panic in term 0 | `Raft::step`, `send` | `convert`; we set no priority |
//! | An append whose entries are "temporarily unavailable" is skipped. Only appends ask with `can_async` | `maybe_send_append` | `storage` |
//! | A snapshot that is "temporarily unavailable" changes nothing, and is asked for again | `prepare_send_snapshot` | `storage` |
//! | A follower's `Progress` may be set from outside, and messages pushed onto `msgs` | | `followers` |
//!
//! These are traps, which we go round:
//!
//! | Trap | In `raft` 0.7.0 | Instead |
//! | --- | --- | --- |
//! | A deposed leader forwards `MsgPropose`, which then commits in a term that it was not evaluated in | `step_follower` | [`Consensus::append`] asserts the role, and the wire has no such message |
//! | `MsgReadIndex` is dropped until the leader has committed in its term, and is matched by a context that must never repeat. `LeaseBased` checks no clock | `step_leader`, `ReadOnly` | Our own rounds, in `replica::barrier` |
//! | A late rejection takes a follower's next index to its matched index or below | `Progress::maybe_decr_to` | [`Consensus::step`] raises it again |
//! | A leader that is removed from its group goes on leading | `post_conf_change` | It transfers first, in `replica::reconfigure`, or steps down, in `replica::apply` |

mod convert;
mod followers;
mod storage;

use bytes::Bytes;
use ids::{LogIndex, ReplicaId, Term};
use raft::eraftpb::{self, HardState, MessageType};
use raft::{Raft, RaftState, StateRole};

pub(crate) use self::followers::ProgressState;
use self::storage::RaftStorage;
use crate::entry::{Entry, EntryId, EntryKind};
use crate::log::{ReplicaLog, SharedLog, Vote};
use crate::members::{Members, Step};
use crate::message::RaftMessage;

const APPEND_BYTES: u64 = 1 << 20;
const APPENDS_IN_FLIGHT: usize = 1024;

/// Members that no group can have, or a change that does not fit those that it has.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct InvalidMembers(#[from] raft::Error);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Follower,
    PreCandidate,
    Candidate,
    Leader,
}

/// A message that Raft wants sent.
pub(crate) struct Outgoing {
    pub to: ReplicaId,
    pub term: Term,
    pub message: RaftMessage,
}

/// One replica's Raft state machine, with its log. It has no timers, and sends no entries unasked.
pub(crate) struct Consensus {
    raft: Raft<RaftStorage>,
}

impl Consensus {
    /// Starts as a follower that knows no leader. `members` are those as of `applied`.
    pub fn start(
        id: ReplicaId,
        log: ReplicaLog,
        vote: Vote,
        commit: LogIndex,
        applied: LogIndex,
        members: &Members,
    ) -> Result<Self, InvalidMembers> {
        let config = raft::Config {
            id: id.0,
            applied: applied.0,
            check_quorum: true,
            pre_vote: true,
            skip_bcast_commit: true,
            max_size_per_msg: APPEND_BYTES,
            max_inflight_msgs: APPENDS_IN_FLIGHT,
            ..raft::Config::default()
        };
        let state =
            HardState { term: vote.term.0, vote: vote.candidate, commit: commit.0, ..HardState::default() };
        let storage = RaftStorage::new(log, RaftState::new(state, convert::conf_state(members)));
        Ok(Self { raft: Raft::new(&config, storage, &slog::Logger::root(slog::Discard, slog::o!()))? })
    }

    pub fn term(&self) -> Term {
        Term(self.raft.term)
    }

    pub fn vote(&self) -> Vote {
        Vote { term: self.term(), candidate: self.raft.vote }
    }

    pub fn role(&self) -> Role {
        match self.raft.state {
            StateRole::Follower => Role::Follower,
            StateRole::PreCandidate => Role::PreCandidate,
            StateRole::Candidate => Role::Candidate,
            StateRole::Leader => Role::Leader,
        }
    }

    pub fn is_leader(&self) -> bool {
        self.role() == Role::Leader
    }

    pub fn leader(&self) -> Option<ReplicaId> {
        (self.raft.leader_id != raft::INVALID_ID).then_some(ReplicaId(self.raft.leader_id))
    }

    /// Takes in another replica's message. One that no replica would send is dropped.
    pub fn step(&mut self, from: ReplicaId, term: Term, message: RaftMessage) {
        let Some(message) = convert::to_raft(from, ReplicaId(self.raft.id), term, message) else { return };
        // Only proposals and messages from the node itself fail.
        drop(self.raft.step(message));
        if let Some(progress) = self.raft.mut_prs().get_mut(from.0) {
            progress.next_idx = progress.next_idx.max(progress.matched + 1);
        }
    }

    /// Takes back the answer to the heartbeat that was just stepped.
    pub fn withhold_heartbeat_ack(&mut self) {
        self.raft.msgs.pop_if(|answer| answer.msg_type == MessageType::MsgHeartbeatResponse);
    }

    /// The caller must hold each back until the vote and the entries that it speaks of are synced.
    pub fn take_messages(&mut self) -> impl Iterator<Item = Outgoing> + use<> {
        std::mem::take(&mut self.raft.msgs).into_iter().map(convert::from_raft)
    }

    /// Whether `message` shows that this replica once acknowledged entries that it no longer has. Don't step it then.
    pub fn has_lost_entries(&self, message: &RaftMessage) -> bool {
        matches!(message, RaftMessage::Heartbeat { commit } if *commit > self.last_index())
    }
}

/// Elections.
impl Consensus {
    /// Becomes a follower of nobody, in the same term. Only then are candidates answered.
    pub fn forget_leader(&mut self) {
        self.raft.become_follower(self.raft.term, raft::INVALID_ID);
    }

    /// Whether the unapplied entries are in memory, and a voter that would win at once has synced its log.
    pub fn can_campaign(&self, is_lone_voter: bool) -> bool {
        let applied = self.applied_index();
        (applied == self.committed_index() || self.log().first_cached() <= applied.next())
            && !(is_lone_voter && self.synced_index() < self.last_index())
    }

    /// Starts a pre-vote.
    pub fn campaign(&mut self) {
        drop(self.raft.step(eraftpb::Message { msg_type: MessageType::MsgHup, ..Default::default() }));
    }

    /// How many voters have answered this candidate, itself included.
    pub fn votes_cast(&self) -> usize {
        let (granted, refused, _) = self.raft.prs().tally_votes();
        granted + refused
    }

    /// Has `successor` stand for election as soon as it has the whole log.
    pub fn begin_transfer(&mut self, successor: ReplicaId) {
        assert!(self.is_leader(), "only a leader can transfer leadership");
        let msg_type = MessageType::MsgTransferLeader;
        drop(self.raft.step(eraftpb::Message { msg_type, from: successor.0, ..Default::default() }));
    }

    /// The replica that leadership is being transferred to.
    pub fn successor(&self) -> Option<ReplicaId> {
        self.raft.lead_transferee.map(ReplicaId)
    }

    pub fn abort_transfer(&mut self) {
        self.raft.abort_leader_transfer();
    }
}

/// The log. An entry is appended, written, synced, committed and applied; a follower may learn of the commit sooner.
impl Consensus {
    /// The entries that are written.
    pub fn log(&self) -> &ReplicaLog {
        &self.raft.store().log
    }

    pub fn log_mut(&mut self) -> &mut ReplicaLog {
        &mut self.raft.mut_store().log
    }

    pub fn last_index(&self) -> LogIndex {
        LogIndex(self.raft.raft_log.last_index())
    }

    pub fn last(&self) -> EntryId {
        EntryId { index: self.last_index(), term: Term(self.raft.raft_log.last_term()) }
    }

    pub fn synced_index(&self) -> LogIndex {
        LogIndex(self.raft.raft_log.persisted)
    }

    pub fn committed_index(&self) -> LogIndex {
        LogIndex(self.raft.raft_log.committed)
    }

    pub fn last_committed(&self) -> EntryId {
        let (index, term) = self.raft.raft_log.commit_info();
        convert::entry_id(index, term)
    }

    pub fn applied_index(&self) -> LogIndex {
        LogIndex(self.raft.raft_log.applied)
    }

    /// Whether the log has, or once had, this committed entry.
    pub fn has_committed_entry(&self, id: EntryId) -> bool {
        id.index <= self.committed_index() || self.raft.raft_log.match_term(id.index.0, id.term.0)
    }

    /// Adds an entry in the current term.
    pub fn append(&mut self, kind: EntryKind, data: Bytes) {
        assert!(self.is_leader(), "only a leader may append");
        assert!(kind != EntryKind::Members || !self.is_changing_members(), "one change of members at a time");
        let entry = Entry { id: EntryId::default(), kind, data };
        assert!(self.raft.append_entry(&mut [entry.into()]), "uncommitted entries have no limit");
        if kind == EntryKind::Members {
            self.raft.pending_conf_index = self.raft.raft_log.last_index();
        }
    }

    /// Adds entries that an observer was fed.
    pub fn append_committed(&mut self, entries: impl Iterator<Item = Entry>) {
        let entries: Vec<eraftpb::Entry> = entries.map(Entry::into).collect();
        let Some(newest) = entries.last() else { return };
        assert_eq!(LogIndex(entries[0].index), self.last_index().next(), "a feed continues the log");
        if newest.term > self.raft.term {
            self.raft.become_follower(newest.term, raft::INVALID_ID);
        }
        self.raft.raft_log.append(&entries);
        self.raft.raft_log.commit_to(newest.index);
    }

    pub fn has_unwritten_entries(&self) -> bool {
        !self.raft.raft_log.unstable_entries().is_empty()
    }

    /// Puts the appended entries into the open batch. Follow with [`Self::mark_synced`].
    pub fn write_entries(&mut self, shared: &mut SharedLog) {
        let log = &mut self.raft.raft_log;
        for entry in &log.unstable.entries {
            log.store.log.append(shared, entry.clone().into());
        }
        if let Some(&eraftpb::Entry { index, term, .. }) = log.unstable.entries.last() {
            log.stable_entries(index, term);
        }
    }

    pub fn mark_synced(&mut self, last: EntryId) {
        self.raft.on_persist_entries(last.index.0, last.term.0);
    }

    /// Commits through `id`, if the log has it. A candidate must not: the entry could change the voters.
    pub fn learn_commit(&mut self, id: EntryId) {
        if self.role() == Role::Follower && id.term > Term::ZERO {
            self.raft.raft_log.maybe_commit(id.index.0, id.term.0);
        }
    }

    pub fn mark_applied(&mut self, index: LogIndex) {
        assert_eq!(index, self.applied_index().next(), "entries are applied one by one");
        self.raft.commit_apply(index.0);
    }
}

/// Members.
impl Consensus {
    /// Whether the log may hold a change of members that is not applied.
    pub fn is_changing_members(&self) -> bool {
        self.raft.has_pending_conf()
    }

    /// Applies a committed step, here and to the voters and learners in `members`.
    pub fn change_members(&mut self, members: &mut Members, step: &Step) -> Result<(), InvalidMembers> {
        if let Some(change) = convert::conf_change(members, step) {
            convert::adopt_conf_state(members, &self.raft.apply_conf_change(&change)?);
        }
        Ok(())
    }
}
