//! One node's copy of one group.
//!
//! `raft` decides; this module keeps its timers, persists what it appends, and applies what it commits.

mod apply;
mod election;
mod feed;
mod leader;
mod pacing;
mod persist;
mod receive_snapshot;
mod reconfigure;
mod send_snapshot;
mod survey;

use std::collections::BTreeMap;

use bytes::Bytes;
use ids::{Forced, Goal, NodeId, ReplicaId};
use raft::eraftpb::{self, HardState, MessageType};
use raft::{Raft, RaftState, StateRole};
use ring::GroupId;
use storage::{Effect, Inspection, Snapshot, Store, record_bytes};

use self::election::Election;
use self::feed::Feed;
pub use self::leader::Barrier;
use self::leader::Leadership;
use self::persist::Persistence;
use self::send_snapshot::Outgoing;
pub use self::survey::{LogEnd, Survey};
use crate::flow::Route;
use crate::host::Outcome;
use crate::intake::{Built, Intake};
use crate::log::{Replayed, ReplicaLog, Vote};
use crate::message::{Body, Message};
use crate::pool::Share;
use crate::rows::{APPLIED_ROW, MEMBERS_ROW};
use crate::{Fault, Host, Members, read_record};

const APPEND_BYTES: u64 = 1 << 20;
const APPENDS_IN_FLIGHT: usize = 1024;

/// A follower with this much unapplied stops taking entries, which holds its leader back.
const UNAPPLIED_LIMIT_BYTES: u64 = 64 << 20;

/// The state at index 1, which every founder of a group builds alike.
pub struct Founding {
    pub goal_version: u64,
    pub voters: Vec<ReplicaId>,
    pub rows: Vec<(Bytes, Bytes)>,
}

pub struct Replica {
    id: ReplicaId,
    group: GroupId,
    raft: Raft<ReplicaLog>,
    store: Box<dyn Store>,
    members: Members,
    goal: Goal,
    /// Entries through this index were committed before this process started.
    recovered_commit: u64,
    persistence: Persistence,
    election: Election,
    leadership: Option<Leadership>,
    feed: Feed,
    /// Snapshots on their way to followers or observers, and from a leader or a source.
    transfers: BTreeMap<ReplicaId, Outgoing>,
    /// No snapshot starts before this, because one has just failed.
    next_transfer_ms: u64,
    intake: Intake,
    /// What its drafts hold of the node's memory.
    unapplied: Share,
}

impl Replica {
    pub(crate) fn open(
        host: &mut Host,
        group: GroupId,
        id: ReplicaId,
        mut store: Box<dyn Store>,
        replayed: Replayed,
        founding: Option<Founding>,
        forced: Option<&Forced>,
    ) -> Result<Self, Fault> {
        if let Some(founding) = founding.filter(|_| store.flushed_index() == 0) {
            found(store.as_mut(), founding);
        }
        let applied: (u64, u64) = read_record(store.as_mut(), APPLIED_ROW)?.unwrap_or_default();
        let mut members: Members = read_record(store.as_mut(), MEMBERS_ROW)?.unwrap_or_default();
        if let Some(forced) = forced.filter(|forced| applied.0 > 0 && members.forced_term < forced.term()) {
            members =
                Members { voters: forced.voters.clone(), forced_term: forced.term(), ..Members::default() };
            store.apply(Effect::Put { key: MEMBERS_ROW, value: &record_bytes(&members) });
            // A follower may need a snapshot before any further entry can commit.
            store.end_entry(applied.0);
        }
        let Replayed { mut vote, commit, base_index, slots, .. } = replayed;
        let logged_last = base_index + slots.len() as u64;
        let mut log = ReplicaLog::new(id, &host.log, base_index, slots, applied);
        if base_index > applied.0 || commit > log.last() {
            return Err(Fault::LostRows { group, held: applied.0 });
        }
        let least_term = applied.1.max(members.forced_term);
        if vote.term < least_term {
            vote = Vote { term: least_term, candidate: 0 };
        }
        let commit = commit.max(applied.0);
        let hard_state = HardState { term: vote.term, vote: vote.candidate, commit, ..HardState::default() };
        log.initial = RaftState::new(hard_state, members.conf_state());
        let restarted = log.last() != logged_last || log.base_index() == log.last();
        let mut replica = Self {
            id,
            group,
            raft: start_raft(id, log, applied.0)?,
            store,
            members,
            goal: Goal::default(),
            recovered_commit: commit,
            persistence: Persistence::default(),
            election: Election::new(host.now_ms),
            leadership: None,
            feed: Feed::default(),
            transfers: BTreeMap::new(),
            next_transfer_ms: 0,
            intake: Intake::new(group, id),
            unapplied: host.unapplied.share(),
        };
        host.log.begin_group();
        // A founder's first state is rebuilt, not flushed, so the log must not claim that it is on disk.
        if restarted && applied.0 > 1 {
            replica.log().write_restart(&mut host.log);
        }
        replica.write_state(host);
        Ok(replica)
    }

    pub fn id(&self) -> ReplicaId {
        self.id
    }

    pub fn term(&self) -> u64 {
        self.raft.term
    }

    pub fn applied_index(&self) -> u64 {
        self.raft.raft_log.applied
    }

    pub fn committed_index(&self) -> u64 {
        self.raft.raft_log.committed
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    pub(crate) fn applied_rows(&mut self) -> &mut dyn storage::ReadRows {
        self.store.as_mut()
    }

    pub fn snapshot(&mut self) -> Snapshot {
        self.store.snapshot()
    }

    pub(crate) fn inspections(&self) -> Vec<Inspection> {
        self.store.inspections()
    }

    pub fn set_goal(&mut self, goal: &Goal) {
        if goal.version > self.goal.version {
            self.goal = goal.clone();
        }
    }

    pub(crate) fn receive(&mut self, host: &mut Host, message: Message) -> Result<(), Fault> {
        let Message { from, to, body, .. } = message;
        if to != self.id {
            return Ok(());
        }
        match body {
            Body::Raft(message) => {
                if let Some(message) = message.into_raft(from, to) {
                    self.check_memory(&message)?;
                    self.step(host, message);
                }
            }
            Body::Confirm { term, round } if term >= self.term() => {
                self.send(host, from, Body::Confirmed { term, round }, true);
            }
            Body::Confirm { .. } => {}
            Body::Confirmed { term, round } => self.note_confirmation(from, term, round),
            Body::Commit { index, term } => self.learn_commit(index, term),
            Body::Applying { index } => self.note_applying(from, index, host.now_ms),
            Body::Follow { after } => self.subscribe(host, from, after),
            Body::Unfollow => self.unsubscribe(from),
            Body::Feed { after, entries } => self.receive_feed(host, from, after, entries),
            Body::Fed { index } => self.note_fed(from, index),
            Body::Chunk(chunk) => self.receive_chunk(host, from, chunk),
            Body::ChunkStored { transfer } => self.chunk_stored(host, transfer),
            Body::TransferEnded { transfer, complete } => self.end_transfer(host, transfer, complete),
            Body::Rebuild { least_index } if least_index <= self.applied_index() => {
                self.start_transfer(host, from)
            }
            Body::Rebuild { .. } | Body::Mark { .. } | Body::MarkReturned { .. } => {}
            Body::Damaged => {
                self.intake.forget_if(|sender| sender == from);
                if self.source() == Some(from) {
                    self.ask_source_again();
                }
            }
        }
        Ok(())
    }

    /// A heartbeat names only entries that this replica has acknowledged.
    fn check_memory(&self, message: &eraftpb::Message) -> Result<(), Fault> {
        if message.msg_type == MessageType::MsgHeartbeat && message.commit > self.raft.raft_log.last_index() {
            return Err(Fault::LostEntries { group: self.group });
        }
        Ok(())
    }

    fn step(&mut self, host: &mut Host, message: eraftpb::Message) {
        let from = ReplicaId(message.from);
        let admitted = match message.msg_type {
            MessageType::MsgAppend => message.entries.is_empty() || self.takes_entries(),
            MessageType::MsgRequestPreVote => self.admit_pre_vote(host, &message),
            MessageType::MsgTimeoutNow => self.can_campaign(host),
            _ => true,
        };
        if admitted {
            let (leader_before, vote_before) = (self.raft.leader_id, self.vote());
            // Each answer would have the leader send again what is only dropped again.
            let goes_unanswered = message.msg_type == MessageType::MsgHeartbeat && !self.takes_entries();
            drop(self.raft.step(message));
            if let Some(progress) = self.raft.mut_prs().get_mut(from.0) {
                // A late rejection can make `raft` probe below what the follower is known to have.
                progress.next_idx = progress.next_idx.max(progress.matched + 1);
            }
            self.raft
                .msgs
                .pop_if(|answer| goes_unanswered && answer.msg_type == MessageType::MsgHeartbeatResponse);
            self.note_election_progress(host, leader_before, vote_before);
            self.follow_role(host);
        }
    }

    fn takes_entries(&self) -> bool {
        self.committed_unapplied_bytes() < UNAPPLIED_LIMIT_BYTES
    }

    /// Does all that can be done without waiting. Returns whether there is more to come without input.
    pub(crate) fn advance(&mut self, host: &mut Host) -> Result<bool, Fault> {
        self.take_in_sync(host);
        self.apply_committed(host)?;
        self.follow_role(host);
        self.propose_draft(false);
        self.review_room(host);
        self.persist(host);
        self.replicate(host);
        self.dispatch(host);
        self.announce_commit(host);
        self.feed_subscribers(host, None)?;
        self.open_source_window(host);
        let unneeded =
            self.applied_index().min(self.slowest_live_follower(host)).min(self.slowest_subscriber());
        self.raft.mut_store().evict(unneeded, host.settings.entry_cache_bytes);
        Ok(self.persistence.is_waiting() || self.has_unapplied() || self.pacing_due_ms().is_some())
    }

    /// Sends the entries that have waited for room on the link to `node`. An [`Self::advance`] must follow.
    pub(crate) fn resume_sending(&mut self, host: &mut Host, node: NodeId) -> Result<(), Fault> {
        if let Some(follower) = self.follower_on(node) {
            self.send_appends(host, follower);
        }
        self.feed_subscribers(host, Some(node))
    }

    /// The periodic chores, several times per election timeout.
    pub(crate) fn tick(&mut self, host: &mut Host) {
        self.watch_leader(host);
        self.tick_leadership(host);
        self.tend_pacing(host);
        self.report_backlog(host);
        self.reconfigure(host);
        self.tend_transfers(host);
        self.tend_source(host);
    }

    pub(crate) fn link_changed(&mut self, host: &mut Host, node: NodeId, up: bool) {
        if !up && self.leader_node() == Some(node) && self.leadership.is_none() {
            self.forget_leader(host);
        }
        self.intake.forget_if(|sender| sender.node() == node);
        self.transfers.retain(|to, _| to.node() != node);
        self.feed_link_changed(node);
        self.reset_follower_on(node, up);
    }

    /// A builder that is finished comes back, for the caller to install in place of this replica.
    pub(crate) fn job_done(&mut self, host: &mut Host, outcome: Outcome) -> Option<Built> {
        match outcome {
            Outcome::ChunkRead { transfer, rows, rest } => self.chunk_read(host, transfer, rows, rest),
            Outcome::ChunkWritten { .. } => return self.chunk_written(host, outcome),
            Outcome::Summed(checksum) => host.checksums.push(checksum),
            Outcome::Inspected(_) => {}
        }
        None
    }

    /// A candidate must not learn of a commit this way: it could be one that changes the voters.
    fn learn_commit(&mut self, index: u64, term: u64) {
        if self.raft.state == StateRole::Follower && term > 0 {
            self.raft.raft_log.maybe_commit(index, term);
        }
    }

    fn send(&self, host: &mut Host, to: ReplicaId, body: Body, urgent: bool) {
        host.send(Message { group: self.group, from: self.id, to, body }, urgent);
    }

    fn route_to(&self, to: ReplicaId) -> Route {
        Route { group: self.group, from: self.id, to }
    }

    fn log(&self) -> &ReplicaLog {
        self.raft.store()
    }

    fn vote(&self) -> Vote {
        Vote { term: self.raft.term, candidate: self.raft.vote }
    }

    fn is_raft_leader(&self) -> bool {
        self.raft.state == StateRole::Leader
    }
}

fn found(store: &mut dyn Store, founding: Founding) {
    let members = Members {
        voters: founding.voters,
        goal_version: founding.goal_version,
        settled: true,
        ..Members::default()
    };
    store.apply(Effect::Put { key: MEMBERS_ROW, value: &record_bytes(&members) });
    for (key, value) in &founding.rows {
        store.apply(Effect::Put { key, value });
    }
    apply::end_entry(store, 1, 1);
}

fn start_raft(id: ReplicaId, log: ReplicaLog, applied: u64) -> Result<Raft<ReplicaLog>, Fault> {
    // `raft` is never ticked, so a follower ignores candidates for as long as it knows a leader.
    let config = raft::Config {
        id: id.0,
        applied,
        check_quorum: true,
        pre_vote: true,
        skip_bcast_commit: true,
        max_size_per_msg: APPEND_BYTES,
        max_inflight_msgs: APPENDS_IN_FLIGHT,
        ..raft::Config::default()
    };
    Raft::new(&config, log, &slog::Logger::root(slog::Discard, slog::o!()))
        .map_err(|error| Fault::Inconsistent(format!("a group's membership is invalid: {error}")))
}
