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
}
