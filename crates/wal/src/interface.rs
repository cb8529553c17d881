//! What the node's state machine sees of the log.

use bytes::Bytes;
use storage::Result;

/// Where a batch is. Later batches have greater positions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub segment: u32,
    pub offset: u32,
}

pub trait ReadLog {
    /// A batch that was synced and is not released. Reading batches in order is cheap.
    fn read(&mut self, position: Position) -> Result<Bytes>;

    /// Whether the first of these can be read without waiting for the disk. If not, the loop is woken when it can.
    fn fetch(&mut self, _positions: &mut dyn Iterator<Item = Position>) -> bool {
        true
    }

    /// Call now and then, to free what was fetched and is no longer read.
    fn forget_unread(&mut self) {}
}
