#![allow(dead_code, reason = "each test file uses a part")]

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringleader_storage::{Direction, LsmStores, ReadRows, Result, Store, Stores};
use tempfile::TempDir;

pub type Rows = BTreeMap<Vec<u8>, Vec<u8>>;

pub struct Fixture {
    pub stores: LsmStores,
    pub dir: TempDir,
    memory_bytes: usize,
}

/// Opens stores that wake the calling thread.
pub fn open(dir: &Path, memory_bytes: usize) -> Result<LsmStores> {
    let thread = std::thread::current();
    LsmStores::open(dir, memory_bytes, 16, Arc::new(move || thread.unpark()))
}

impl Fixture {
    pub fn new(memory_bytes: usize) -> Self {
        Self::in_dir(TempDir::new().unwrap(), memory_bytes)
    }

    pub fn in_dir(dir: TempDir, memory_bytes: usize) -> Self {
        Self { stores: open(dir.path(), memory_bytes).unwrap(), dir, memory_bytes }
    }

    pub fn stop(self) -> TempDir {
        self.dir
    }

    pub fn restart(self) -> Self {
        let memory_bytes = self.memory_bytes;
        Self::in_dir(self.stop(), memory_bytes)
    }

    pub fn wait_until(&mut self, mut is_done: impl FnMut(&LsmStores) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            self.stores.poll().unwrap();
            if is_done(&self.stores) {
                return;
            }
            assert!(Instant::now() < deadline, "the condition never came true");
            // Deleting a file wakes nobody.
            let pause = self
                .stores
                .pressure()
                .paused_until()
                .map(|until| until.saturating_duration_since(Instant::now()));
            std::thread::park_timeout(pause.unwrap_or(Duration::from_millis(20)));
        }
    }

    pub fn flush(&mut self, store: &mut dyn Store, index: u64) {
        store.end_entry(index);
        store.request_flush();
        self.wait_until(|_| store.flushed_index() == index);
    }
}

pub fn files(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

pub fn table_bytes(dir: &Path) -> usize {
    files(dir, "table").iter().filter_map(|path| path.metadata().ok()).map(|file| file.len() as usize).sum()
}

pub fn scan(
    reader: &mut dyn ReadRows,
    range: Range<&[u8]>,
    direction: Direction,
    limit: usize,
) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let mut rows = Vec::new();
    reader.scan(range, direction, &mut |key, value| {
        rows.push((key.to_vec(), value.to_vec()));
        rows.len() < limit
    })?;
    Ok(rows)
}

pub fn all_rows(reader: &mut dyn ReadRows) -> Result<Rows> {
    Ok(scan(reader, &[]..&[0xff], Direction::Forward, usize::MAX)?.into_iter().collect())
}
