//! A file system in memory that keeps only what POSIX promises to keep.
//!
//! Syncing a file stores its bytes and its length. Syncing a directory stores its entries. Nothing else
//! is ever written back, and a power loss keeps any part of the rest. [`Files`] is that model, and
//! [`Disk`] adds the faults of a device: hanging, failing a sync and being switched off.

mod disk;
mod file;
mod files;
#[cfg(feature = "mount")]
mod fuse;
mod names;
#[cfg(test)]
mod tests;

pub use disk::{Action, Disk, Mishap, SyncPoint, Tally};
pub use files::{Files, Lost, Survival};
#[cfg(feature = "mount")]
pub use fuse::Mount;

/// The number of a file or a directory. None is used twice.
pub type Inode = u64;

pub const ROOT: Inode = 1;

pub type Result<T> = std::result::Result<T, std::io::ErrorKind>;
