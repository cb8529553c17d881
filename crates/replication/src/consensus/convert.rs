//! Between this crate's entries, messages and members, and `raft`'s protobuf types.

use bytes::Bytes;
use ids::{LogIndex, ReplicaId, Term};
use raft::eraftpb::{
    self, ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2, ConfState, EntryType,
    MessageType,
};

use super::Outgoing;
use crate::entry::{Entry, EntryId, EntryKind};
use crate::members::{Members, Step};
use crate::message::{Campaign, RaftMessage, WireEntry};

/// `raft` has one type for these kinds of entry, so their context tells them apart. It never leaves the process.
const EFFECTS_CONTEXT: &[u8] = b"effects";
const CHECKSUM_CONTEXT: &[u8] = b"checksum";

pub(super) fn entry_id(index: u64, term: u64) -> EntryId {
    EntryId { index: LogIndex(index), term: Term(term) }
}

impl From<Entry> for eraftpb::Entry {
    fn from(Entry { id, kind, data }: Entry) -> Self {
        let (entry_type, context) = match kind {
            EntryKind::BareEffects => (EntryType::EntryNormal, [].as_slice()),
            EntryKind::Effects => (EntryType::EntryNormal, EFFECTS_CONTEXT),
            EntryKind::Checksum => (EntryType::EntryNormal, CHECKSUM_CONTEXT),
            EntryKind::Members => (EntryType::EntryConfChangeV2, [].as_slice()),
        };
        let context = Bytes::from_static(context);
        Self { entry_type, index: id.index.0, term: id.term.0, data, context, ..Self::default() }
    }
}

impl From<eraftpb::Entry> for Entry {
    fn from(entry: eraftpb::Entry) -> Self {
        let kind = match (entry.entry_type, &entry.context[..]) {
            (EntryType::EntryNormal, EFFECTS_CONTEXT) => EntryKind::Effects,
            (EntryType::EntryNormal, CHECKSUM_CONTEXT) => EntryKind::Checksum,
            (EntryType::EntryNormal, _) => EntryKind::BareEffects,
            (EntryType::EntryConfChange | EntryType::EntryConfChangeV2, _) => EntryKind::Members,
        };
        Self { id: entry_id(entry.index, entry.term), kind, data: entry.data }
    }
}

pub(super) fn from_raft(raw: eraftpb::Message) -> Outgoing {
    let (index, commit) = (LogIndex(raw.index), LogIndex(raw.commit));
    let (entry, committed) = (entry_id(raw.index, raw.log_term), entry_id(raw.commit, raw.commit_term));
    let request = |campaign| RaftMessage::RequestVote { campaign, last: entry, commit: committed };
    let vote = |is_pre_vote| RaftMessage::Vote { is_pre_vote, is_granted: !raw.reject, commit: committed };
    let message = match raw.msg_type {
        MessageType::MsgAppend => {
            let entries = raw.entries.into_iter().map(|entry| WireEntry::from(Entry::from(entry))).collect();
            RaftMessage::Append { after: entry, commit, entries }
        }
        MessageType::MsgAppendResponse if raw.reject => RaftMessage::AppendRejected {
            after: index,
            hint: entry_id(raw.reject_hint, raw.log_term),
            commit,
        },
        MessageType::MsgAppendResponse => RaftMessage::AppendAccepted { index, commit },
        MessageType::MsgHeartbeat => RaftMessage::Heartbeat { commit },
        MessageType::MsgHeartbeatResponse => RaftMessage::HeartbeatAck { commit },
        MessageType::MsgRequestPreVote => request(Campaign::PreVote),
        MessageType::MsgRequestVote if raw.context == raft::CAMPAIGN_TRANSFER => request(Campaign::Transfer),
        MessageType::MsgRequestVote => request(Campaign::Election),
        MessageType::MsgRequestPreVoteResponse => vote(true),
        MessageType::MsgRequestVoteResponse => vote(false),
        MessageType::MsgTimeoutNow => RaftMessage::TimeoutNow,
        other => unreachable!("`raft` was never asked for anything that makes it send {other:?}"),
    };
    Outgoing { to: ReplicaId(raw.to), term: Term(raw.term), message }
}

/// `None` if the message has term 0, or an index that would overflow.
pub(super) fn to_raft(
    from: ReplicaId,
    to: ReplicaId,
    term: Term,
    message: RaftMessage,
) -> Option<eraftpb::Message> {
    let mut raw = eraftpb::Message { from: from.0, to: to.0, term: term.0, ..Default::default() };
    raw.msg_type = match message {
        RaftMessage::Append { after, commit, entries } => {
            after.index.0.checked_add(entries.len() as u64 + 1)?;
            let placed = entries.into_iter().zip(1..).map(|(entry, place)| entry.at(after.index + place));
            raw.entries = placed.map(eraftpb::Entry::from).collect();
            (raw.index, raw.log_term, raw.commit) = (after.index.0, after.term.0, commit.0);
            MessageType::MsgAppend
        }
        RaftMessage::AppendAccepted { index, commit } => {
            (raw.index, raw.commit) = (index.0, commit.0);
            MessageType::MsgAppendResponse
        }
        RaftMessage::AppendRejected { after, hint, commit } => {
            (raw.reject, raw.index, raw.commit) = (true, after.0, commit.0);
            (raw.reject_hint, raw.log_term) = (hint.index.0, hint.term.0);
            MessageType::MsgAppendResponse
        }
        RaftMessage::Heartbeat { commit } => {
            raw.commit = commit.0;
            MessageType::MsgHeartbeat
        }
        RaftMessage::HeartbeatAck { commit } => {
            raw.commit = commit.0;
            MessageType::MsgHeartbeatResponse
        }
        RaftMessage::RequestVote { campaign, last, commit } => {
            (raw.index, raw.log_term) = (last.index.0, last.term.0);
            (raw.commit, raw.commit_term) = (commit.index.0, commit.term.0);
            if campaign == Campaign::Transfer {
                raw.context = Bytes::from_static(raft::CAMPAIGN_TRANSFER);
            }
            match campaign {
                Campaign::PreVote => MessageType::MsgRequestPreVote,
                Campaign::Election | Campaign::Transfer => MessageType::MsgRequestVote,
            }
        }
        RaftMessage::Vote { is_pre_vote, is_granted, commit } => {
            (raw.reject, raw.commit, raw.commit_term) = (!is_granted, commit.index.0, commit.term.0);
            match is_pre_vote {
                true => MessageType::MsgRequestPreVoteResponse,
                false => MessageType::MsgRequestVoteResponse,
            }
        }
        RaftMessage::TimeoutNow => MessageType::MsgTimeoutNow,
    };
    (term > Term::ZERO).then_some(raw)
}

/// What `raft` must be told of `step`.
pub(super) fn conf_change(members: &Members, step: &Step) -> Option<ConfChangeV2> {
    let single =
        |change_type, id: &ReplicaId| ConfChangeSingle { change_type, node_id: id.0, ..Default::default() };
    let mut change = ConfChangeV2::default();
    match step {
        Step::AddLearner(id) => change.changes.push(single(ConfChangeType::AddLearnerNode, id)),
        Step::RemoveLearner(id) => change.changes.push(single(ConfChangeType::RemoveNode, id)),
        Step::EnterJoint(voters) => {
            change.transition = ConfChangeTransition::Explicit;
            let added = voters.iter().map(|id| single(ConfChangeType::AddNode, id));
            let removed = members.voters.iter().filter(|id| !voters.contains(id));
            change.changes = added.chain(removed.map(|id| single(ConfChangeType::RemoveNode, id))).collect();
        }
        Step::LeaveJoint => {}
        Step::Settle => return None,
    }
    Some(change)
}

pub(super) fn adopt_conf_state(members: &mut Members, state: &ConfState) {
    let ids = |raw: &[u64]| {
        let mut ids: Vec<_> = raw.iter().copied().map(ReplicaId).collect();
        ids.sort_unstable();
        ids
    };
    members.voters = ids(&state.voters);
    members.outgoing = ids(&state.voters_outgoing);
    members.learners = ids(&state.learners);
}

pub(super) fn conf_state(members: &Members) -> ConfState {
    let raw = |ids: &[ReplicaId]| ids.iter().map(|id| id.0).collect();
    ConfState {
        voters: raw(&members.voters),
        voters_outgoing: raw(&members.outgoing),
        learners: raw(&members.learners),
        ..ConfState::default()
    }
}
