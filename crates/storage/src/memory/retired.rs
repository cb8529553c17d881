//! Range deletions that are flushed, but may still hide cached rows.
//!
//! They can't be kept for ever, and the cache has no order to find their rows by. So once there are many, the cache is
//! walked, a little with each further deletion, and the rows that they hide are dropped. Then they are forgotten.

use std::ops::Range;
use std::sync::Arc;

use super::arena::ChunkNumber;
use crate::keys::{DeletedRanges, Epoch};

/// The chunks of each arena.
pub type Chunks = [Range<ChunkNumber>; 2];

#[derive(Default)]
pub struct Retired {
    recent: DeletedRanges,
    /// Oldest first.
    older: Vec<Arc<DeletedRanges>>,
    /// How many of the older sets the walk is for, and the chunks that it has left.
    walk: Option<(usize, Chunks)>,
}

impl Retired {
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.older.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.recent.bytes() + self.older.iter().map(|set| set.bytes()).sum::<usize>()
    }

    #[inline]
    pub fn hides(&self, key: &[u8], written: Epoch) -> bool {
        self.recent.hides(key, written) || self.older.iter().any(|set| set.hides(key, written))
    }

    pub fn add(&mut self, deleted: &Arc<DeletedRanges>, set_bytes: usize) {
        if deleted.bytes() > set_bytes {
            return self.older.push(deleted.clone());
        }
        self.recent.extend(deleted);
        if self.recent.bytes() > set_bytes {
            self.older.push(Arc::new(std::mem::take(&mut self.recent)));
        }
    }

    /// The next chunk to drop hidden rows from, of those that are `cached` now. Or else the sets that a walk has just
    /// made needless, if any.
    pub fn next_chunk(&mut self, cached: Chunks) -> Result<ChunkNumber, Vec<Arc<DeletedRanges>>> {
        if self.older.is_empty() {
            return Err(Vec::new());
        }
        let (sets, left) = self.walk.get_or_insert_with(|| (self.older.len(), cached.clone()));
        for (left, cached) in left.iter_mut().zip(cached) {
            left.start = left.start.max(cached.start);
            if let Some(number) = left.next() {
                return Ok(number);
            }
        }
        let needless = self.older.drain(..*sets).collect();
        self.walk = None;
        Err(needless)
    }
}
