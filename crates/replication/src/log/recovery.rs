//! Rebuilding every replica's log from the batches on disk.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use ids::{LogIndex, ReplicaId};
use storage::record_bytes;
use wal::Position;

use super::record::{Location, Record};
use super::replica_log::{Replayed, Slot};
use crate::fault::{Fault, Inconsistency};

/// No log gets this far, and counting on from below it cannot overflow.
const MAX_INDEX: u64 = 1 << 62;

impl Replayed {
    /// Makes `index` the next one to be pushed.
    fn rewind_to(&mut self, index: LogIndex) {
        let kept =
            index.checked_since(self.base_index.next()).filter(|&kept| kept <= self.slots.len() as u64);
        self.slots.truncate(kept.unwrap_or(0) as usize);
        if kept.is_none() {
            self.base_index = index.previous();
        }
    }
}

/// Feed it every batch of the log in order, then give it to [`crate::Replicas::new`].
#[derive(Default)]
pub struct Recovery {
    pub(crate) positions: VecDeque<Position>,
    pub(crate) replicas: BTreeMap<ReplicaId, Arc<Replayed>>,
    pub(crate) node_state: Option<Bytes>,
    pub(crate) fault: Option<Fault>,
}

impl Recovery {
    pub fn replay(&mut self, position: Position, batch: &[u8]) {
        if self.replay_records(batch).is_none() {
            self.fault.get_or_insert(Inconsistency::LogRecord { segment: position.segment }.into());
        }
        self.positions.push_back(position);
    }

    /// Why the log can't be used, if a batch was unreadable.
    pub fn fault(&self) -> Option<&Fault> {
        self.fault.as_ref()
    }

    /// What the node last asked to have remembered.
    pub fn node_state(&self) -> Option<&Bytes> {
        self.node_state.as_ref()
    }

    /// A batch that replaces the state of a node that is not running.
    pub fn node_state_batch(node_state: Bytes) -> Vec<Bytes> {
        vec![record_bytes(&Record::NodeState { length: node_state.len() as u32 }), node_state]
    }

    /// For a further worker of the node. The node's own state stays with the first.
    pub fn share(&self) -> Self {
        Self {
            positions: self.positions.clone(),
            replicas: self.replicas.clone(),
            node_state: None,
            fault: None,
        }
    }

    fn log_of(&mut self, replica: ReplicaId) -> &mut Replayed {
        Arc::make_mut(self.replicas.entry(replica).or_default())
    }

    fn replay_records(&mut self, batch: &[u8]) -> Option<()> {
        let mut rest = batch;
        while !rest.is_empty() {
            let record;
            (record, rest) = postcard::take_from_bytes(rest).ok()?;
            match record {
                Record::Entry { index: LogIndex(0 | MAX_INDEX..), .. }
                | Record::Restart { index: LogIndex(MAX_INDEX..), .. }
                | Record::End { index: LogIndex(MAX_INDEX..), .. } => {
                    return None;
                }
                Record::Entry { replica, index, term, kind, length } => {
                    let offset = (batch.len() - rest.len()) as u32;
                    let location = Location { batch: self.positions.len() as u64, offset, length };
                    rest = rest.get(length as usize..)?;
                    let log = self.log_of(replica);
                    log.rewind_to(index);
                    let slot = Slot::after(log.slots.back(), term, kind, location);
                    log.slots.push_back(slot);
                }
                Record::State { replica, vote, commit } => {
                    let log = self.log_of(replica);
                    (log.vote, log.commit) = (vote, commit);
                }
                Record::Restart { replica, index } => {
                    let log = self.log_of(replica);
                    log.slots.clear();
                    (log.base_index, log.end_index) = (index, index);
                }
                Record::End { replica, index } => self.log_of(replica).end_index = index,
                Record::NodeState { length } => {
                    let node_state;
                    (node_state, rest) = rest.split_at_checked(length as usize)?;
                    self.node_state = Some(Bytes::copy_from_slice(node_state));
                }
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use ids::Term;

    use super::*;
    use crate::entry::EntryKind;

    #[test]
    fn an_index_that_no_entry_can_have_is_a_fault() {
        let replica = ReplicaId(1);
        let entry = |index| Record::Entry {
            replica,
            index: LogIndex(index),
            term: Term(1),
            kind: EntryKind::Effects,
            length: 0,
        };
        let is_fault = |record: Record| {
            let mut recovery = Recovery::default();
            recovery.replay(Position::default(), &[record_bytes(&record), record_bytes(&entry(2))].concat());
            recovery.fault().is_some()
        };
        assert!(!is_fault(entry(1)));
        assert!(
            [entry(0), entry(u64::MAX), Record::Restart { replica, index: LogIndex::MAX }]
                .into_iter()
                .all(is_fault)
        );
    }
}
