//! A replica's log, as `raft` reads it.

use std::cell::RefCell;
use std::collections::BTreeSet;

use ids::{LogIndex, ReplicaId};
use raft::eraftpb::{Entry, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use crate::log::ReplicaLog;

pub(super) struct RaftStorage {
    pub log: ReplicaLog,
    initial: RaftState,
    /// The size of the append that is being made. Without one `raft` gets no entries, so it sends none unasked.
    pub append_bytes: Option<u64>,
    pub snapshot_requests: RefCell<BTreeSet<ReplicaId>>,
}

impl RaftStorage {
    pub fn new(log: ReplicaLog, initial: RaftState) -> Self {
        Self { log, initial, append_bytes: None, snapshot_requests: RefCell::default() }
    }
}

impl raft::Storage for RaftStorage {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        if LogIndex(low) <= self.log.base_index() {
            return Err(StorageError::Compacted.into());
        }
        let (after, last) = (LogIndex(low - 1), LogIndex(high - 1));
        if last > self.log.last_index() {
            return Err(StorageError::Unavailable.into());
        }
        let entries = match (context.can_async(), self.append_bytes) {
            (true, None) => return Err(StorageError::LogTemporarilyUnavailable.into()),
            (true, Some(bytes)) => {
                self.log.entries_to_send(after, last, bytes.min(max_size.into().unwrap_or(bytes)))
            }
            (false, _) => {
                after.next().through(last).map(|index| self.log.entry(index).map(Entry::from)).collect()
            }
        };
        entries.map_err(|failure| {
            self.log.report_failure(failure);
            StorageError::LogTemporarilyUnavailable.into()
        })
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.log.term(LogIndex(index)) {
            Some(term) => Ok(term.0),
            None if LogIndex(index) < self.log.base_index() => Err(StorageError::Compacted.into()),
            None => Err(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.log.base_index().next().0)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.log.last_index().0)
    }

    /// Snapshots are streamed beside `raft`, which only learns where the follower resumes.
    fn snapshot(&self, _request_index: u64, to: u64) -> raft::Result<Snapshot> {
        self.snapshot_requests.borrow_mut().insert(ReplicaId(to));
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
