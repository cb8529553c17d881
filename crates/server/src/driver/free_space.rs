//! Measures the room on the disk, on a thread, so that a disk which hangs does not hold up the loop.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use process::threads;

const INTERVAL: Duration = Duration::from_secs(1);

pub struct FreeSpace(Arc<AtomicU64>);

impl FreeSpace {
    pub fn watch(dir: PathBuf) -> Result<Self> {
        let bytes = Arc::new(AtomicU64::new(storage::free_bytes(&dir)?));
        let measured = bytes.clone();
        threads::spawn("free-space", move || {
            loop {
                thread::sleep(INTERVAL);
                // If the disk can't be measured, the next write finds out what is wrong with it.
                measured.store(storage::free_bytes(&dir).unwrap_or(u64::MAX), Relaxed);
            }
        })?;
        Ok(Self(bytes))
    }

    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }
}
