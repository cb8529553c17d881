//! The effects that a leader has evaluated but not yet applied.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, Range};

use bytes::Bytes;
use storage::{Direction, Effect, ReadRows, Result, Visitor};

use crate::effects::{encode_effect, encoded_bytes};

/// The effects of one entry. Its range deletes come before its rows.
#[derive(Default)]
struct Layer {
    index: u64,
    deleted: Vec<Range<Bytes>>,
    rows: BTreeMap<Bytes, Option<Bytes>>,
    bytes: usize,
}

impl Layer {
    fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.deleted.is_empty()
    }

    /// `Some(None)` if this layer deletes the row.
    fn get(&self, key: &[u8]) -> Option<Option<&Bytes>> {
        let deleted = || self.deleted.iter().any(|range| *range.start <= *key && *key < *range.end);
        self.rows.get(key).map(Option::as_ref).or_else(|| deleted().then_some(None))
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

#[derive(Default)]
pub(crate) struct Overlay {
    /// Proposed entries, oldest first.
    sealed: VecDeque<Layer>,
    /// What the next entry will hold.
    open: Layer,
    seen: Seen,
}

/// What the evaluation since the last barrier did with the overlay.
#[derive(Clone, Copy, Default)]
pub(crate) struct Seen {
    pub read: bool,
    pub written_bytes: usize,
}

impl Overlay {
    pub fn open_bytes(&self) -> usize {
        self.open.bytes
    }

    pub fn has_open_effects(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn sealed_count(&self) -> usize {
        self.sealed.len()
    }

    pub fn total_bytes(&self) -> usize {
        self.open.bytes + self.sealed.iter().map(|layer| layer.bytes).sum::<usize>()
    }

    pub fn take_seen(&mut self) -> Seen {
        std::mem::take(&mut self.seen)
    }

    /// Closes the open layer as entry `index` and returns that entry's data.
    pub fn seal(&mut self, index: u64) -> Bytes {
        let layer = Layer { index, ..std::mem::take(&mut self.open) };
        let mut data = Vec::with_capacity(layer.bytes);
        for range in &layer.deleted {
            encode_effect(&Effect::DeleteRange(&range.start[..]..&range.end[..]), &mut data);
        }
        for (key, value) in &layer.rows {
            let effect = value.as_ref().map_or(Effect::Delete { key }, |value| Effect::Put { key, value });
            encode_effect(&effect, &mut data);
        }
        self.sealed.push_back(layer);
        data.into()
    }

    pub fn forget_through(&mut self, applied: u64) {
        while self.sealed.pop_front_if(|layer| layer.index <= applied).is_some() {}
    }

    fn newest_first(&self) -> impl Iterator<Item = &Layer> {
        [&self.open].into_iter().chain(self.sealed.iter().rev())
    }
}

/// A leader's rows as they will be once all that it has evaluated is committed.
pub struct Draft<'a> {
    pub(crate) overlay: &'a mut Overlay,
    pub(crate) applied: &'a mut dyn ReadRows,
}

impl Draft<'_> {
    pub fn put(&mut self, key: Bytes, value: Bytes) {
        self.write(key, Some(value));
    }

    pub fn delete(&mut self, key: Bytes) {
        self.write(key, None);
    }

    pub fn delete_range(&mut self, range: Range<Bytes>) {
        if range.is_empty() {
            return;
        }
        self.grow(encoded_bytes(&range.start, &range.end));
        let open = &mut self.overlay.open;
        open.rows.extract_if(range.clone(), |_, _| true).for_each(drop);
        if !open.deleted.contains(&range) {
            open.deleted.push(range);
        }
    }

    /// The size of the effects since the last barrier.
    pub fn written_bytes(&self) -> usize {
        self.overlay.seen.written_bytes
    }

    /// Says that the caller read its own cached copy of rows that it may have written.
    pub fn note_cached_read(&mut self) {
        self.overlay.seen.read = true;
    }

    fn write(&mut self, key: Bytes, value: Option<Bytes>) {
        self.grow(encoded_bytes(&key, value.as_deref().unwrap_or_default()));
        self.overlay.open.rows.insert(key, value);
    }

    fn grow(&mut self, bytes: usize) {
        self.overlay.seen.written_bytes += bytes;
        self.overlay.open.bytes += bytes;
    }
}

impl ReadRows for Draft<'_> {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        let pending =
            self.overlay.newest_first().find_map(|layer| layer.get(key)).map(Option::<&Bytes>::cloned);
        self.overlay.seen.read |= pending.is_some();
        pending.map_or_else(|| self.applied.get(key), Ok)
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        let layers: Vec<&Layer> = self.overlay.newest_first().filter(|layer| !layer.is_empty()).collect();
        let any_pending = !layers.is_empty();
        if !range.is_empty() {
            scan_layers(&layers, self.applied, range, direction, visit)?;
        }
        self.overlay.seen.read |= any_pending;
        Ok(())
    }
}

/// Merges the newest layer into a scan of those below it. Returns whether the visitor wants more.
fn scan_layers(
    layers: &[&Layer],
    applied: &mut dyn ReadRows,
    range: Range<&[u8]>,
    direction: Direction,
    visit: &mut Visitor,
) -> Result<bool> {
    let Some((top, below)) = layers.split_first() else {
        let mut wanted = true;
        applied.scan(range, direction, &mut |key, value| {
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
        let wanted = scan_layers(below, applied, part, direction, &mut |key, value| {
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

#[cfg(test)]
mod tests;
