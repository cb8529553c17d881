//! Applying committed entries to the store.

use smallvec::SmallVec;
use storage::{Direction, Effect, PREFETCHED_KEYS, Retry, Store, record_bytes};
use xxhash_rust::xxh3::Xxh3;

use super::Replica;
use crate::effects::{Edit, Edits};
use crate::entry::{Entry, EntryId, EntryKind};
use crate::fault::{Fault, Inconsistency};
use crate::host::{Checksum, Host, Outcome};
use crate::members::{Members, Step};
use crate::rows::{ALL_ROWS, APPLIED_ROW, MEMBERS_ROW};

/// Applying pauses after this much, so that a long replay does not keep the loop from other work.
const BYTES_PER_TURN: u64 = 4 << 20;
/// Within an entry it pauses after so many times the size of a snapshot's pieces. Local reads wait meanwhile.
const CHUNKS_PER_TURN: usize = 8;

/// An entry that takes more than one turn.
pub(super) struct PartlyApplied {
    entry: Entry,
    left_bytes: usize,
}

impl Replica {
    /// Whether the rows hold only a part of an entry. They can't be copied then.
    pub fn is_mid_entry(&self) -> bool {
        self.partly_applied.is_some()
    }

    pub(super) fn has_unapplied(&self) -> bool {
        self.applied_index() < self.committed_index().min(self.consensus.synced_index())
    }

    pub(crate) fn can_apply(&self, host: &Host) -> bool {
        self.is_mid_entry()
            || (self.has_unapplied()
                && !self.awaits_log.to_apply
                && self.patch_retry.is_due(self.fetches())
                && !host.stores.is_backlogged())
    }

    pub(super) fn committed_unapplied_bytes(&self) -> u64 {
        self.log().bytes_between(self.applied_index(), self.committed_index())
    }

    pub(super) fn apply_committed(&mut self, host: &mut Host) -> Result<(), Fault> {
        if let Some(PartlyApplied { entry, left_bytes }) = self.partly_applied.take() {
            return self.apply(host, entry, left_bytes);
        }
        let (mut bytes, read_before) = (0, self.log().read_bytes());
        while self.has_unapplied()
            && !self.is_mid_entry()
            && bytes.max(self.log().read_bytes() - read_before) < BYTES_PER_TURN
        {
            self.awaits_log.to_apply = !self.log().fetch(self.applied_index().next());
            if self.awaits_log.to_apply || !self.patch_retry.is_due(self.fetches()) {
                break;
            }
            let entry = self.log().entry(self.applied_index().next())?;
            if self.store.is_cold() && !self.fetch_patched_rows(&entry)? {
                break;
            }
            // A new leader's empty entry always passes, so that a full disk does not stop reads.
            if !entry.data.is_empty() && host.stores.is_backlogged() {
                let Some(left_bytes) = host.backlog_allowance_bytes.checked_sub(entry.data.len()) else {
                    break;
                };
                host.backlog_allowance_bytes = left_bytes;
            }
            bytes += entry.data.len() as u64;
            self.apply(host, entry, usize::MAX)?;
        }
        Ok(())
    }

    /// Returns whether the entry can be applied without waiting for the disk. It does not stop for that halfway.
    fn fetch_patched_rows(&mut self, entry: &Entry) -> Result<bool, Fault> {
        let mut keys = Vec::new();
        for edit in entry.edits()? {
            if let Edit::Patch(patch) = edit? {
                keys.push(patch.key);
            }
        }
        if self.patch_retry.may_wait() {
            self.patch_retry = Retry::default();
            return Ok(true);
        }
        self.store.prefetch(&keys);
        let outcome = keys.iter().try_for_each(|key| self.store.try_get(key).map(drop));
        Ok(self.patch_retry.settle(outcome, self.store.fetches())?.is_some())
    }

    /// Applies up to a turn's worth of the last `left_bytes` of its edits.
    fn apply(&mut self, host: &mut Host, entry: Entry, left_bytes: usize) -> Result<(), Fault> {
        let kind = entry.kind;
        match kind {
            EntryKind::Effects | EntryKind::BareEffects => {
                let Edits(all) = entry.edits()?;
                let left = Edits(&all[all.len().saturating_sub(left_bytes)..]);
                let most_bytes = CHUNKS_PER_TURN * host.settings.chunk_bytes;
                if let left_bytes @ 1.. = apply_edits(self.store.as_mut(), left, most_bytes)? {
                    self.partly_applied = Some(PartlyApplied { entry, left_bytes });
                    return Ok(());
                }
            }
            EntryKind::Members if entry.id.term > self.members.forced_term => {
                self.apply_members_step(&entry)?
            }
            EntryKind::Members | EntryKind::Checksum => {}
        }
        end_entry(self.store.as_mut(), entry.id);
        // A leader can inherit the entry that removes it, and `raft` would go on leading without a vote.
        if kind == EntryKind::Members && self.consensus.is_leader() && !self.members.votes(self.id) {
            self.forget_leader(host);
        }
        if kind == EntryKind::Checksum && entry.id.index > self.recovered_commit {
            self.start_checksum(host, &entry);
        }
        self.consensus.mark_applied(entry.id.index);
        host.applied_entries += 1;
        if let Some(large) = self.leadership.as_mut().and_then(|it| it.pending.forget_through(entry.id.index))
        {
            host.spawn(self.group, move || {
                drop(large);
                Ok(Outcome::Freed)
            });
        }
        Ok(())
    }

    fn apply_members_step(&mut self, entry: &Entry) -> Result<(), Fault> {
        let (group, index) = (self.group, entry.id.index);
        let invalid = |cause: String| Inconsistency::Members { group, index, cause };
        let (goal_version, step): (u64, Step) =
            postcard::from_bytes(&entry.data).map_err(|error| invalid(error.to_string()))?;
        self.consensus
            .change_members(&mut self.members, &step)
            .map_err(|error| invalid(error.to_string()))?;
        self.members.goal_version = goal_version;
        self.members.settled = step == Step::Settle;
        store_members(self.store.as_mut(), &self.members);
        Ok(())
    }

    fn start_checksum(&mut self, host: &mut Host, entry: &Entry) {
        let (mut snapshot, inspections) = (self.store.snapshot(), self.store.inspections());
        let mut checksum = Checksum { request: entry.data.clone(), index: entry.id.index, rows: 0, sum: 0 };
        host.spawn(self.group, move || {
            // The scan alone would trust caches, and pass over filters and rows that newer ones hide.
            inspections.into_iter().try_for_each(|inspection| inspection().map(drop))?;
            let mut hasher = Xxh3::new();
            snapshot.scan(ALL_ROWS, Direction::Forward, &mut |key, value| {
                for field in [key, value] {
                    hasher.update(&(field.len() as u64).to_le_bytes());
                    hasher.update(field);
                }
                checksum.rows += 1;
                true
            })?;
            Ok(Outcome::Summed(Checksum { sum: hasher.digest(), ..checksum }))
        });
    }
}

/// Returns how many bytes are left.
fn apply_edits(store: &mut dyn Store, mut edits: Edits, most_bytes: usize) -> Result<usize, Fault> {
    let (mut value, left_bytes) = (Vec::new(), edits.0.len().saturating_sub(most_bytes));
    while edits.0.len() > left_bytes {
        let some: SmallVec<[_; PREFETCHED_KEYS]> =
            edits.by_ref().take(PREFETCHED_KEYS).collect::<Result<_, _>>()?;
        store.prefetch_writes(&some.iter().filter_map(Edit::key).collect::<SmallVec<[_; PREFETCHED_KEYS]>>());
        for edit in some {
            match edit {
                Edit::Effect(effect) => store.apply(effect),
                Edit::Patch(patch) => {
                    patch.apply(store.get(patch.key)?.as_deref(), &mut value)?;
                    store.apply(Effect::Put { key: patch.key, value: &value });
                }
            }
        }
    }
    Ok(edits.0.len())
}

pub(super) fn store_members(store: &mut dyn Store, members: &Members) {
    store.apply(Effect::Put { key: MEMBERS_ROW, value: &record_bytes(members) });
}

pub(super) fn end_entry(store: &mut dyn Store, EntryId { index, term }: EntryId) {
    store.apply(Effect::Put { key: APPLIED_ROW, value: &record_bytes(&(index, term)) });
    store.end_entry(index.0);
}
