//! Runs the node's jobs on a few low-priority threads, which exist only while there is work.

use std::io;

use cluster::Job;
use tokio::runtime::{Builder, Runtime};

use super::{Handle, Input};

const MAX_THREADS: usize = 4;

pub struct Jobs {
    /// Used for its pool of blocking threads alone.
    pool: Runtime,
    handle: Handle,
}

impl Jobs {
    pub fn new(handle: Handle) -> io::Result<Self> {
        let mut builder = Builder::new_current_thread();
        builder.max_blocking_threads(MAX_THREADS).thread_name("job");
        // Only Linux has a priority per thread.
        #[cfg(target_os = "linux")]
        builder.on_thread_start(|| {
            let _ = rustix::process::nice(10);
        });
        Ok(Self { pool: builder.build()?, handle })
    }

    pub fn start(&self, job: Job) {
        let handle = self.handle.clone();
        self.pool.spawn_blocking(move || handle.send(Input::JobDone(job())));
    }
}
