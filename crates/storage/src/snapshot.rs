//! The rows of a store as of one instant, for another thread.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::budget::{Lease, Meter};
use crate::disk::{Patience, Version};
use crate::keys::{copy_range, successor};
use crate::memory::SharedBuffer;
use crate::merge::{Layer, Merge};
use crate::{Direction, ReadRows, Result, Visitor};

pub struct LsmSnapshot {
    /// Newest first.
    buffers: Vec<SharedBuffer>,
    version: Arc<Version>,
    _pinned: Lease,
}

impl LsmSnapshot {
    pub fn new(buffers: Vec<SharedBuffer>, version: Arc<Version>, pinned: &Meter) -> Self {
        Self { _pinned: pinned.lease(buffers.iter().map(SharedBuffer::bytes).sum()), buffers, version }
    }
}

impl ReadRows for LsmSnapshot {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        let only_key = Bytes::copy_from_slice(key)..successor(key);
        for buffer in &self.buffers {
            if let Some(entry) =
                buffer.entries(only_key.clone(), Direction::Forward, Patience::Endless).next()
            {
                return Ok(entry?.value);
            }
            if buffer.deleted().covers(key) {
                return Ok(None);
            }
        }
        self.version.get(key, Patience::Endless)
    }

    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        let layers = self.buffers.iter().map(|buffer| buffer as &dyn Layer).chain(self.version.layers());
        Merge::new(layers, copy_range(range), direction, Patience::Endless).visit(visit).map(drop)
    }
}
