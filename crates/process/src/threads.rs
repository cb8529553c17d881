//! Starts threads so that a limit on them can only fail the start of a node, and never end it later.

use std::sync::RwLock;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::{Builder, Runtime};

const ADVICE: &str = "raise the limit on processes (pids.max, TasksMax, `ulimit -u`)";

/// Scripts' limits on nesting assume this much for an event loop.
pub const EVENT_LOOP_STACK_BYTES: usize = 8 << 20;

pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    start(thread::Builder::new().name(name.into()), work)
}

pub fn spawn_event_loop(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    start(thread::Builder::new().name(name.into()).stack_size(EVENT_LOOP_STACK_BYTES), work)
}

fn start(thread: thread::Builder, work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread.spawn(work).map(drop).with_context(|| format!("cannot start a thread: {ADVICE}"))
}

/// How many more threads can run at once, from `count` to `most`. Only trying tells: other processes count too.
pub fn check_room(count: usize, most: usize) -> Result<usize> {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write();
        let start = |_| thread::Builder::new().spawn_scoped(scope, || drop(gate.read()));
        let threads: Vec<_> = (0..most).map(start).map_while(Result::ok).collect();
        drop(closed);
        let started = threads.into_iter().filter_map(|thread| thread.join().ok()).count();
        anyhow::ensure!(
            started >= count,
            "{count} more threads are needed, and only {started} can start: {ADVICE}"
        );
        Ok(started)
    })
}

/// A runtime whose pool for blocking work has a thread from the start, and loses none.
///
/// Tokio panics if an empty pool can't start a thread. Any other pool makes do with those that it has.
pub fn runtime(builder: &mut Builder, max_blocking_threads: usize) -> Result<Runtime> {
    let runtime =
        builder.max_blocking_threads(max_blocking_threads).thread_keep_alive(Duration::MAX).build()?;
    runtime.spawn_blocking(|| {});
    Ok(runtime)
}
