//! Files that only hold room, so that deleting one makes some on a full disk.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{FallocateFlags, fallocate, syncfs};
use rustix::io::Errno;

pub fn path(dir: &Path) -> PathBuf {
    dir.join("ballast")
}

/// Makes the ballast in `dir` hold `bytes`, if the disk has room for `needed_bytes` of it.
pub fn allocate(dir: &Path, bytes: u64, needed_bytes: u64) -> io::Result<()> {
    let file = File::options().write(true).create(true).truncate(false).open(path(dir))?;
    match fallocate(&file, FallocateFlags::empty(), 0, needed_bytes) {
        // Such a file system can hold no room for us.
        Err(Errno::OPNOTSUPP) => Ok(()),
        Err(error) => Err(error.into()),
        Ok(()) => file.set_len(bytes).and_then(|()| file.sync_all()),
    }
}

/// Returns whether it did. If not, the next refused write asks again.
pub fn remove(dir: &Path) -> bool {
    let is_removed = fs::remove_file(path(dir)).is_ok();
    if is_removed {
        // btrfs frees the room only with its next commit, which may be half a minute away.
        let _ = File::open(dir).map(syncfs);
    }
    is_removed
}

/// The stores' ballast. Freeing space takes some first, and the log or another program may have left none.
pub(crate) struct Ballast {
    dir: PathBuf,
    bytes: AtomicU64,
}

impl Ballast {
    pub fn find(dir: &Path) -> Self {
        let bytes = fs::metadata(path(dir)).map_or(0, |file| file.len());
        Self { dir: dir.into(), bytes: bytes.into() }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// It waits for the disk.
    pub fn resize(&self, bytes: u64) {
        if self.bytes() == bytes {
            return;
        }
        // Any other failure must not keep writers out, and the next flush meets it too.
        let is_full =
            |error: io::Error| matches!(Errno::from_io_error(&error), Some(Errno::NOSPC | Errno::DQUOT));
        if bytes == 0 || allocate(&self.dir, bytes, bytes).is_err_and(is_full) {
            remove(&self.dir);
            self.bytes.store(0, Relaxed);
        } else {
            self.bytes.store(bytes, Relaxed);
        }
    }
}
