//! Effects that lie over other rows, and hide them.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Direction, ReadRows, Result, Visitor};

/// What an effect takes in a log entry besides its keys and its value.
pub const EFFECT_HEADER_BYTES: usize = 7;

/// The range deletes come before the rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layer {
    /// The start and end of each deleted range. None overlap.
    pub deleted: BTreeMap<Bytes, Bytes>,
    /// `None` deletes a row.
    pub rows: BTreeMap<Bytes, Option<Bytes>>,
}

impl Layer {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.deleted.is_empty()
    }

    /// `Some(None)` if this layer deletes the row.
    pub fn get(&self, key: &[u8]) -> Option<Option<&Bytes>> {
        let deleted = || self.last_deleted(Bound::Included(key)).is_some_and(|(_, end)| *key < **end);
        self.rows.get(key).map(Option::as_ref).or_else(|| deleted().then_some(None))
    }

    /// Returns the size of the effect.
    pub fn write(&mut self, key: Bytes, value: Option<Bytes>) -> usize {
        let bytes = encoded_bytes(&key, value.as_deref().unwrap_or_default());
        self.rows.insert(key, value);
        bytes
    }

    /// Returns the size of the effects. Of the two sets of rows, only the smaller is inserted into the other.
    pub fn write_many(&mut self, mut rows: BTreeMap<Bytes, Option<Bytes>>) -> usize {
        let bytes =
            rows.iter().map(|(key, value)| encoded_bytes(key, value.as_deref().unwrap_or_default())).sum();
        if rows.len() > self.rows.len() {
            std::mem::swap(&mut rows, &mut self.rows);
            rows.into_iter().for_each(|(key, older)| _ = self.rows.entry(key).or_insert(older));
        } else {
            self.rows.extend(rows);
        }
        bytes
    }

    /// Returns the size of the effect.
    pub fn delete_range(&mut self, mut range: Range<Bytes>) -> usize {
        if range.is_empty() {
            return 0;
        }
        let bytes = encoded_bytes(&range.start, &range.end);
        self.rows.extract_if(range.clone(), |_, _| true).for_each(drop);
        // Ranges that only touch stay apart, because they may belong to different groups.
        while let Some((start, end)) = self.last_deleted(Bound::Excluded(&range.end))
            && *end > range.start
        {
            let (start, end) = (start.clone(), end.clone());
            self.deleted.remove(&start);
            range = range.start.min(start)..range.end.max(end);
        }
        self.deleted.insert(range.start, range.end);
        bytes
    }

    /// Scans `below` as `layers`, newest first, leave it. Returns whether the visitor wants more.
    pub fn scan(
        layers: &[&Self],
        below: &mut dyn ReadRows,
        range: Range<&[u8]>,
        direction: Direction,
        visit: &mut Visitor,
    ) -> Result<bool> {
        if range.is_empty() {
            return Ok(true);
        }
        let Some((top, older)) = layers.split_first() else {
            let mut wanted = true;
            below.scan(range, direction, &mut |key, value| {
                wanted = visit(key, value);
                wanted
            })?;
            return Ok(wanted);
        };
        let forward = direction == Direction::Forward;
        let mut rows = top.rows.range::<[u8], _>((Bound::Included(range.start), Bound::Excluded(range.end)));
        let mut own = std::iter::from_fn(|| if forward { rows.next() } else { rows.next_back() }).peekable();
        for part in top.spared(range, forward) {
            let wanted = Self::scan(older, below, part, direction, &mut |key, value| {
                let comes_first = |own_key: &[u8]| if forward { own_key <= key } else { own_key >= key };
                let mut replaced = false;
                while let Some((own_key, own_value)) = own.next_if(|(own_key, _)| comes_first(own_key)) {
                    replaced = own_key == key;
                    if own_value.as_ref().is_some_and(|own_value| !visit(own_key, own_value)) {
                        return false;
                    }
                }
                replaced || visit(key, value)
            })?;
            if !wanted {
                return Ok(false);
            }
        }
        Ok(own.all(|(key, value)| value.as_ref().is_none_or(|value| visit(key, value))))
    }

    /// The parts of `range` that this layer's range deletes leave, in the order of a scan.
    fn spared<'a>(&'a self, range: Range<&'a [u8]>, forward: bool) -> impl Iterator<Item = Range<&'a [u8]>> {
        let first = self.last_deleted(Bound::Included(range.start)).map_or(range.start, |(start, _)| start);
        let mut holes = self.deleted.range::<[u8], _>((Bound::Included(first), Bound::Excluded(range.end)));
        let mut rest = Some(range);
        let parts = std::iter::from_fn(move || {
            let whole = rest.take()?;
            let hole = if forward { holes.next() } else { holes.next_back() };
            let Some((start, end)) = hole else { return Some(whole) };
            let (before, after) = (whole.start..whole.end.min(start), whole.start.max(end)..whole.end);
            let (part, later) = if forward { (before, after) } else { (after, before) };
            rest = Some(later);
            Some(part)
        });
        parts.filter(|part| !part.is_empty())
    }

    fn last_deleted(&self, starts_by: Bound<&[u8]>) -> Option<(&Bytes, &Bytes)> {
        self.deleted.range::<[u8], _>((Bound::Unbounded, starts_by)).next_back()
    }
}

fn encoded_bytes(first: &[u8], second: &[u8]) -> usize {
    EFFECT_HEADER_BYTES + first.len() + second.len()
}
