//! The effects that make a target's rows equal to a source's overlay.

use std::ops::Range;

use bytes::Bytes;
use commands::{Counts, rows};
use protocol::DatabaseCounts;
use replication::{ChunkCursor, encode_effect};
use ring::Arcs;
use storage::{Effect, ReadRows, StorageError};

use crate::row_ranges::{ALL_DATABASES, row_ranges};

const PIECE_BYTES: usize = 256 << 10;

/// The bounds of a stream's backlog, which otherwise follows the node's memory.
const LEAST_BACKLOG_BYTES: usize = 2 << 20;
const MOST_BACKLOG_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct Stream {
    arcs: Arcs,
    /// What is not copied yet.
    remaining: ChunkCursor,
    unsent: Vec<u8>,
    /// While more changes than this wait, commands on the arcs wait too.
    backlog_bytes: usize,
    is_abandoned: bool,
    /// What the target will hold once it has all that was put into the stream.
    pub counts: DatabaseCounts,
    expected_keys: u64,
}

impl Stream {
    pub fn new(arcs: Arcs, expected_keys: u64, buffer_bytes: usize) -> Self {
        let remaining = ChunkCursor::over(row_ranges(ALL_DATABASES, &arcs));
        let backlog_bytes = (buffer_bytes / 2).clamp(LEAST_BACKLOG_BYTES, MOST_BACKLOG_BYTES);
        Self { arcs, remaining, backlog_bytes, expected_keys, ..Self::default() }
    }

    /// A stream that follows nothing.
    pub fn ended() -> Self {
        Self::default()
    }

    pub fn is_copied(&self) -> bool {
        self.remaining.next_key().is_none()
    }

    /// The first row that is not copied yet.
    pub fn next_row(&self) -> Option<Bytes> {
        self.remaining.next_key().cloned()
    }

    pub fn is_backlogged(&self) -> bool {
        self.unsent.len() > self.backlog_bytes
    }

    /// Stops following changes, so that the move must start over.
    pub fn abandon(&mut self) {
        (self.unsent, self.is_abandoned) = (Vec::new(), true);
    }

    pub fn percent(&self) -> u8 {
        let copied: u64 = self.counts.iter().map(|counts| counts.keys.unsigned_abs()).sum();
        if self.is_copied() { 100 } else { (copied * 100 / self.expected_keys.max(1)).min(99) as u8 }
    }

    pub fn has_copied(&self, key: &[u8]) -> bool {
        self.covers(key) && self.remaining.next_key().is_none_or(|next| *key < **next)
    }

    /// Follows a change to a row that was copied.
    pub fn follow(&mut self, key: &[u8], old: Option<&[u8]>, new: Option<&[u8]>) {
        if let Some(total) = counts_for(&mut self.counts, key) {
            let counts =
                |value: Option<&[u8]>| value.map_or(Counts::default(), |value| rows::counts(key, value));
            *total += counts(new);
            *total += -counts(old);
        }
        self.push(&new.map_or(Effect::Delete { key }, |value| Effect::Put { key, value }));
    }

    /// Follows the deletion of rows that lie at one point and count as no key.
    pub fn follow_member_range(&mut self, range: &Range<Bytes>) {
        if self.covers(&range.start) {
            self.push(&Effect::DeleteRange(&range.start[..]..&range.end[..]));
        }
    }

    pub fn follow_flush(&mut self, db: u8) {
        if let Some(counts) = self.counts.get_mut(usize::from(db)) {
            *counts = Counts::default();
        }
        for range in row_ranges(db..db + 1, &self.arcs.clone()) {
            self.push(&Effect::DeleteRange(&range.start[..]..&range.end[..]));
        }
    }

    /// The changes since the last piece, and some more rows. `None` if changes were lost.
    pub fn next_piece(&mut self, overlay: &mut dyn ReadRows) -> storage::Result<Option<Vec<u8>>> {
        let earlier_bytes = self.unsent.len();
        let read = self.remaining.read_chunk(overlay, PIECE_BYTES, |key, value| {
            encode_effect(&Effect::Put { key, value }, &mut self.unsent);
            if let Some(total) = counts_for(&mut self.counts, key) {
                *total += rows::counts(key, value);
            }
        });
        match read {
            // The next rows are fetched while these are on their way.
            Err(StorageError::WouldBlock) if self.unsent.len() > earlier_bytes => {}
            read => read?,
        }
        Ok(Some(std::mem::take(&mut self.unsent)).filter(|_| !self.is_abandoned))
    }

    fn covers(&self, key: &[u8]) -> bool {
        rows::place(key).is_some_and(|(_, point)| self.arcs.contains(point))
    }

    fn push(&mut self, effect: &Effect) {
        if !self.is_abandoned {
            encode_effect(effect, &mut self.unsent);
        }
    }
}

/// `None` for the rows of volumes and code, which are not counted.
fn counts_for<'a>(counts: &'a mut DatabaseCounts, key: &[u8]) -> Option<&'a mut Counts> {
    counts.get_mut(usize::from(rows::place(key)?.0))
}
