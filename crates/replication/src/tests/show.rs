//! The words of a transcript.
//!
//! `3@2` is the entry at index 3 from term 2, and `t2` is the term of a message. `n3'` is the second replica that node
//! `n3` has had. A message is shown when it is sent. Every group starts with the entry `1@1`, which is in no log.

use ids::{LogIndex, ReplicaId};
use storage::{Direction, Effect};

use super::node::{Name, Node};
use crate::consensus::Role;
use crate::entry::{Entry, EntryId, EntryKind};
use crate::members::Step;
use crate::message::{Body, Campaign, RaftMessage, WireEntry};
use crate::{ALL_ROWS, Edit, Edits, EntryHeader, Members, Message, Replica};

pub fn replica(id: ReplicaId) -> String {
    let name = Name::of(id.node());
    format!("{name}{}", "'".repeat((id.0 - name.first_replica().0) as usize))
}

/// Each part is shown whenever it changes.
pub fn state(it: &Replica) -> [String; 3] {
    [role(it), format!("has applied {}", it.applied_index()), format!("has {}", members(it.members()))]
}

pub fn status(node: &mut Node) -> Vec<String> {
    let it = node.replica();
    let (consensus, applied) = (it.consensus(), it.applied_index());
    let (last, synced, commit) = (id(consensus.last()), consensus.synced_index(), it.committed_index());
    let mut lines =
        vec![format!("{}: last={last} synced={synced} commit={commit} applied={applied}", role(it))];
    for follower in it.members().all().filter(|&id| consensus.is_leader() && id != it.id()) {
        let progress = consensus.progress(follower).unwrap();
        let (state, matched, next) = (progress.state, progress.matched, progress.next);
        lines.push(format!("  sees {}: {state:?} matched={matched} next={next}", replica(follower)));
    }
    lines.extend(node.unanswered().map(|(text, term)| format!("  has not answered {text} of term {term}")));
    lines
}

pub fn log(node: &mut Node) -> Vec<String> {
    vec![format!("log {}", list(logged(node).map(|it| entry(&it))))]
}

pub fn headers(node: &mut Node) -> Vec<String> {
    let show = |it: Entry| {
        let (EntryHeader { time_us, origins }, _) = EntryHeader::decode(&it.data).unwrap();
        let origins = list(origins.into_iter().map(|node| Name::of(node).to_string()));
        format!("{}: time_us={time_us} origins={origins}", entry(&it))
    };
    logged(node).filter(|it| it.kind == EntryKind::Effects).map(show).collect()
}

/// Without the replica's own rows.
pub fn rows(node: &mut Node) -> Vec<String> {
    let mut rows = Vec::new();
    let mut visit = |key: &[u8], value: &[u8]| {
        rows.push(effect(Effect::Put { key, value }));
        true
    };
    let range = b"\x01".as_slice()..ALL_ROWS.end;
    node.replica_mut().0.applied_rows().scan(range, Direction::Forward, &mut visit).unwrap();
    vec![format!("rows {}", list(rows))]
}

pub fn message(Message { from, to, body, .. }: &Message) -> String {
    let text = match body {
        Body::Raft(term, message) => format!("t{term} {}", raft(message)),
        Body::ReadIndex { term, round } => format!("t{term} ReadIndex round={round}"),
        Body::ReadIndexAck { term, round } => format!("t{term} ReadIndexAck round={round}"),
        Body::Commit(entry) => format!("Commit {}", id(*entry)),
        Body::Follow { after } => format!("Follow after={after}"),
        Body::Feed { after, entries } => format!("Feed after={after} {}", wire_entries(*after, entries)),
        Body::Fed { index } => format!("Fed {index}"),
        Body::Chunk(chunk) => {
            let (number, last) = (chunk.number, if chunk.last { " last" } else { "" });
            format!("Chunk {number}{last} at={} {}", id(chunk.at), list(edits(Edits(&chunk.rows))))
        }
        Body::ChunkStored { .. } => "ChunkStored".into(),
        Body::TransferEnded { complete, .. } => format!("TransferEnded complete={complete}"),
        other => format!("{other:?}"),
    };
    format!("  {}→{} {text}", replica(*from), replica(*to))
}

fn raft(message: &RaftMessage) -> String {
    match message {
        RaftMessage::Append { after, commit, entries } => {
            format!("Append after={} commit={commit} {}", id(*after), wire_entries(after.index, entries))
        }
        RaftMessage::AppendAccepted { index, .. } => format!("AppendAccepted {index}"),
        RaftMessage::AppendRejected { after, hint, .. } => {
            format!("AppendRejected after={after} hint={}", id(*hint))
        }
        RaftMessage::Heartbeat { commit } => format!("Heartbeat commit={commit}"),
        RaftMessage::HeartbeatAck { .. } => "HeartbeatAck".into(),
        RaftMessage::RequestVote { campaign, last, .. } => match campaign {
            Campaign::PreVote => format!("RequestPreVote last={}", id(*last)),
            Campaign::Election => format!("RequestVote last={}", id(*last)),
            Campaign::Transfer => format!("RequestVote last={} transfer", id(*last)),
        },
        RaftMessage::Vote { is_pre_vote, is_granted, .. } => {
            let kind = if *is_pre_vote { "PreVote" } else { "Vote" };
            format!("{kind} {}", if *is_granted { "yes" } else { "no" })
        }
        RaftMessage::TimeoutNow => "TimeoutNow".into(),
    }
}

fn role(it: &Replica) -> String {
    let role = match (it.consensus().role(), it.consensus().leader()) {
        (Role::Follower, Some(leader)) => format!("follows {}", replica(leader)),
        (Role::Follower, None) => "follows nobody".into(),
        (Role::PreCandidate, _) => "is pre-candidate".into(),
        (Role::Candidate, _) => "is candidate".into(),
        (Role::Leader, _) => "leads".into(),
    };
    format!("{role} in term {}", it.term())
}

fn members(it: &Members) -> String {
    let sets = [("voters", &it.voters), ("outgoing", &it.outgoing), ("learners", &it.learners)];
    let filled = sets.into_iter().filter(|(_, ids)| !ids.is_empty());
    filled.map(|(name, ids)| format!("{name}={}", replicas(ids))).collect::<Vec<_>>().join(" ")
}

fn logged(node: &Node) -> impl Iterator<Item = Entry> {
    let log = node.replica().consensus().log();
    log.base_index().next().through(log.last_index()).map(|index| log.entry(index).unwrap())
}

fn wire_entries(after: LogIndex, entries: &[WireEntry]) -> String {
    list(entries.iter().zip(1..).map(|(it, place)| entry(&it.clone().at(after + place))))
}

fn entry(it: &Entry) -> String {
    let contents = match it.kind {
        EntryKind::Members => vec![match postcard::from_bytes::<(u64, Step)>(&it.data).unwrap().1 {
            Step::AddLearner(id) => format!("AddLearner {}", replica(id)),
            Step::RemoveLearner(id) => format!("RemoveLearner {}", replica(id)),
            Step::EnterJoint(voters) => format!("EnterJoint {}", replicas(&voters)),
            other => format!("{other:?}"),
        }],
        _ => edits(it.edits().unwrap()),
    };
    [vec![id(it.id)], contents].concat().join(" ")
}

fn edits(edits: Edits) -> Vec<String> {
    let show = |edit| match edit {
        Edit::Effect(it) => effect(it),
        Edit::Patch(patch) => format!("{patch:?}"),
    };
    edits.map(Result::unwrap).map(show).collect()
}

fn effect(effect: Effect) -> String {
    match effect {
        Effect::Put { key: [0, name @ ..], .. } => format!("<{}>", name.escape_ascii()),
        Effect::Put { key, value } => format!("{}={}", key.escape_ascii(), value.escape_ascii()),
        other => format!("{other:?}"),
    }
}

fn id(EntryId { index, term }: EntryId) -> String {
    format!("{index}@{term}")
}

fn replicas(ids: &[ReplicaId]) -> String {
    list(ids.iter().copied().map(replica))
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    format!("[{}]", items.into_iter().collect::<Vec<_>>().join(", "))
}
