//! One node's copy of one group.
//!
//! [`Consensus`] decides; this module keeps its timers, persists what it appends, and applies what it commits.
//! A write goes through `propose`, `persist`, `replicate` and `apply`, and its reply waits in `barrier`.

mod apply;
mod barrier;
mod election;
mod feed;
mod leadership;
mod log_end;
mod open;
mod pacing;
mod persist;
mod propose;
mod receive_snapshot;
mod reconfigure;
mod replicate;
mod retention;
mod send_snapshot;

use std::collections::BTreeMap;

use ids::{Goal, LogIndex, NodeId, ReplicaId, Term};
use ring::GroupId;
use storage::{Fetches, Inspection, Retry, Snapshot, Store};

use self::apply::PartlyApplied;
pub use self::barrier::Barrier;
use self::election::Election;
use self::feed::Feed;
use self::leadership::Leadership;
pub use self::log_end::{LogEnd, RowsAtLogEnd};
pub use self::open::Founding;
use self::persist::Persistence;
pub(crate) use self::receive_snapshot::Installed;
use crate::consensus::Consensus;
use crate::fault::Fault;
use crate::flow::Route;
use crate::host::{Host, Outcome};
use crate::log::ReplicaLog;
use crate::members::Members;
use crate::message::{Body, Campaign, Message, RaftMessage};
use crate::pool::Reservation;
use crate::snapshot::{Built, SnapshotReceiver, Transfer};

/// A follower with this much unapplied stops taking entries, which holds its leader back.
const UNAPPLIED_LIMIT_BYTES: u64 = 64 << 20;

pub struct Replica {
    id: ReplicaId,
    group: GroupId,
    consensus: Consensus,
    store: Box<dyn Store>,
    members: Members,
    goal: Goal,
    /// Entries through this index were committed before this process started.
    recovered_commit: LogIndex,
    /// The index through which the store was last asked to flush.
    flush_requested: LogIndex,
    persistence: Persistence,
    election: Election,
    leadership: Option<Leadership>,
    feed: Feed,
    /// Snapshots on their way to other replicas.
    transfers: BTreeMap<ReplicaId, Transfer>,
    /// No snapshot starts before this, because one has just failed.
    next_transfer_ms: u64,
    receiver: SnapshotReceiver,
    /// What its overlay holds of the node's memory.
    unapplied: Reservation,
    /// Whether its last turn left entries unapplied or unsent, because the log is being read back for them.
    awaits_log: AwaitsLog,
    /// For an entry that patches rows which are on disk.
    patch_retry: Retry,
    partly_applied: Option<PartlyApplied>,
}

#[derive(Default)]
struct AwaitsLog {
    to_apply: bool,
    to_send: bool,
}

impl Replica {
    pub fn id(&self) -> ReplicaId {
        self.id
    }

    pub fn term(&self) -> Term {
        self.consensus.term()
    }

    pub fn applied_index(&self) -> LogIndex {
        self.consensus.applied_index()
    }

    pub fn committed_index(&self) -> LogIndex {
        self.consensus.committed_index()
    }

    pub fn members(&self) -> &Members {
        &self.members
    }

    pub(crate) fn applied_rows(&mut self) -> &mut dyn storage::ReadRows {
        self.store.as_mut()
    }

    pub fn fetches(&self) -> Fetches {
        self.store.fetches()
    }

    /// Not while [`Self::is_mid_entry`].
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
        // It is for an earlier replica on this node, whose votes and entries this one does not have.
        if to != self.id {
            return Ok(());
        }
        match body {
            Body::Raft(term, message) => self.step(host, from, term, message)?,
            Body::ReadIndex { term, round } => self.answer_read_index(host, from, term, round),
            Body::ReadIndexAck { term, round } => self.count_read_index_ack(from, term, round),
            Body::Commit(entry) => self.consensus.learn_commit(entry),
            Body::Applying { index } => self.record_applying(from, index, host.now_ms),
            Body::Follow { after } => self.subscribe(host, from, after),
            Body::Unfollow => self.unsubscribe(from),
            Body::Feed { after, entries } => self.receive_feed(host, from, after, entries),
            Body::Fed { index } => self.record_fed(from, index),
            Body::Chunk(chunk) => self.receive_chunk(host, from, chunk),
            Body::ChunkStored { transfer } => self.chunk_stored(host, transfer),
            Body::TransferEnded { transfer, complete } => self.end_transfer(host, transfer, complete),
            Body::Rebuild { least_index } if least_index <= self.applied_index() => {
                self.start_transfer(host, from)
            }
            Body::Rebuild { .. } | Body::Mark { .. } | Body::MarkReturned { .. } => {}
            Body::Damaged => {
                self.receiver.forget_if(|sender| sender == from);
                if self.source() == Some(from) {
                    self.ask_source_again();
                }
            }
        }
        Ok(())
    }

    fn step(
        &mut self,
        host: &mut Host,
        from: ReplicaId,
        term: Term,
        message: RaftMessage,
    ) -> Result<(), Fault> {
        if self.consensus.has_lost_entries(&message) {
            return Err(Fault::LostEntries { group: self.group });
        }
        let is_admitted = match &message {
            RaftMessage::Append { entries, .. } => entries.is_empty() || self.takes_entries(),
            RaftMessage::RequestVote { campaign: Campaign::PreVote, last, .. } => {
                self.admit_pre_vote(host, from, term, *last)
            }
            RaftMessage::TimeoutNow => self.can_campaign(host),
            _ => true,
        };
        if is_admitted {
            let (leader_before, vote_before) = (self.consensus.leader(), self.consensus.vote());
            // Each answer would have the leader send again what is only dropped again.
            let goes_unanswered = matches!(message, RaftMessage::Heartbeat { .. }) && !self.takes_entries();
            self.consensus.step(from, term, message);
            if goes_unanswered {
                self.consensus.withhold_heartbeat_ack();
            }
            self.update_election_timer(host, leader_before, vote_before);
            self.follow_role(host);
        }
        Ok(())
    }

    fn takes_entries(&self) -> bool {
        self.committed_unapplied_bytes() < UNAPPLIED_LIMIT_BYTES
    }

    /// Does all that can be done without waiting. Returns whether there is more to come without input.
    pub(crate) fn advance(&mut self, host: &mut Host) -> Result<bool, Fault> {
        self.awaits_log = AwaitsLog::default();
        self.finish_synced_writes(host);
        self.apply_committed(host)?;
        self.follow_role(host);
        self.propose_effects_if_due();
        self.update_saturation(host);
        self.persist(host);
        self.replicate(host);
        self.dispatch(host);
        self.announce_commit(host);
        self.feed_subscribers(host, None)?;
        self.open_source_window(host);
        let unneeded =
            self.applied_index().min(self.slowest_live_follower(host)).min(self.slowest_subscriber());
        self.consensus.log_mut().evict(unneeded, host.share_of(host.settings.entry_cache_bytes));
        Ok(self.persistence.is_waiting()
            || self.has_unapplied()
            || self.awaits_log.to_send
            || self.pacing_due_ms().is_some())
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
        self.tick_pacing(host);
        self.report_backlog(host);
        self.reconfigure(host);
        self.tick_transfers(host);
        self.report_to_source(host);
    }

    pub(crate) fn link_changed(&mut self, host: &mut Host, node: NodeId, up: bool) {
        if !up && self.leader_node() == Some(node) && self.leadership.is_none() {
            self.forget_leader(host);
        }
        self.receiver.forget_if(|sender| sender.node() == node);
        self.transfers.retain(|to, _| to.node() != node);
        self.feed_link_changed(node);
        self.reset_follower_on(node, up);
    }

    /// A builder that is finished comes back, for the caller to install in place of this replica.
    pub(crate) fn job_done(&mut self, host: &mut Host, outcome: Outcome) -> Option<Built> {
        match outcome {
            Outcome::ChunkRead { transfer, rows, unread } => self.chunk_read(host, transfer, rows, unread),
            Outcome::ChunkWritten { transfer, written } => {
                return self.chunk_written(host, transfer, written);
            }
            Outcome::Summed(checksum) => host.checksums.push(checksum),
            Outcome::Inspected(_) | Outcome::Freed => {}
        }
        None
    }

    fn send(&self, host: &mut Host, to: ReplicaId, body: Body, urgent: bool) {
        host.outbox.push(self.route_to(to).envelope(body, urgent));
    }

    fn route_to(&self, to: ReplicaId) -> Route {
        Route { group: self.group, from: self.id, to }
    }

    #[cfg(test)]
    pub(crate) fn consensus(&self) -> &Consensus {
        &self.consensus
    }

    fn log(&self) -> &ReplicaLog {
        self.consensus.log()
    }
}
