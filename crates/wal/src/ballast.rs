//! Where a file system copies on write, even an overwrite needs room, so the spare segments are no reserve on a full
//! disk. Deleting the log's ballast gives it one.

use std::fs;
use std::path::Path;

use storage::{Result, ballast};

use crate::SEGMENT_BYTES;
use crate::disk::{self, cannot};

const BYTES: u64 = SEGMENT_BYTES as u64;

/// The ballast must leave room for the log's next writes, or they would have it dropped again.
pub const NEEDED_BYTES: u64 = 2 * BYTES;

pub fn exists(dir: &Path) -> bool {
    fs::metadata(ballast::path(dir)).is_ok_and(|metadata| metadata.len() == BYTES)
}

pub fn create(dir: &Path) -> Result<()> {
    let path = ballast::path(dir);
    let created = ballast::allocate(dir, BYTES, NEEDED_BYTES).map_err(cannot("create", &path));
    created.and_then(|()| disk::sync(dir)).inspect_err(|_| drop(fs::remove_file(&path)))
}

/// Frees the room that the log in `dir` holds for a full disk. The log takes it again when there is enough.
///
/// Returns whether there was any to free.
pub fn drop_ballast(dir: &Path) -> bool {
    ballast::remove(dir)
}
