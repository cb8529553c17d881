//! Telling a store which rows the next requests will read, so that their waits for memory and disk overlap.

use protocol::PREFETCHED_REQUESTS;
use smallvec::SmallVec;

const MAX_KEYS: usize = 4 * PREFETCHED_REQUESTS;

#[derive(Default)]
pub struct RowKeys {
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

    pub fn prefetch_with(&self, prefetch: impl FnOnce(&[&[u8]])) {
        let mut start = 0;
        let keys = self.ends.iter().map(|&end| &self.bytes[std::mem::replace(&mut start, end)..end]);
        prefetch(&keys.collect::<SmallVec<[_; 32]>>());
    }
}
