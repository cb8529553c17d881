//! Decides where the log is written.
//!
//! On a fast disk, handing a batch to a thread and back costs more than the loop could do meanwhile, so
//! the loop writes it, unless the node has other work for that time. Otherwise the writer is lent to a thread, and the loop goes on.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use bytes::Bytes;
use storage::Result;
use wal::{LogWriter, Position};

use super::{Handle, Input};

/// The loop itself writes a batch if both the average sync and the batch are below these.
const MAX_INLINE_SYNC: Duration = Duration::from_millis(2);
const MAX_INLINE_BYTES: usize = 64 << 10;
/// The span of the exponential moving average, in syncs.
const AVERAGED_SYNCS: u32 = 16;

const SEAL_AFTER_IDLE_MS: u64 = 500;
const FULL_DISK_RETRY: Duration = Duration::from_millis(100);
/// On a full disk, deletions leave this much of the log alone. Elections need it, and reads need a leader.
const ELECTION_RESERVE_BYTES: u64 = wal::SEGMENT_BYTES as u64 / 2;

enum Task {
    Append(Vec<Bytes>),
    Seal,
}

impl Task {
    fn is_small(&self) -> bool {
        match self {
            Self::Append(batch) => batch.iter().map(Bytes::len).sum::<usize>() < MAX_INLINE_BYTES,
            Self::Seal => true,
        }
    }
}

struct Writer {
    log: LogWriter,
    average_sync: Duration,
}

impl Writer {
    fn has_reserve(&self) -> bool {
        self.log.has_room() || self.log.ready_bytes() >= ELECTION_RESERVE_BYTES
    }

    /// Returns where a batch went.
    fn perform(&mut self, task: &Task) -> Result<Option<Position>> {
        let Task::Append(batch) = task else {
            // A log without a seal is valid too.
            return self
                .log
                .seal()
                .map(|()| None)
                .or_else(|error| if error.is_disk_full() { Ok(None) } else { Err(error) });
        };
        let start = Instant::now();
        let position = self.log.append(batch)?;
        if task.is_small() {
            self.average_sync = (self.average_sync * (AVERAGED_SYNCS - 1) + start.elapsed()) / AVERAGED_SYNCS;
        }
        Ok(Some(position))
    }
}

/// The writer, back from its thread.
pub struct Returned {
    writer: Writer,
    outcome: Result<Option<Position>>,
}

/// What must cross between the loop and the thread while the thread has the writer.
#[derive(Default)]
struct Shared {
    /// Releasing segments may be the only thing that makes room on a full disk.
    release_before: AtomicU32,
    is_disk_full: AtomicBool,
    has_reserve: AtomicBool,
}

pub struct Log {
    /// None while the thread has it.
    writer: Option<Writer>,
    waiting: Option<Task>,
    seal_at_ms: Option<u64>,
    shared: Arc<Shared>,
    thread: Sender<(Writer, Task)>,
}

impl Log {
    pub fn new(log: LogWriter, handle: Handle) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let (thread, tasks) = mpsc::channel();
        let for_thread = shared.clone();
        thread::Builder::new().name("log".into()).spawn(move || {
            for (mut writer, task) in tasks {
                let outcome = perform_when_there_is_room(&mut writer, &task, &for_thread, &handle);
                handle.send(Input::LogReturned(Box::new(Returned { writer, outcome })));
            }
        })?;
        let writer = Some(Writer { log, average_sync: Duration::ZERO });
        Ok(Self { writer, waiting: None, seal_at_ms: None, shared, thread })
    }

    pub fn submit(&mut self, batch: Vec<Bytes>, now_ms: u64) {
        assert!(self.waiting.replace(Task::Append(batch)).is_none(), "the node has one batch out at a time");
        self.seal_at_ms = Some(now_ms + SEAL_AFTER_IDLE_MS);
    }

    /// When `write` has something to do.
    pub fn due_ms(&self) -> Option<u64> {
        self.writer.as_ref().and(self.waiting.as_ref().map(|_| 0).or(self.seal_at_ms))
    }

    /// Starts what is due. Returns the position of a batch that is already synced.
    pub fn write(&mut self, now_ms: u64, has_other_work: impl FnOnce() -> bool) -> Result<Option<Position>> {
        let Some(writer) = &mut self.writer else { return Ok(None) };
        let seal = || self.seal_at_ms.take_if(|&mut at_ms| at_ms <= now_ms).map(|_| Task::Seal);
        let Some(task) = self.waiting.take().or_else(seal) else { return Ok(None) };
        if writer.average_sync < MAX_INLINE_SYNC
            && task.is_small()
            && writer.log.has_room()
            && !has_other_work()
        {
            match writer.perform(&task) {
                Err(error) if error.is_disk_full() => {}
                outcome => return outcome,
            }
        }
        self.shared.is_disk_full.store(!writer.log.has_room(), Relaxed);
        self.shared.has_reserve.store(writer.has_reserve(), Relaxed);
        let writer = self.writer.take().expect("checked above");
        self.thread.send((writer, task)).expect("the log thread runs as long as the loop");
        Ok(None)
    }

    /// Returns the position of the batch that the thread synced.
    pub fn take_back(&mut self, Returned { writer, outcome }: Returned) -> Result<Option<Position>> {
        self.writer.insert(writer).log.release_before(self.shared.release_before.load(Relaxed));
        outcome
    }

    pub fn release_before(&mut self, segment: u32) {
        self.shared.release_before.fetch_max(segment, Relaxed);
        if let Some(writer) = &mut self.writer {
            writer.log.release_before(segment);
        }
    }

    pub fn is_disk_full(&self) -> bool {
        self.writer
            .as_ref()
            .map_or_else(|| self.shared.is_disk_full.load(Relaxed), |writer| !writer.log.has_room())
    }

    /// Whether deletions may be logged although the disk is full.
    pub fn has_reserve(&self) -> bool {
        self.writer.as_ref().map_or_else(|| self.shared.has_reserve.load(Relaxed), Writer::has_reserve)
    }

    pub fn is_writing(&self) -> bool {
        self.writer.is_none()
    }

    /// Call before the process exits.
    pub fn seal(&mut self) -> Result<()> {
        self.writer.as_mut().map_or(Ok(None), |writer| writer.perform(&Task::Seal)).map(drop)
    }
}

fn perform_when_there_is_room(
    writer: &mut Writer,
    task: &Task,
    shared: &Shared,
    handle: &Handle,
) -> Result<Option<Position>> {
    loop {
        match handle.watch_append(|| writer.perform(task)) {
            Err(error) if error.is_disk_full() => {}
            outcome => return outcome,
        }
        if shared.has_reserve.swap(false, Relaxed) | !shared.is_disk_full.swap(true, Relaxed) {
            handle.wake();
        }
        thread::sleep(FULL_DISK_RETRY);
        writer.log.release_before(shared.release_before.load(Relaxed));
    }
}
