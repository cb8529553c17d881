//! Reading many rows a chunk at a time, as snapshots, moves and backups do.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use storage::{Direction, EFFECT_HEADER_BYTES, ReadRows, key_after};

use crate::rows::ALL_ROWS;

/// The ranges of rows that are still to be read, in rising order.
#[derive(Default)]
pub struct ChunkCursor(VecDeque<Range<Bytes>>);

impl ChunkCursor {
    /// The ranges must not overlap.
    pub fn over(ranges: impl IntoIterator<Item = Range<Bytes>>) -> Self {
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_unstable_by(|a, b| a.start.cmp(&b.start));
        Self(ranges.into())
    }

    /// All rows from `key` on.
    pub fn starting_at(key: &[u8]) -> Self {
        let start = Bytes::copy_from_slice(key.clamp(ALL_ROWS.start, ALL_ROWS.end));
        Self::over(std::iter::once(start..Bytes::from_static(ALL_ROWS.end)))
    }

    /// Where the next chunk starts. `None` once all is read.
    pub fn next_key(&self) -> Option<&Bytes> {
        self.0.front().map(|range| &range.start)
    }

    /// Visits the next rows, until they make `chunk_bytes` as effects. A row is never split.
    ///
    /// After an error, the next chunk starts with the first row that was not visited.
    pub fn read_chunk(
        &mut self,
        rows: &mut dyn ReadRows,
        chunk_bytes: usize,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> storage::Result<()> {
        let mut bytes = 0;
        while let Some(range) = self.0.front_mut() {
            let mut last_key = Vec::new();
            let scanned =
                rows.scan(&range.start[..]..&range.end[..], Direction::Forward, &mut |key, value| {
                    visit(key, value);
                    bytes += EFFECT_HEADER_BYTES + key.len() + value.len();
                    key.clone_into(&mut last_key);
                    bytes < chunk_bytes
                });
            if !last_key.is_empty() {
                range.start = key_after(&last_key).into();
            }
            if scanned.is_err() || bytes >= chunk_bytes {
                return scanned;
            }
            self.0.pop_front();
        }
        Ok(())
    }
}
