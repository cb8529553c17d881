//! Starting on a full disk. A start overwrites a few blocks, which needs room if the file system copies on write.

use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use anyhow::{Error, Result};
use storage::StorageError;

use crate::data_dir;

const RETRY: Duration = Duration::from_millis(500);

/// Calls `open` until the disk has room for it. Deleting the log's reserve file, its ballast, makes some.
pub fn retry<T>(dir: &Path, mut open: impl FnMut() -> Result<T>) -> Result<T> {
    let mut has_logged = false;
    loop {
        let error = match open() {
            Err(error) if is_disk_full(&error) => error,
            outcome => return outcome,
        };
        if !std::mem::replace(&mut has_logged, true) {
            tracing::error!("{error:#}; this node starts as soon as there is room");
        }
        // A pause would give whatever fills the disk the time to take that room too.
        if !wal::drop_ballast(&dir.join(data_dir::LOG)) {
            thread::sleep(RETRY);
        }
    }
}

fn is_disk_full(error: &Error) -> bool {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    error.downcast_ref().is_some_and(StorageError::is_disk_full)
        || error
            .downcast_ref::<io::Error>()
            .is_some_and(|cause| matches!(cause.kind(), StorageFull | QuotaExceeded))
}
