//! A leader's copies of the rows of scripts and functions, wherever those live.
//!
//! Such a row changes only by a flush, which takes the lock of every group that owns arcs. So the copies hold
//! for as long as this group owns some and is not locked whole for a write.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;

const MAX_BYTES: usize = 32 << 20;
/// What a copy costs besides its value.
const ROW_BYTES: usize = 192;

#[derive(Clone, Default)]
pub struct CodeCache(Rc<RefCell<Copies>>);

#[derive(Default)]
struct Copies {
    rows: BTreeMap<Bytes, Bytes>,
    bytes: usize,
}

impl CodeCache {
    pub fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.0.borrow().rows.get(key).cloned()
    }

    /// The value is copied, because it may be a slice of a much larger buffer.
    pub fn insert(&self, key: &[u8], value: &[u8]) {
        if self.0.borrow().bytes > resp::size_limit(MAX_BYTES) {
            self.clear();
        }
        let copies = &mut *self.0.borrow_mut();
        copies.bytes += value.len() + ROW_BYTES;
        copies.rows.insert(Bytes::copy_from_slice(key), Bytes::copy_from_slice(value));
    }

    pub fn clear(&self) {
        self.0.take();
    }
}
