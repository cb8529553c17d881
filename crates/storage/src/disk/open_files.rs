//! The tables and filters that are open for reading.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use quick_cache::sync::Cache;
use rustix::fs::{Advice, fadvise};

use super::directory::FileName;

pub struct OpenFiles(Cache<FileName, Arc<File>>);

impl OpenFiles {
    pub fn new(most: usize) -> Self {
        Self(Cache::new(most))
    }

    pub fn open(&self, name: FileName, path: impl FnOnce() -> PathBuf) -> io::Result<Arc<File>> {
        self.0.get_or_insert_with(&name, || {
            let file = File::open(path())?;
            // Lookups gain nothing from reading ahead, and scans ask for it.
            let _ = fadvise(&file, 0, None, Advice::Random);
            Ok(Arc::new(file))
        })
    }

    /// Opening a file can wait for the disk too.
    pub fn get(&self, name: FileName) -> Option<Arc<File>> {
        self.0.get(&name)
    }

    pub fn close(&self, name: FileName) {
        self.0.remove(&name);
    }
}

/// Has the disk start on these bytes, and does not wait. It is only a hint.
pub fn read_ahead(file: &File, bytes: Range<u64>) {
    let _ = fadvise(file, bytes.start, NonZeroU64::new(bytes.end - bytes.start), Advice::WillNeed);
}
