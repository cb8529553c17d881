//! The log on standard error. For a node it goes through a queue, because its reader may stop reading.

use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;

use crate::threads;

const MAX_QUEUED_BYTES: usize = 1 << 20;
/// While the reader keeps up, a line is written before the thread that logs it goes on, so that a crash does
/// not lose it.
const MAX_LINE_WAIT: Duration = Duration::from_millis(5);
const MAX_EXIT_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object per line
    Json,
}

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

#[derive(PartialEq, Eq)]
enum WriterThread {
    /// Whoever logs a line writes it.
    NotStarted,
    Idle,
    Writing,
}

struct Queue {
    thread: WriterThread,
    bytes: Vec<u8>,
    dropped_lines: u64,
}

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { thread: WriterThread::NotStarted, bytes: Vec::new(), dropped_lines: 0 });
static CHANGED: Condvar = Condvar::new();

impl Queue {
    fn lock() -> MutexGuard<'static, Self> {
        QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_busy(&mut self) -> bool {
        self.thread == WriterThread::Writing || !self.bytes.is_empty()
    }
}

pub fn start(format: LogFormat) -> Result<()> {
    let level = match std::env::var("RINGLEADER_LOG") {
        Ok(level) => level.parse().context("RINGLEADER_LOG is invalid")?,
        Err(_) => LevelFilter::INFO,
    };
    let logger = tracing_subscriber::fmt().with_ansi(false).with_writer(|| Lines).log_internal_errors(false);
    let logger = logger.with_max_level(level).with_target(false);
    match FORMAT.get_or_init(|| format) {
        LogFormat::Text => logger.init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
    Ok(())
}

/// From now on, nobody waits for a reader that is stuck.
pub fn start_queue() -> Result<()> {
    threads::spawn("stderr", || {
        loop {
            let waited = CHANGED.wait_while(Queue::lock(), |queue| queue.bytes.is_empty());
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
            let (bytes, dropped_lines) =
                (std::mem::take(&mut queue.bytes), std::mem::take(&mut queue.dropped_lines));
            queue.thread = WriterThread::Writing;
            drop(queue);
            if dropped_lines > 0 {
                tracing::warn!("dropped {dropped_lines} lines of this log, because it was not read");
            }
            bytes.split_inclusive(|&byte| byte == b'\n').for_each(write_now);
            Queue::lock().thread = WriterThread::Idle;
            CHANGED.notify_all();
        }
    })?;
    Queue::lock().thread = WriterThread::Idle;
    Ok(())
}

/// `line` includes its ending.
pub fn write_line(line: &[u8]) {
    let mut queue = Queue::lock();
    if queue.thread == WriterThread::NotStarted {
        drop(queue);
        return write_now(line);
    }
    if queue.bytes.len() >= MAX_QUEUED_BYTES {
        queue.dropped_lines += 1;
        return;
    }
    let is_keeping_up = !queue.is_busy();
    queue.bytes.extend_from_slice(line);
    CHANGED.notify_all();
    if is_keeping_up {
        drop(CHANGED.wait_timeout_while(queue, MAX_LINE_WAIT, Queue::is_busy));
    }
}

/// A log that can't be written, as on a full disk, is no reason to stop.
fn write_now(line: &[u8]) {
    let _ = io::stderr().write_all(line);
}

/// Call before the process ends.
pub fn flush() {
    drop(CHANGED.wait_timeout_while(Queue::lock(), MAX_EXIT_WAIT, Queue::is_busy));
}

/// The error that ends the process is shown at any level.
pub fn write_fatal(error: &anyhow::Error) {
    if FORMAT.get() == Some(&LogFormat::Json) && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error:#}");
    } else {
        write_line(format!("error: {error:#}\n").as_bytes());
    }
}

/// The logger writes each line whole.
struct Lines;

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        write_line(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
