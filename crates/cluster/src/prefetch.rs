//! Telling a store which rows the next requests will read, so that their waits for memory and disk overlap.

use smallvec::SmallVec;
use storage::ReadRows;

/// So many requests are looked ahead at. Their rows still fit the processor's cache.
pub(crate) const REQUESTS: usize = 256;
const MAX_KEYS: usize = 4 * REQUESTS;

#[derive(Default)]
pub(crate) struct RowKeys {
    bytes: SmallVec<[u8; 1024]>,
    ends: SmallVec<[usize; 32]>,
}

impl RowKeys {
    pub fn push(&mut self, key: &[u8]) {
        if self.ends.len() < MAX_KEYS {
            self.bytes.extend_from_slice(key);
            self.ends.push(self.bytes.len());
        }
    }

    pub fn prefetch_from(&self, rows: &dyn ReadRows) {
        let mut start = 0;
        let keys = self.ends.iter().map(|&end| &self.bytes[std::mem::replace(&mut start, end)..end]);
        rows.prefetch(&keys.collect::<SmallVec<[_; 32]>>());
    }
}
