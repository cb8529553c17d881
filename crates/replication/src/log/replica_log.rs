//! One replica's entries: recent ones from memory, the rest from the shared log.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use ids::{LogIndex, ReplicaId, Term};
use storage::StorageError;

use super::record::{Location, Record, Vote};
use super::shared::{SharedLog, Synced};
use crate::entry::{Entry, EntryId, EntryKind};

/// Reading for one peer pauses after this much of the log, in which the group's own entries may be few.
pub(crate) const READ_BYTES_AT_ONCE: u64 = 2 << 20;

/// What stays in memory of every entry.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    term: Term,
    kind: EntryKind,
    location: Location,
    /// A running total of data bytes, this entry's included.
    end_bytes: u64,
}

impl Slot {
    pub(super) fn after(previous: Option<&Slot>, term: Term, kind: EntryKind, location: Location) -> Self {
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

/// What the write-ahead log holds of one replica.
#[derive(Clone, Default)]
pub(crate) struct Replayed {
    pub vote: Vote,
    pub commit: LogIndex,
    /// The index before the first slot.
    pub base_index: LogIndex,
    pub slots: VecDeque<Slot>,
    /// The last index as of the latest checkpoint.
    pub end_index: LogIndex,
}

impl Replayed {
    pub fn last_index(&self) -> LogIndex {
        self.base_index + self.slots.len() as u64
    }
}

pub(crate) struct ReplicaLog {
    replica: ReplicaId,
    synced: Rc<RefCell<Synced>>,
    /// The entry before the first slot.
    base: EntryId,
    slots: VecDeque<Slot>,
    /// The data of the last slots.
    cache: VecDeque<Bytes>,
}

impl ReplicaLog {
    /// A log that continues rows which are applied through `applied`.
    ///
    /// `slots` follow `base_index`. If they don't hold that entry, a snapshot has replaced them.
    pub fn new(
        replica: ReplicaId,
        shared: &SharedLog,
        base_index: LogIndex,
        mut slots: VecDeque<Slot>,
        applied: EntryId,
    ) -> Self {
        let mut base = applied;
        if let Some(before_applied) = applied.index.checked_since(base_index.next()) {
            if slots.get(before_applied as usize).is_some_and(|slot| slot.term == applied.term) {
                base = EntryId { index: base_index.next(), term: slots[0].term };
                slots.pop_front();
            } else {
                slots.clear();
            }
        }
        Self { replica, synced: shared.synced.clone(), base, slots, cache: VecDeque::new() }
    }

    /// What recovery would find, provided that all is synced.
    pub fn replayed(&self, vote: Vote, commit: LogIndex) -> Replayed {
        let (base_index, end_index) = (self.base.index, self.last_index());
        Replayed { vote, commit, base_index, slots: self.slots.clone(), end_index }
    }

    /// The index before the first entry.
    pub fn base_index(&self) -> LogIndex {
        self.base.index
    }

    pub fn last_index(&self) -> LogIndex {
        self.base.index + self.slots.len() as u64
    }

    /// Entries from this index on are in memory.
    pub fn first_cached(&self) -> LogIndex {
        self.base.index.next() + (self.slots.len() - self.cache.len()) as u64
    }

    /// Known from the base index through the last.
    pub fn term(&self, index: LogIndex) -> Option<Term> {
        self.slot(index).map(|slot| slot.term).or((index == self.base.index).then_some(self.base.term))
    }

    /// Writes an entry in place of any at or after its index.
    pub fn append(&mut self, shared: &mut SharedLog, Entry { id, kind, data }: Entry) {
        while self.last_index() >= id.index {
            self.slots.pop_back().expect("committed entries are never replaced");
            self.synced.borrow_mut().cached_bytes -= self.cache.pop_back().map_or(0, |data| data.len());
        }
        assert_eq!(id.index, self.last_index().next(), "a gap in the log");
        assert!(self.term(self.last_index()) <= Some(id.term), "terms never fall within a log");
        let (replica, length) = (self.replica, data.len() as u32);
        let record = Record::Entry { replica, index: id.index, term: id.term, kind, length };
        let location = shared.write(&record, data.clone());
        self.slots.push_back(Slot::after(self.slots.back(), id.term, kind, location));
        self.synced.borrow_mut().cached_bytes += data.len();
        self.cache.push_back(data);
    }

    /// Returns the batch that holds the record.
    pub fn write_state(&self, shared: &mut SharedLog, vote: Vote, commit: LogIndex) -> u64 {
        shared.write(&Record::State { replica: self.replica, vote, commit }, Bytes::new()).batch
    }

    pub fn write_restart(&self, shared: &mut SharedLog) {
        shared.write(&Record::Restart { replica: self.replica, index: self.base.index }, Bytes::new());
    }

    /// Whether [`Self::entry`] has it without waiting for the disk. If not, the loop is woken when it has.
    pub fn fetch(&self, index: LogIndex) -> bool {
        let first_cached = self.first_cached();
        let batches =
            index.through(first_cached.previous()).map_while(|index| Some(self.slot(index)?.batch()));
        index >= first_cached || self.synced.borrow_mut().fetch(batches)
    }

    pub fn entry(&self, index: LogIndex) -> storage::Result<Entry> {
        let slot = self.slot(index).expect("an index within the log");
        let data = match index.checked_since(self.first_cached()) {
            Some(at) => self.cache[at as usize].clone(),
            None => self.synced.borrow_mut().read(slot.location)?,
        };
        Ok(Entry { id: EntryId { index, term: slot.term }, kind: slot.kind, data })
    }

    /// The entries that follow `after` and make one message of about `limit_bytes`: at least one, and none beyond `last`.
    pub fn entries_to_send<E: From<Entry>>(
        &self,
        after: LogIndex,
        last: LogIndex,
        limit_bytes: u64,
    ) -> storage::Result<Vec<E>> {
        let (mut entries, mut bytes, read_before) = (Vec::new(), 0, self.read_bytes());
        for index in after.next().through(last) {
            let location = self.slot(index).expect("an index within the log").location;
            bytes += u64::from(location.length);
            let has_read_enough = self.read_bytes() - read_before >= READ_BYTES_AT_ONCE
                && self.synced.borrow().last_read != Some(location.batch);
            if !entries.is_empty() && (bytes > limit_bytes || has_read_enough || !self.fetch(index)) {
                break;
            }
            entries.push(self.entry(index)?.into());
        }
        Ok(entries)
    }

    /// Keeps a failed read until the end of the turn, for a caller that has no way to pass it on.
    pub fn report_failure(&self, failure: StorageError) {
        self.synced.borrow_mut().failure = Some(failure);
    }

    /// A running total of what all replicas have read back from the log.
    pub fn read_bytes(&self) -> u64 {
        self.synced.borrow().read_bytes
    }

    /// The size of the entries after `first`, through `last`.
    pub fn bytes_between(&self, first: LogIndex, last: LogIndex) -> u64 {
        self.bytes_after(first).saturating_sub(self.bytes_after(last))
    }

    /// The memory that it takes to know where the entries are.
    pub fn index_bytes(&self) -> usize {
        self.slots.len() * size_of::<Slot>()
    }

    /// The size of the entries after `index`.
    pub fn bytes_after(&self, index: LogIndex) -> u64 {
        let first = self.slot(index.max(self.base.index).next());
        first.zip(self.slots.back()).map_or(0, |(first, last)| last.end_bytes - first.start_bytes())
    }

    /// The last index that starts within `bytes` of the entry after `index`.
    pub fn index_within(&self, index: LogIndex, bytes: u64) -> LogIndex {
        match self.slot(index.next()) {
            Some(first) if self.bytes_after(index) > bytes => {
                let end = first.start_bytes() + bytes;
                self.base.index + self.slots.partition_point(|slot| slot.start_bytes() <= end) as u64
            }
            _ => LogIndex::MAX,
        }
    }

    /// Drops from memory the entries through `unneeded`, and any synced ones while over `limit_bytes`.
    pub fn evict(&mut self, unneeded: LogIndex, limit_bytes: usize) {
        let mut synced = self.synced.borrow_mut();
        while let Some(data) = self.cache.front() {
            let on_disk = self.slots[self.slots.len() - self.cache.len()].location.batch < synced.end();
            if !on_disk || (self.first_cached() > unneeded && synced.cached_bytes <= limit_bytes) {
                break;
            }
            synced.cached_bytes -= data.len();
            self.cache.pop_front();
        }
    }

    /// The segment that holds the first entry after `index`, if that is on disk.
    pub fn segment_after(&self, index: LogIndex) -> Option<u32> {
        let slot = self.slot(index.next())?;
        Some(self.synced.borrow().position(slot.location.batch)?.segment)
    }

    /// Forgets the entries that lie in segments before `segment`.
    pub fn cut_before(&mut self, segment: u32) {
        while self.segment_after(self.base.index).is_some_and(|held_in| held_in < segment) {
            self.evict(self.base.index.next(), usize::MAX);
            let slot = self.slots.pop_front().expect("the slot was just seen");
            self.base = EntryId { index: self.base.index.next(), term: slot.term };
        }
        if self.slots.capacity() > 4 * self.slots.len() {
            self.slots.shrink_to(2 * self.slots.len());
        }
    }

    fn slot(&self, index: LogIndex) -> Option<&Slot> {
        self.slots.get(index.checked_since(self.base.index.next())? as usize)
    }
}

impl Drop for ReplicaLog {
    fn drop(&mut self) {
        self.synced.borrow_mut().cached_bytes -= self.cache.iter().map(Bytes::len).sum::<usize>();
    }
}
