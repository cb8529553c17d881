//! One replica's entries, as `raft` reads them: recent ones from memory, the rest from the shared log.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use ids::ReplicaId;
use raft::eraftpb::{Entry, Snapshot};
use raft::{GetEntriesContext, RaftState, StorageError};

use super::record::{Location, Record, Vote};
use super::shared::{SharedLog, Synced};
use crate::message::EntryKind;

/// Reading for one peer pauses after this much of the log, in which the group's own entries may be few.
pub(crate) const READ_BYTES_AT_ONCE: u64 = 2 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Slot {
    term: u64,
    kind: EntryKind,
    location: Location,
    /// A running total of data bytes, this entry's included.
    end_bytes: u64,
}

impl Slot {
    pub(super) fn after(previous: Option<&Slot>, term: u64, kind: EntryKind, location: Location) -> Self {
        let end_bytes = previous.map_or(0, |slot| slot.end_bytes) + u64::from(location.length);
        Self { term, kind, location, end_bytes }
    }

    pub fn batch(&self) -> u64 {
        self.location.batch
    }

    fn start_bytes(&self) -> u64 {
        self.end_bytes - u64::from(self.location.length)
    }
}

pub(crate) struct ReplicaLog {
    replica: ReplicaId,
    synced: Rc<RefCell<Synced>>,
    /// The index and term before the first slot.
    base: (u64, u64),
    slots: VecDeque<Slot>,
    /// The data of the last slots.
    cache: VecDeque<Bytes>,
    /// What `raft` starts from.
    pub initial: RaftState,
    /// The size of the append that is being made. Without one `raft` gets no entries, so it sends none unasked.
    pub append_bytes: Option<u64>,
    /// Followers that need entries which are gone.
    pub wanting_snapshot: RefCell<BTreeSet<ReplicaId>>,
}

impl ReplicaLog {
    /// A log that continues rows applied through `applied`, an index and a term.
    ///
    /// `slots` follow `base_index`. If they don't hold that entry, a snapshot has replaced them.
    pub fn new(
        replica: ReplicaId,
        shared: &SharedLog,
        base_index: u64,
        mut slots: VecDeque<Slot>,
        applied: (u64, u64),
    ) -> Self {
        let mut base = applied;
        if let Some(before_applied) = applied.0.checked_sub(base_index + 1) {
            if slots.get(before_applied as usize).is_some_and(|slot| slot.term == applied.1) {
                base = (base_index + 1, slots[0].term);
                slots.pop_front();
            } else {
                slots.clear();
            }
        }
        Self {
            replica,
            synced: shared.synced.clone(),
            base,
            slots,
            cache: VecDeque::new(),
            initial: RaftState::default(),
            append_bytes: None,
            wanting_snapshot: RefCell::default(),
        }
    }

    /// What recovery would find, provided that all is synced.
    pub fn replayed(&self, vote: Vote, commit: u64) -> super::Replayed {
        super::Replayed {
            vote,
            commit,
            base_index: self.base.0,
            slots: self.slots.clone(),
            end_index: self.last(),
        }
    }

    pub fn base_index(&self) -> u64 {
        self.base.0
    }

    pub fn last(&self) -> u64 {
        self.base.0 + self.slots.len() as u64
    }

    /// Entries from this index on are in memory.
    pub fn first_cached(&self) -> u64 {
        self.last() + 1 - self.cache.len() as u64
    }

    /// Writes an entry in place of any at or after its index.
    pub fn append(&mut self, shared: &mut SharedLog, entry: &Entry) {
        while self.last() >= entry.index {
            self.slots.pop_back().expect("committed entries are never replaced");
            self.synced.borrow_mut().cached_bytes -= self.cache.pop_back().map_or(0, |data| data.len());
        }
        assert_eq!(entry.index, self.last() + 1, "a gap in the log");
        let (replica, kind, length) = (self.replica, EntryKind::of(entry), entry.data.len() as u32);
        let record = Record::Entry { replica, index: entry.index, term: entry.term, kind, length };
        let location = shared.write(&record, entry.data.clone());
        self.slots.push_back(Slot::after(self.slots.back(), entry.term, kind, location));
        self.cache.push_back(entry.data.clone());
        self.synced.borrow_mut().cached_bytes += entry.data.len();
    }

    /// Returns the batch that holds the record.
    pub fn write_state(&self, shared: &mut SharedLog, vote: Vote, commit: u64) -> u64 {
        shared.write(&Record::State { replica: self.replica, vote, commit }, Bytes::new()).batch
    }

    pub fn write_restart(&self, shared: &mut SharedLog) {
        shared.write(&Record::Restart { replica: self.replica, index: self.base.0 }, Bytes::new());
    }

    pub fn entry(&self, index: u64) -> storage::Result<Entry> {
        let slot = self.slot(index).expect("an index within the log");
        let data = match index.checked_sub(self.first_cached()) {
            Some(at) => self.cache[at as usize].clone(),
            None => self.synced.borrow_mut().read(slot.location)?,
        };
        Ok(slot.kind.entry(index, slot.term, data))
    }

    /// The entries at the start of `indexes` that make one message of about `limit_bytes`. There is at least one.
    pub fn entries_to_send(&self, indexes: Range<u64>, limit_bytes: u64) -> storage::Result<Vec<Entry>> {
        let (mut entries, mut bytes, read_before) = (Vec::new(), 0, self.read_bytes());
        for index in indexes {
            let location = self.slot(index).expect("an index within the log").location;
            bytes += u64::from(location.length);
            let has_read_enough = self.read_bytes() - read_before >= READ_BYTES_AT_ONCE
                && self.synced.borrow().last_read != Some(location.batch);
            if !entries.is_empty() && (bytes > limit_bytes || has_read_enough) {
                break;
            }
            entries.push(self.entry(index)?);
        }
        Ok(entries)
    }

    /// A running total of what all replicas have read back from the log.
    pub fn read_bytes(&self) -> u64 {
        self.synced.borrow().read_bytes
    }

    /// The size of the entries after `first`, through `last`.
    pub fn bytes_between(&self, first: u64, last: u64) -> u64 {
        self.bytes_after(first).saturating_sub(self.bytes_after(last))
    }

    /// The memory that it takes to know where the entries are.
    pub fn index_bytes(&self) -> usize {
        self.slots.len() * size_of::<Slot>()
    }

    /// The size of the entries after `index`.
    pub fn bytes_after(&self, index: u64) -> u64 {
        let first = self.slot(index.max(self.base.0) + 1);
        first.zip(self.slots.back()).map_or(0, |(first, last)| last.end_bytes - first.start_bytes())
    }

    /// The last index that starts within `bytes` of the entry after `index`.
    pub fn index_within(&self, index: u64, bytes: u64) -> u64 {
        match self.slot(index + 1) {
            Some(first) if self.bytes_after(index) > bytes => {
                let end = first.start_bytes() + bytes;
                self.base.0 + self.slots.partition_point(|slot| slot.start_bytes() <= end) as u64
            }
            _ => u64::MAX,
        }
    }

    /// Drops from memory the entries through `unneeded`, and any synced ones while over `limit_bytes`.
    pub fn evict(&mut self, unneeded: u64, limit_bytes: usize) {
        let mut synced = self.synced.borrow_mut();
        while let Some(data) = self.cache.front() {
            let index = self.base.0 + 1 + (self.slots.len() - self.cache.len()) as u64;
            let on_disk = self.slots[(index - self.base.0 - 1) as usize].location.batch < synced.end();
            if !on_disk || (index > unneeded && synced.cached_bytes <= limit_bytes) {
                break;
            }
            synced.cached_bytes -= data.len();
            self.cache.pop_front();
        }
    }

    /// The segment that holds the first entry after `index`, if that is on disk.
    pub fn segment_after(&self, index: u64) -> Option<u32> {
        let slot = self.slot(index + 1)?;
        Some(self.synced.borrow().position(slot.location.batch)?.segment)
    }

    /// Forgets the entries that lie in segments before `segment`.
    pub fn cut_before(&mut self, segment: u32) {
        while self.segment_after(self.base.0).is_some_and(|held_in| held_in < segment) {
            self.evict(self.base.0 + 1, usize::MAX);
            let slot = self.slots.pop_front().expect("the slot was just seen");
            self.base = (self.base.0 + 1, slot.term);
        }
        if self.slots.capacity() > 4 * self.slots.len() {
            self.slots.shrink_to(2 * self.slots.len());
        }
    }

    fn slot(&self, index: u64) -> Option<&Slot> {
        self.slots.get(index.checked_sub(self.base.0 + 1)? as usize)
    }
}

impl Drop for ReplicaLog {
    fn drop(&mut self) {
        self.synced.borrow_mut().cached_bytes -= self.cache.iter().map(Bytes::len).sum::<usize>();
    }
}

impl raft::Storage for ReplicaLog {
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
        if low <= self.base.0 {
            return Err(StorageError::Compacted.into());
        }
        if high > self.last() + 1 {
            return Err(StorageError::Unavailable.into());
        }
        let entries = match (context.can_async(), self.append_bytes) {
            (true, None) => return Err(StorageError::LogTemporarilyUnavailable.into()),
            (true, Some(bytes)) => {
                self.entries_to_send(low..high, bytes.min(max_size.into().unwrap_or(bytes)))
            }
            (false, _) => (low..high).map(|index| self.entry(index)).collect(),
        };
        entries.map_err(|failure| {
            self.synced.borrow_mut().failure = Some(failure);
            StorageError::LogTemporarilyUnavailable.into()
        })
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.slot(index) {
            Some(slot) => Ok(slot.term),
            None if index == self.base.0 => Ok(self.base.1),
            None if index < self.base.0 => Err(StorageError::Compacted.into()),
            None => Err(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.base.0 + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    /// Snapshots are streamed beside `raft`, which only learns where the follower resumes.
    fn snapshot(&self, _request_index: u64, to: u64) -> raft::Result<Snapshot> {
        self.wanting_snapshot.borrow_mut().insert(ReplicaId(to));
        Err(StorageError::SnapshotTemporarilyUnavailable.into())
    }
}
