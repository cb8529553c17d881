//! Starting a replica from its rows and what the log holds of it.

use std::collections::BTreeMap;

use bytes::Bytes;
use ids::{Forced, Goal, LogIndex, ReplicaId, Term};
use ring::GroupId;
use storage::{Effect, Store};

use super::apply::{end_entry, store_members};
use super::{Election, Feed, Persistence, Replica};
use crate::consensus::Consensus;
use crate::entry::EntryId;
use crate::fault::{Fault, Inconsistency};
use crate::host::Host;
use crate::log::{Replayed, ReplicaLog, Vote};
use crate::members::Members;
use crate::rows::{APPLIED_ROW, MEMBERS_ROW, read_record};
use crate::snapshot::SnapshotReceiver;

/// This entry is in no log. Each of a group's first replicas builds the same rows for it.
const FIRST_ENTRY: EntryId = EntryId { index: LogIndex(1), term: Term(1) };

/// The state at index 1, which every founder of a group builds alike.
pub struct Founding {
    pub goal_version: u64,
    pub voters: Vec<ReplicaId>,
    pub rows: Vec<(Bytes, Bytes)>,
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
        let (index, term) = read_record(store.as_mut(), APPLIED_ROW)?.unwrap_or_default();
        let applied = EntryId { index, term };
        let mut members: Members = read_record(store.as_mut(), MEMBERS_ROW)?.unwrap_or_default();
        let has_rows = applied.index >= FIRST_ENTRY.index;
        if let Some(forced) = forced.filter(|forced| has_rows && members.forced_term < forced.term()) {
            members =
                Members { voters: forced.voters.clone(), forced_term: forced.term(), ..Members::default() };
            store_members(store.as_mut(), &members);
            // A follower may need a snapshot before any further entry can commit.
            store.end_entry(applied.index.0);
        }
        let logged_last = replayed.last_index();
        let Replayed { mut vote, commit, base_index, slots, .. } = replayed;
        let log = ReplicaLog::new(id, &host.log, base_index, slots, applied);
        if base_index > applied.index || commit > log.last_index() {
            return Err(Fault::LostRows { group, held: applied.index });
        }
        let least_term = applied.term.max(members.forced_term);
        if vote.term < least_term {
            vote = Vote { term: least_term, candidate: 0 };
        }
        let commit = commit.max(applied.index);
        let starts_from_snapshot = log.last_index() != logged_last || log.base_index() == log.last_index();
        let consensus = Consensus::start(id, log, vote, commit, applied.index, &members)
            .map_err(|error| Inconsistency::Members { group, index, cause: error.to_string() })?;
        let mut replica = Self {
            id,
            group,
            consensus,
            store,
            members,
            goal: Goal::default(),
            recovered_commit: commit,
            flush_requested: LogIndex::ZERO,
            persistence: Persistence::default(),
            election: Election::new(host.now_ms),
            leadership: None,
            feed: Feed::default(),
            transfers: BTreeMap::new(),
            next_transfer_ms: 0,
            receiver: SnapshotReceiver::new(group, id),
            unapplied: host.unapplied.reserve(),
            awaits_log: Default::default(),
            partly_applied: None,
            patch_retry: Default::default(),
        };
        host.log.begin_group();
        // A founder's first state is rebuilt, not flushed, so the log must not claim that it is on disk.
        if starts_from_snapshot && applied.index > FIRST_ENTRY.index {
            replica.log().write_restart(&mut host.log);
        }
        replica.write_state(host);
        Ok(replica)
    }
}

fn found(store: &mut dyn Store, Founding { goal_version, voters, rows }: Founding) {
    store_members(store, &Members { voters, goal_version, settled: true, ..Members::default() });
    for (key, value) in &rows {
        store.apply(Effect::Put { key, value });
    }
    end_entry(store, FIRST_ENTRY);
}
