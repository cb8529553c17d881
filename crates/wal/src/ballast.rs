//! A file that only holds room. Where a file system copies on write, even an overwrite needs room, so the spare
//! segments are no reserve on a full disk. Deleting this file gives the log one.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, syncfs};
use rustix::io::Errno;
use storage::Result;

use crate::SEGMENT_BYTES;
use crate::disk::{self, cannot};

const BYTES: u64 = SEGMENT_BYTES as u64;

/// The ballast must leave room for the log's next writes, or they would have it dropped again.
pub const NEEDED_BYTES: u64 = 2 * BYTES;

fn path(dir: &Path) -> PathBuf {
    dir.join("ballast")
}

pub fn exists(dir: &Path) -> bool {
    fs::metadata(path(dir)).is_ok_and(|metadata| metadata.len() == BYTES)
}

pub fn create(dir: &Path) -> Result<()> {
    let path = path(dir);
    let reserve = |file: File| match fallocate(&file, FallocateFlags::empty(), 0, NEEDED_BYTES) {
        // Such a file system can hold no room for us.
        Err(Errno::OPNOTSUPP) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(()) => file.set_len(BYTES).and_then(|()| file.sync_all()),
    };
    let created = File::create(&path).and_then(reserve).map_err(cannot("create", &path));
    created.and_then(|()| disk::sync(dir)).inspect_err(|_| drop(fs::remove_file(&path)))
}

/// Frees the room that the log in `dir` holds for a full disk. The log takes it again when there is enough.
pub fn drop_ballast(dir: &Path) {
    // If this fails, the next refused write asks again.
    if fs::remove_file(path(dir)).is_ok() {
        // btrfs frees the room only with its next commit, which may be half a minute away.
        let _ = File::open(dir).map(syncfs);
    }
}
