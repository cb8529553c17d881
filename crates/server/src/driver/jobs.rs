//! Runs the node's jobs on a few low-priority threads.

use anyhow::Result;
use process::threads;
use tokio::runtime::{Builder, Runtime};
use worker::Job;

use super::{Handle, Input};

pub struct Jobs {
    /// Used for its pool of blocking threads alone.
    pool: Runtime,
    handle: Handle,
}

impl Jobs {
    pub fn new(handle: Handle, max_threads: usize) -> Result<Self> {
        let mut builder = Builder::new_current_thread();
        builder.thread_name("job");
        // Only Linux has a priority per thread.
        #[cfg(target_os = "linux")]
        builder.on_thread_start(|| {
            let _ = rustix::process::nice(10);
        });
        Ok(Self { pool: threads::runtime(&mut builder, max_threads)?, handle })
    }

    pub fn start(&self, worker: usize, job: Job) {
        let handle = self.handle.clone();
        self.pool.spawn_blocking(move || handle.send_to(worker, Input::JobDone(job())));
    }
}
