//! The one log writer that all workers share, and where it runs.
//!
//! On a fast disk, handing a batch to a thread and back costs more than a loop could do meanwhile, so the loop writes
//! it, unless the node has other work for that time. Otherwise a thread does, and joins the batches that wait.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex, MutexGuard};
use process::threads;
use protocol::MAIN_WORKER;
use storage::Result;
use wal::{LogWriter, Position};

use super::{Handle, Input, MainInput};

/// A loop itself writes a batch if both the average sync and the batch are below these.
const MAX_INLINE_SYNC: Duration = Duration::from_millis(2);
const MAX_INLINE_BYTES: usize = 64 << 10;
/// The span of the exponential moving average, in syncs.
const AVERAGED_SYNCS: u32 = 16;
/// A batch is read back whole for any entry in it, and a full disk keeps room only for batches up to this size.
const MAX_JOINED_BYTES: usize = 4 << 20;

const SEAL_AFTER_IDLE: Duration = Duration::from_millis(500);
const FULL_DISK_RETRY: Duration = Duration::from_millis(100);
/// On a full disk, deletions leave this much of the log alone. Elections need it, and reads need a leader.
const ELECTION_RESERVE_BYTES: u64 = wal::SEGMENT_BYTES as u64 / 2;

struct Writer {
    log: LogWriter,
    average_sync: Duration,
    /// When a batch was last written, unless the log was sealed since.
    appended: Option<Instant>,
}

impl Writer {
    fn has_reserve(&self) -> bool {
        self.log.has_room() || self.log.ready_bytes() >= ELECTION_RESERVE_BYTES
    }

    fn append(&mut self, batch: &[Bytes]) -> Result<Position> {
        let start = Instant::now();
        let position = self.log.append(batch)?;
        let end = *self.appended.insert(Instant::now());
        if size_of_batch(batch) < MAX_INLINE_BYTES {
            self.average_sync = (self.average_sync * (AVERAGED_SYNCS - 1) + (end - start)) / AVERAGED_SYNCS;
        }
        Ok(position)
    }

    fn seal(&mut self) -> Result<()> {
        self.appended = None;
        // A log without a seal is valid too.
        self.log.seal().or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
    }
}

fn size_of_batch(batch: &[Bytes]) -> usize {
    batch.iter().map(Bytes::len).sum()
}

struct Queue {
    /// None while it is in use, and after the log is closed.
    writer: Option<Writer>,
    /// Each with its worker.
    batches: VecDeque<(usize, Vec<Bytes>)>,
    is_closed: bool,
}

impl Queue {
    /// Returns one batch, and the worker and the offset of each of its parts.
    fn join_batches(&mut self, most_bytes: usize) -> (Vec<Bytes>, Vec<(usize, u32)>) {
        let (mut joined, mut parts, mut bytes) = (Vec::new(), Vec::new(), 0);
        while let Some((worker, batch)) = self
            .batches
            .pop_front_if(|(_, batch)| parts.is_empty() || bytes + size_of_batch(batch) <= most_bytes)
        {
            parts.push((worker, bytes as u32));
            bytes += size_of_batch(&batch);
            joined.extend(batch);
        }
        (joined, parts)
    }
}

pub struct Log {
    queue: Mutex<Queue>,
    has_batches: Condvar,
    handle: Handle,
    /// Releasing segments may be the only thing that makes room on a full disk.
    release_before: AtomicU32,
    /// These stand in for the writer while it is in use.
    is_disk_full: AtomicBool,
    has_reserve: AtomicBool,
}

impl Log {
    pub fn start(log: LogWriter, handle: Handle) -> anyhow::Result<Arc<Self>> {
        let writer = Some(Writer { log, average_sync: Duration::ZERO, appended: None });
        let queue = Mutex::new(Queue { writer, batches: VecDeque::new(), is_closed: false });
        let (has_batches, release_before, is_disk_full, has_reserve) = Default::default();
        let log = Arc::new(Self { queue, has_batches, handle, release_before, is_disk_full, has_reserve });
        let own = log.clone();
        threads::spawn("log", move || {
            if let Err(failure) = own.serve() {
                own.handle.send(MainInput::Failure(failure.into()));
            }
        })?;
        Ok(log)
    }

    /// Returns the position of a batch that is already synced. For any other, the worker gets [`Input::LogSynced`].
    pub fn write(
        &self,
        worker: usize,
        batch: Vec<Bytes>,
        has_other_work: impl FnOnce() -> bool,
    ) -> Result<Option<Position>> {
        let mut queue = self.queue.lock();
        let is_quick = |writer: &Writer| writer.average_sync < MAX_INLINE_SYNC && writer.log.has_room();
        if queue.batches.is_empty()
            && queue.writer.as_ref().is_some_and(is_quick)
            && size_of_batch(&batch) < MAX_INLINE_BYTES
            && !has_other_work()
        {
            match self.with_writer(&mut queue, |writer| writer.append(&batch)) {
                Err(error) if error.is_disk_full() => {}
                outcome => {
                    if !queue.batches.is_empty() {
                        self.has_batches.notify_one();
                    }
                    return outcome.map(Some);
                }
            }
            // Until it is written again, a crash may or may not bring it back.
            queue.batches.push_front((worker, batch));
        } else {
            queue.batches.push_back((worker, batch));
        }
        self.has_batches.notify_one();
        Ok(None)
    }

    pub fn release_before(&self, segment: u32) {
        self.release_before.fetch_max(segment, Relaxed);
        if let Some(writer) = &mut self.queue.lock().writer {
            writer.log.release_before(segment);
        }
    }

    /// Whether the disk is full, and whether deletions may be logged all the same.
    pub fn room(&self) -> (bool, bool) {
        match &self.queue.lock().writer {
            Some(writer) => (!writer.log.has_room(), writer.has_reserve()),
            None => (self.is_disk_full.load(Relaxed), self.has_reserve.load(Relaxed)),
        }
    }

    pub fn is_writing(&self) -> bool {
        let queue = self.queue.lock();
        queue.writer.is_none() || !queue.batches.is_empty()
    }

    /// No further batch is written. After a clean stop, it seals the log if that is idle.
    pub fn close(&self, is_clean: bool) -> Result<()> {
        let mut queue = self.queue.lock();
        queue.is_closed = true;
        // Dropping the writer would wait for its thread, which may hang on the disk.
        let mut writer = std::mem::ManuallyDrop::new(queue.writer.take());
        writer.as_mut().filter(|_| is_clean).map_or(Ok(()), Writer::seal)
    }

    fn with_writer<T>(&self, queue: &mut MutexGuard<Queue>, work: impl FnOnce(&mut Writer) -> T) -> T {
        let mut writer = queue.writer.take().expect("the caller has seen it");
        let has_room = writer.log.has_room();
        self.is_disk_full.store(!has_room, Relaxed);
        self.has_reserve.store(has_room || writer.has_reserve(), Relaxed);
        let outcome = MutexGuard::unlocked(queue, || {
            let outcome = work(&mut writer);
            writer.log.release_before(self.release_before.load(Relaxed));
            outcome
        });
        match queue.is_closed {
            true => std::mem::forget(writer),
            false => queue.writer = Some(writer),
        }
        outcome
    }

    fn serve(&self) -> Result<()> {
        let mut queue = self.queue.lock();
        loop {
            match &queue.writer {
                Some(writer) if !queue.batches.is_empty() => {
                    let most_bytes = if writer.log.has_room() { MAX_JOINED_BYTES } else { 0 };
                    let (batch, parts) = queue.join_batches(most_bytes);
                    let position = self
                        .with_writer(&mut queue, |writer| self.append_when_there_is_room(writer, &batch))?;
                    MutexGuard::unlocked(&mut queue, || {
                        drop(batch);
                        for (worker, offset) in parts {
                            self.handle.send_to(worker, Input::LogSynced(position, offset));
                        }
                    });
                }
                Some(writer) if writer.appended.is_some_and(|at| at.elapsed() >= SEAL_AFTER_IDLE) => {
                    self.with_writer(&mut queue, |writer| self.handle.watch_append(|| writer.seal()))?
                }
                writer => {
                    let idle = writer
                        .as_ref()
                        .and_then(|writer| writer.appended)
                        .map_or(Duration::ZERO, |at| at.elapsed());
                    self.has_batches.wait_for(&mut queue, SEAL_AFTER_IDLE.saturating_sub(idle));
                }
            }
        }
    }

    fn append_when_there_is_room(&self, writer: &mut Writer, batch: &[Bytes]) -> Result<Position> {
        loop {
            match self.handle.watch_append(|| writer.append(batch)) {
                Err(error) if error.is_disk_full() => {}
                outcome => return outcome,
            }
            if self.has_reserve.swap(false, Relaxed) | !self.is_disk_full.swap(true, Relaxed) {
                self.handle.wake(MAIN_WORKER);
            }
            thread::sleep(FULL_DISK_RETRY);
            writer.log.release_before(self.release_before.load(Relaxed));
        }
    }
}
