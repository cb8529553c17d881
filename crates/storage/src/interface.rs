//! What the rest of the node may ask of storage.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::Fetches;
use crate::file_name::FileName;

/// Row keys are 1 to this many bytes long.
pub const MAX_ROW_KEY_BYTES: usize = 4096;

/// This machine's storage failed. It is never a command's reply: another replica would not fail the same way.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error("{path} is damaged: {cause}")]
    Damaged { path: PathBuf, cause: String },
    /// The row passed its checksums, so a copy from another replica would be no better.
    #[error("{row} cannot be decoded")]
    Malformed { row: String },
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: Arc<std::io::Error> },
    #[error("{path} has format {found}, but this build reads format {supported}: run a newer ringleader")]
    NewerFormat { path: PathBuf, found: u32, supported: u32 },
    /// A read that must not wait would have had to. A thread now fetches what it lacks: see [`Fetches`].
    #[error("the read would wait for the disk")]
    WouldBlock,
    /// Never from storage itself. Rows that stand in for it use this to end a command that they can't serve.
    #[error("the command was interrupted: {0}")]
    Interrupted(#[from] Interrupt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Interrupt {
    #[error("it needs rows that are elsewhere, locked or too old")]
    OutOfReach,
    #[error("it has run too long for where it runs")]
    TooLong,
    #[error("it has written too much")]
    TooLarge,
    #[error("its transaction has ended")]
    Cancelled,
}

impl StorageError {
    /// Whether the disk is merely full, so that the same work can succeed later.
    pub fn is_disk_full(&self) -> bool {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    /// The store that a damaged file belongs to. The other stores are as good as before.
    pub fn damaged_store(&self) -> Option<StoreId> {
        let Self::Damaged { path, .. } = self else { return None };
        store_of(path)
    }
}

/// The store that a file belongs to, by its name.
pub fn store_of(file: &Path) -> Option<StoreId> {
    Some(FileName::parse(file.file_name()?.to_str()?)?.store)
}

/// How many keys a prefetch needs to keep the memory busy. A disk takes more.
pub const PREFETCHED_KEYS: usize = 16;

pub type Result<T, E = StorageError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub key: Bytes,
    pub value: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// One change to the rows. Applying the same sequence twice gives the same rows as applying it once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect<'a> {
    Put {
        key: &'a [u8],
        value: &'a [u8],
    },
    Delete {
        key: &'a [u8],
    },
    /// Costs the same however many rows it removes.
    DeleteRange(Range<&'a [u8]>),
}

/// Gets each row of a scan as key and value, and returns whether it wants another.
pub type Visitor<'a> = dyn FnMut(&[u8], &[u8]) -> bool + 'a;

pub trait ReadRows {
    fn get(&mut self, key: &[u8]) -> Result<Option<Bytes>>;

    /// A hint that these rows are about to be read, so that their waits for memory and for the disk can overlap.
    fn prefetch(&self, _keys: &[&[u8]]) {}

    /// Visits the rows in `range`, at a cost that grows with the rows visited.
    fn scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()>;

    /// Fails with [`StorageError::WouldBlock`] where [`Self::get`] would wait for the disk.
    fn try_get(&mut self, key: &[u8]) -> Result<Option<Bytes>> {
        self.get(key)
    }

    /// The same for [`Self::scan`]. It may have visited some rows by then.
    fn try_scan(&mut self, range: Range<&[u8]>, direction: Direction, visit: &mut Visitor) -> Result<()> {
        self.scan(range, direction, visit)
    }
}

/// The rows as of one instant. It holds on to files and memory, so drop it soon, and off the event loop.
pub type Snapshot = Box<dyn ReadRows + Send>;

/// Reads some of a store's files from the disk, past every cache, and checks them. Returns their size.
///
/// Run it off the event loop. Until then it holds on to nothing, and it skips files that are no longer in use.
pub type Inspection = Box<dyn FnOnce() -> Result<u64> + Send>;

/// The rows of one replica. Used on the event loop, so no method waits for background work.
pub trait Store: ReadRows {
    /// Like [`ReadRows::prefetch`], for rows that are about to be overwritten unread.
    fn prefetch_writes(&self, _keys: &[&[u8]]) {}

    /// A row's value, if it was written so lately that it is still in memory. So it likely is on other replicas too.
    fn recently_written(&self, key: &[u8]) -> Option<Bytes>;

    fn apply(&mut self, effect: Effect);

    /// Ends a log entry. After a crash the store opens exactly as it was at one of these calls.
    fn end_entry(&mut self, index: u64);

    /// The latest index given to `end_entry` that would survive a crash. 0 for a new store.
    fn flushed_index(&self) -> u64;

    /// Starts to make every ended entry durable, so that the log can be cut. Call between entries.
    fn request_flush(&mut self);

    /// Call between entries.
    fn snapshot(&mut self) -> Snapshot;

    /// Together they cover every file of the store.
    fn inspections(&self) -> Vec<Inspection>;

    /// Those of its event loop.
    fn fetches(&self) -> Fetches;

    /// Whether a read has lately needed the disk. Until then, preparing for one that would wait only costs time.
    fn is_cold(&self) -> bool;
}

/// Reads a store that any event loop of the node may have open. Read only while it is held.
pub trait StoreReader: ReadRows {
    /// Keeps the rows as they are until [`Self::release`]. That holds up the store's writer, so be brief.
    fn hold(&mut self) -> Hold;

    fn release(&mut self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// The rows are as of the end of the entry with this index.
    At(u64),
    /// An entry is being applied.
    Busy,
    Closed,
}

/// The rows of a replica that is being built aside from a stream. Runs off the event loop.
///
/// Dropped before [`Stores::install`], it leaves nothing behind.
pub trait Builder: std::any::Any + Send {
    /// Keys rise strictly, also from call to call.
    fn add(&mut self, rows: Vec<Row>) -> Result<()>;

    /// Makes the rows durable as the state at `index`.
    fn finish(&mut self, index: u64) -> Result<()>;
}

/// Names a store among those of a node.
pub type StoreId = u64;

/// One event loop's access to the stores of its node, which share memory and background threads.
pub trait Stores {
    /// The stores that exist on disk.
    fn list(&self) -> Result<Vec<StoreId>>;

    /// Opens a store, which is empty if it does not exist. At most one handle per id may be alive.
    ///
    /// A store that is too damaged to open keeps its files until it is installed anew or destroyed.
    fn open(&mut self, id: StoreId) -> Result<Box<dyn Store>>;

    /// It reads whichever store is open under that id when it is held.
    fn reader(&mut self, id: StoreId) -> Box<dyn StoreReader>;

    /// Those that this loop's stores and readers have caused.
    fn fetches(&self) -> Fetches;

    fn builder(&mut self, id: StoreId) -> Box<dyn Builder>;

    /// Atomically and durably replaces a store, whose handle was dropped, with a finished builder.
    fn install(&mut self, id: StoreId, builder: Box<dyn Builder>) -> Result<Box<dyn Store>>;

    /// Deletes a store whose handle was dropped.
    fn destroy(&mut self, id: StoreId) -> Result<()>;

    /// Takes in the finished background work of the stores that this loop has opened, and reports any that failed.
    /// Call on every turn.
    ///
    /// Damage to a store is reported once, and that store's handle must then be dropped. Other failures stay.
    fn poll(&mut self) -> Result<()>;

    /// Whether nothing more should be applied for now, because flushes or merges are behind. The further they are,
    /// the more of the time this holds.
    fn is_backlogged(&self) -> bool;
}
