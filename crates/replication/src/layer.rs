//! Effects that lie over other rows, and hide them.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use storage::{Direction, ReadRows, Result, Visitor};

use crate::effects::encoded_bytes;

/// The range deletes come before the rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layer {
    pub deleted: Vec<Range<Bytes>>,
    /// `None` deletes a row.
    pub rows: BTreeMap<Bytes, Option<Bytes>>,
}

impl Layer {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.deleted.is_empty()
    }

    /// `Some(None)` if this layer deletes the row.
    pub fn get(&self, key: &[u8]) -> Option<Option<&Bytes>> {
        let deleted = || self.deleted.iter().any(|range| *range.start <= *key && *key < *range.end);
        self.rows.get(key).map(Option::as_ref).or_else(|| deleted().then_some(None))
    }

    /// Returns the size of the effect.
    pub fn write(&mut self, key: Bytes, value: Option<Bytes>) -> usize {
        let bytes = encoded_bytes(&key, value.as_deref().unwrap_or_default());
        self.rows.insert(key, value);
        bytes
    }

    /// Returns the size of the effect.
    pub fn delete_range(&mut self, range: Range<Bytes>) -> usize {
        if range.is_empty() {
            return 0;
        }
        let bytes = encoded_bytes(&range.start, &range.end);
        self.rows.extract_if(range.clone(), |_, _| true).for_each(drop);
        if !self.deleted.contains(&range) {
            self.deleted.push(range);
        }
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
        let mut parts = top.spared(range);
        if !forward {
            parts.reverse();
        }
        for part in parts {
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

    /// The parts of `range` that this layer's range deletes leave, in rising order.
    fn spared<'a>(&'a self, range: Range<&'a [u8]>) -> Vec<Range<&'a [u8]>> {
        let mut parts = vec![range];
        for hole in &self.deleted {
            let around = |part: Range<&'a [u8]>| {
                [part.start..part.end.min(&hole.start), part.start.max(&hole.end)..part.end]
            };
            parts = parts.into_iter().flat_map(around).filter(|part| !part.is_empty()).collect();
        }
        parts
    }
}
