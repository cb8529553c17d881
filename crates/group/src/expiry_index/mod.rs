//! Finds the keys that are due without reading others.
//!
//! The index is rows of the group, in order of time, and each lists some hints. Every key with an expiry has a hint
//! for that time or an earlier one, unless a walk has yet to reach it. So a key whose expiry moves later needs no
//! new hint, and one that is deleted leaves its hint behind.
//!
//! A batch files all its hints in one row, whatever their times. When the first is due, the rest are divided among
//! new rows. When most hints are stale, a walk over the keys files a new generation, and then drops the former one.
//! The same walk indexes a store of format 1.

mod hints;

use std::ops::Range;

use bytes::Bytes;
use commands::DATABASES;
use commands::rows::{self, RowKey};
use protocol::DatabaseCounts;
use replication::{Fault, Inconsistency, Overlay, read_record};
use serde::{Deserialize, Serialize};
use storage::{Direction, ReadRows, key_after, record_bytes};

pub(crate) use self::hints::Hint;
use self::hints::Place;
use crate::ownership::Ownership;

const STATE_ROW: &[u8] = b"\0expiries";

const ROW_HINTS: usize = 128;
/// Among how many rows the rest of a row is divided. So no hint is rewritten more than four times on its way.
const SPLIT_WAYS: usize = 4;
/// So many stale hints are never worth a walk.
const TOLERATED_HINTS: u64 = 4_096;

/// A step of a walk reads this much. Each row counts as a little more.
const WALK_BYTES: usize = 2 << 20;
const WALKED_ROW_BYTES: usize = 512;

/// What the index is kept in.
pub(crate) trait Rows: ReadRows {
    fn write(&mut self, key: Bytes, value: Option<Bytes>);
    fn erase(&mut self, range: Range<Bytes>);
}

impl Rows for Overlay<'_> {
    fn write(&mut self, key: Bytes, value: Option<Bytes>) {
        match value {
            Some(value) => self.put(key, value),
            None => self.delete(key),
        }
    }

    fn erase(&mut self, range: Range<Bytes>) {
        self.delete_range(range);
    }
}

/// How many keys the index is for.
#[derive(Clone, Copy)]
pub(crate) struct KeyCounts {
    expiring: u64,
    /// The keys of the databases that have any with an expiry.
    walked: u64,
    /// Whether a move has brought rows that are not counted yet.
    has_uncounted: bool,
}

impl KeyCounts {
    pub fn of(counts: &DatabaseCounts, ownership: &Ownership) -> Self {
        let mut key_counts = Self { expiring: 0, walked: 0, has_uncounted: ownership.import.1.is_some() };
        for counts in counts.iter().filter(|counts| counts.expiring > 0) {
            key_counts.expiring += counts.expiring.unsigned_abs();
            key_counts.walked += counts.keys.unsigned_abs();
        }
        key_counts
    }

    fn needs_index(self) -> bool {
        self.expiring > 0 || self.has_uncounted
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Generation {
    number: u64,
    hints: u64,
    /// No row comes before this, so a scan from here meets no deleted ones. `None` if there are no rows.
    first: Option<Place>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct State {
    current: Generation,
    /// It serves until the walk ends.
    former: Option<Generation>,
    next_serial: u64,
    /// The first row that the walk has not seen.
    unwalked: Option<Bytes>,
    hints_after_walk: u64,
}

/// Which generation some hints were taken from.
#[derive(Clone, Copy)]
pub(super) enum Age {
    Current,
    Former,
}

#[derive(Default)]
pub(crate) struct ExpiryIndex {
    state: State,
    is_changed: bool,
    unfiled: Vec<Hint>,
    noted: usize,
}

impl ExpiryIndex {
    pub fn load(rows: &mut dyn ReadRows, key_counts: KeyCounts) -> Result<Self, Fault> {
        let unindexed = || State { unwalked: key_counts.needs_index().then(Bytes::new), ..State::default() };
        Ok(Self { state: read_record(rows, STATE_ROW)?.unwrap_or_else(unindexed), ..Self::default() })
    }

    /// Call for every row that is written, and then [`Self::save`] within the same entry.
    #[inline]
    pub fn note(&mut self, row_key: &[u8], value: &[u8], old_expiry_ms: Option<u64>) {
        if let Some(at_ms) = rows::expiry(row_key, value)
            && old_expiry_ms.is_none_or(|old_ms| at_ms < old_ms)
        {
            self.unfiled.push(Hint { at_ms, row_key: RowKey::from_slice(row_key) });
            self.noted += 1;
        }
    }

    pub fn save(&mut self, rows: &mut impl Rows) {
        if !self.unfiled.is_empty() {
            let hints = std::mem::take(&mut self.unfiled);
            self.refile(Age::Current, hints, rows);
        }
        if std::mem::take(&mut self.is_changed) {
            rows.write(STATE_ROW.into(), Some(record_bytes(&self.state)));
        }
    }

    /// Drops every hint if no key has an expiry.
    pub fn clear_if_needless(&mut self, key_counts: KeyCounts, rows: &mut impl Rows) {
        if !key_counts.needs_index() {
            self.unfiled.clear();
            if self.first_due_ms().is_some() {
                self.rebuild();
                self.end_walk(rows);
            }
        }
    }

    /// How many hints were noted since the last call.
    pub(super) fn take_noted(&mut self) -> usize {
        std::mem::take(&mut self.noted)
    }

    pub(super) fn first_due_ms(&self) -> Option<u64> {
        self.first().map(|(place, _)| place.at_ms)
    }

    /// Removes rows that are due until it has `most_hints`, and returns the hints that are, one for each key.
    pub(super) fn take_due(
        &mut self,
        now_ms: u64,
        most_hints: usize,
        rows: &mut impl Rows,
    ) -> Result<(Age, Vec<Hint>), Fault> {
        let Some((first, age)) = self.first() else { return Ok((Age::Current, Vec::new())) };
        let number = self.generation(age).number;
        let (mut taken, mut count, mut next, mut malformed) = (Vec::new(), 0, None, None);
        let (start, end) = (first.row_key(number), Place::LAST.row_key(number));
        rows.scan(&start[..]..&end[..], Direction::Forward, &mut |row_key, value| {
            let place = Place::of_row(row_key);
            next = place.filter(|place| place.at_ms > now_ms || count >= most_hints);
            if next.is_none() {
                match place.and_then(|place| Some((place, hints::decode(place, value)?))) {
                    Some((place, hints)) => {
                        count += hints.len();
                        taken.push((place, hints));
                    }
                    None => malformed = Some(row_key.to_vec()),
                }
            }
            next.is_none()
        })?;
        if let Some(key) = malformed {
            return Err(Inconsistency::Row { key }.into());
        }
        let generation = self.generation(age);
        (generation.first, generation.hints) = (next, generation.hints.saturating_sub(count as u64));
        self.is_changed = true;
        let mut due = Vec::with_capacity(count);
        for (place, mut hints) in taken {
            rows.write(place.row_key(number), None);
            let due_count = hints.partition_point(|hint| hint.at_ms <= now_ms);
            let rest = &hints[due_count..];
            self.file(age, rest, rest.len().div_ceil(SPLIT_WAYS).max(1), rows);
            due.extend(hints.drain(..due_count));
        }
        due.sort_unstable_by(|a, b| a.row_key.cmp(&b.row_key));
        due.dedup_by(|a, b| a.row_key == b.row_key);
        Ok((age, due))
    }

    pub(super) fn refile(&mut self, age: Age, mut hints: Vec<Hint>, rows: &mut impl Rows) {
        hints.sort_unstable_by_key(|hint| hint.at_ms);
        self.file(age, &hints, ROW_HINTS, rows);
    }

    pub(super) fn is_walking(&self) -> bool {
        self.state.unwalked.is_some()
    }

    /// Whether the stale hints outnumber the keys that a walk would read. So writes pay for it, a row each.
    pub(super) fn is_bloated(&self, key_counts: KeyCounts) -> bool {
        let uncounted = if key_counts.has_uncounted { self.state.hints_after_walk } else { 0 };
        let most_hints = 2 * (key_counts.expiring + uncounted) + key_counts.walked + TOLERATED_HINTS;
        !self.is_walking() && self.state.current.hints > most_hints
    }

    pub(super) fn rebuild(&mut self) {
        let next = Generation { number: self.state.current.number + 1, ..Generation::default() };
        self.state.former = Some(std::mem::replace(&mut self.state.current, next));
        self.state.unwalked = Some(Bytes::new());
        self.is_changed = true;
    }

    /// Takes a step of the walk, and saves.
    pub(super) fn walk(
        &mut self,
        counts: &DatabaseCounts,
        key_counts: KeyCounts,
        rows: &mut impl Rows,
    ) -> storage::Result<()> {
        let Some(from) = self.state.unwalked.clone() else { return Ok(()) };
        let (mut spent_bytes, mut next) = (0, None);
        for db in (0..DATABASES).filter(|&db| key_counts.has_uncounted || counts[db].expiring > 0) {
            let Range { start, end } = rows::key_rows(db as u8);
            if next.is_none() && from < end {
                rows.scan(
                    Ord::max(&start[..], &from[..])..&end[..],
                    Direction::Forward,
                    &mut |row_key, value| {
                        self.note(row_key, value, None);
                        // A scan that stops at rows on disk goes on from here.
                        self.state.unwalked = Some(key_after(row_key).into());
                        spent_bytes += WALKED_ROW_BYTES + value.len();
                        next = self.state.unwalked.clone().filter(|_| spent_bytes >= WALK_BYTES);
                        next.is_none()
                    },
                )?;
            }
        }
        (self.state.unwalked, self.is_changed) = (next, true);
        if !self.is_walking() {
            self.end_walk(rows);
        }
        self.save(rows);
        Ok(())
    }

    fn end_walk(&mut self, rows: &mut impl Rows) {
        if self.state.former.take().is_some() {
            rows.erase(hints::rows_before(self.state.current.number));
        }
        self.state.unwalked = None;
        self.state.hints_after_walk = self.state.current.hints + self.unfiled.len() as u64;
    }

    fn first(&self) -> Option<(Place, Age)> {
        let former = self.state.former.and_then(|former| Some((former.first?, Age::Former)));
        let current = self.state.current.first.map(|place| (place, Age::Current));
        current.into_iter().chain(former).min_by_key(|(place, _)| *place)
    }

    fn generation(&mut self, age: Age) -> &mut Generation {
        match (age, &mut self.state.former) {
            (Age::Former, Some(former)) => former,
            _ => &mut self.state.current,
        }
    }

    /// The hints must be in order of time.
    fn file(&mut self, age: Age, hints: &[Hint], row_hints: usize, rows: &mut impl Rows) {
        for hints in hints.chunks(row_hints) {
            let place = Place { at_ms: hints[0].at_ms, serial: self.state.next_serial };
            self.state.next_serial += 1;
            self.is_changed = true;
            let generation = self.generation(age);
            generation.hints += hints.len() as u64;
            generation.first = Some(generation.first.map_or(place, |first| first.min(place)));
            rows.write(place.row_key(generation.number), Some(hints::encode(hints)));
        }
    }
}

#[cfg(test)]
mod tests;
