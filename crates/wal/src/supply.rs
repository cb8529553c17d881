//! The background thread that keeps segments ready for the writer and takes released ones back.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fs, io};

use storage::{Result, StorageError};

use crate::disk::{self, cannot};
use crate::manifest::Manifest;
use crate::{Position, SEGMENT_BYTES, ballast};

/// Unused segments that are always kept: one in reserve for a full disk, and one to move on to.
const MIN_SPARES: u32 = 2;

/// Released segments are reused up to this many unused ones, and deleted beyond.
const MAX_SPARES: u32 = 34;

/// Beyond the minimum, there is a spare only for each this much of the disk that is free.
const FREE_BYTES_PER_SPARE: u64 = 16 * SEGMENT_BYTES as u64;

/// Spares beyond the minimum are deleted when the writer stays in one segment this long.
const IDLE_AFTER: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 10 });

/// A writer that wants segments faster than this has large batches. For those, filling a segment ahead
/// would take more of the disk than it saves.
const FAST_WRITER: Duration = Duration::from_millis(500);

/// A shorter burst does not count, because the small batches after it would pay for it.
const FAST_STREAK: u32 = 3;

const FILL_REST: Duration = Duration::from_millis(1);

const FULL_DISK_RETRY: Duration = Duration::from_millis(200);

/// Tells the space left on the disk of a directory. Tests pass a disk that they can fill.
pub type FreeBytes = Box<dyn Fn(&Path) -> io::Result<u64> + Send>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ballast {
    Held,
    /// The disk has refused a write.
    ToDrop,
    /// Dropped for such a write, so the free room is all that the log can still use.
    Dropped,
    Missing,
}

struct State {
    /// Segments below this are released.
    keep_from: u32,
    /// The writer uses no segment from here on without raising this first.
    wanted_end: u32,
    /// Segments below this are on disk and in the manifest.
    ready_end: u32,
    /// Whether the spares beyond `wanted_end` are to be deleted.
    trim: bool,
    ballast: Ballast,
    /// As last measured.
    free_bytes: u64,
    /// Why the log [`State::is_short`].
    disk_full: Option<StorageError>,
    /// Whether the writer waits for another look at a disk that was full.
    retry: bool,
    failure: Option<StorageError>,
    stop: bool,
}

impl State {
    fn is_short(&self) -> bool {
        self.ready_end < self.wanted_end || self.ballast != Ballast::Held
    }

    fn note_refused_write(&mut self, error: &StorageError) {
        (self.ballast, self.disk_full) = (Ballast::ToDrop, Some(error.clone()));
    }
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

const NO_PANIC: &str = "nothing panics while holding the lock";

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect(NO_PANIC)
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }
}

/// The writer's handle on the thread.
pub struct Supply {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Supply {
    pub fn start(dir: &Path, manifest: Manifest, tail_segment: u32, free_bytes: FreeBytes) -> Result<Self> {
        let state = State {
            keep_from: manifest.segments.start,
            wanted_end: tail_segment + 1 + MIN_SPARES,
            ready_end: manifest.segments.end,
            trim: false,
            ballast: if ballast::exists(dir) { Ballast::Held } else { Ballast::Missing },
            free_bytes: 0,
            disk_full: None,
            retry: false,
            failure: None,
            stop: false,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let worker = Worker {
            dir: dir.to_owned(),
            manifest,
            free_bytes,
            shared: shared.clone(),
            created: None,
            fast_streak: 0,
        };
        let thread = thread::Builder::new().name("log-segments".into()).spawn(|| worker.run());
        Ok(Self { shared, thread: Some(thread.map_err(cannot("start the thread for", dir))?) })
    }

    /// Waits until the segments of a batch are ready, and one more unless the disk is full and the
    /// batch `may_use_reserve`.
    pub fn claim(&self, segments: Range<u32>, may_use_reserve: bool) -> Result<()> {
        let mut state = self.shared.lock();
        if state.wanted_end < segments.end + MIN_SPARES {
            state.wanted_end = segments.end + MIN_SPARES;
            self.shared.changed.notify_all();
        }
        let mut retried = false;
        loop {
            if let Some(failure) = &state.failure {
                return Err(failure.clone());
            }
            let reserve = u32::from(!may_use_reserve || state.disk_full.is_none());
            if state.ready_end >= segments.end + reserve {
                return Ok(());
            }
            if !retried {
                (retried, state.retry) = (true, true);
                self.shared.changed.notify_all();
            } else if let Some(error) = state.disk_full.clone().filter(|_| !state.retry) {
                // Gives back what was made for this batch alone: the stores need room to flush.
                (state.wanted_end, state.trim) = (segments.start + 1 + MIN_SPARES, true);
                self.shared.changed.notify_all();
                return Err(error);
            }
            state = self.shared.changed.wait(state).expect(NO_PANIC);
        }
    }

    pub fn release_before(&self, segment: u32) {
        if segment > self.shared.lock().keep_from {
            self.shared.update(|state| state.keep_from = segment);
        }
    }

    /// The disk had no room to overwrite a segment.
    pub fn note_refused_write(&self, error: &StorageError) {
        self.shared.update(|state| state.note_refused_write(error));
    }

    pub fn writable_bytes(&self, from: Position) -> u64 {
        let state = self.shared.lock();
        let segments = u64::from(state.ready_end.saturating_sub(from.segment));
        let ready_bytes = (segments * u64::from(SEGMENT_BYTES)).saturating_sub(from.offset.into());
        match state.ballast {
            Ballast::Held | Ballast::Missing => ready_bytes,
            Ballast::Dropped => ready_bytes.min(state.free_bytes),
            Ballast::ToDrop => 0,
        }
    }

    pub fn is_disk_full(&self) -> bool {
        self.shared.lock().disk_full.is_some()
    }
}

impl Drop for Supply {
    fn drop(&mut self) {
        self.shared.update(|state| state.stop = true);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

enum Job {
    DropBallast,
    RestoreBallast,
    Recycle { before: u32, wanted_end: u32 },
    Create,
    Trim { end: u32 },
}

struct Worker {
    dir: PathBuf,
    manifest: Manifest,
    free_bytes: FreeBytes,
    shared: Arc<Shared>,
    /// When the last segment beyond the first spares was made.
    created: Option<Instant>,
    fast_streak: u32,
}

impl Worker {
    fn run(mut self) {
        while let Some(job) = self.next_job() {
            let outcome = match job {
                Job::DropBallast => self.drop_ballast(),
                Job::RestoreBallast => self.restore_ballast(),
                Job::Recycle { before, wanted_end } => self.recycle(before, wanted_end),
                Job::Create => self.create(),
                Job::Trim { end } => self.trim(end),
            };
            if let Err(error) = outcome {
                return self.shared.update(|state| state.failure = Some(error));
            }
        }
    }

    fn next_job(&self) -> Option<Job> {
        let mut state = self.shared.lock();
        while !state.stop {
            if state.ballast == Ballast::ToDrop {
                return Some(Job::DropBallast);
            }
            if state.keep_from > self.manifest.segments.start {
                return Some(Job::Recycle { before: state.keep_from, wanted_end: state.wanted_end });
            }
            let is_short = state.is_short();
            if is_short && (state.disk_full.is_none() || state.retry) {
                return Some(if state.ballast == Ballast::Held { Job::Create } else { Job::RestoreBallast });
            }
            if !is_short {
                (state.disk_full, state.retry) = (None, false);
            }
            if std::mem::take(&mut state.trim) && state.ready_end > state.wanted_end {
                state.ready_end = state.wanted_end;
                return Some(Job::Trim { end: state.ready_end });
            }
            let patience = if is_short { FULL_DISK_RETRY } else { IDLE_AFTER };
            let (woken, wait) = self.shared.changed.wait_timeout(state, patience).expect(NO_PANIC);
            state = woken;
            state.retry |= wait.timed_out() && is_short;
            state.trim |= wait.timed_out() && !is_short;
        }
        None
    }

    /// Repeats a step for as long as the disk has no room for it. Until the manifest is stored, a crash may bring
    /// back the old or the new one, so no other job may touch a segment meanwhile.
    fn insist(&mut self, step: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let error = match step(self) {
                Err(error) if error.is_disk_full() && !self.shared.lock().stop => error,
                outcome => return outcome,
            };
            self.shared.update(|state| {
                state.note_refused_write(&error);
                state.retry = false;
            });
            self.drop_ballast()?;
            let is_idle = |state: &mut State| !state.retry && !state.stop;
            drop(self.shared.changed.wait_timeout_while(self.shared.lock(), FULL_DISK_RETRY, is_idle));
        }
    }

    fn list(&mut self, segments: Range<u32>) -> Result<()> {
        self.insist(|worker| worker.manifest.store(segments.clone()))
    }

    fn delete(&mut self, number: u32) -> Result<()> {
        self.insist(|worker| disk::delete_segment(&worker.dir, number))
    }

    fn drop_ballast(&self) -> Result<()> {
        ballast::drop_ballast(&self.dir);
        self.measure()?;
        self.shared.lock().ballast = Ballast::Dropped;
        Ok(())
    }

    fn restore_ballast(&self) -> Result<()> {
        let created = self.check_room(ballast::NEEDED_BYTES).and_then(|()| ballast::create(&self.dir));
        if self.had_room(created)? {
            self.shared.update(|state| {
                if state.ballast != Ballast::ToDrop {
                    state.ballast = Ballast::Held;
                }
            });
        }
        Ok(())
    }

    fn recycle(&mut self, before: u32, wanted_end: u32) -> Result<()> {
        let Range { start, mut end } = self.manifest.segments;
        self.list(before..end)?;
        let extra_spares = (self.measure()? / FREE_BYTES_PER_SPARE).min((MAX_SPARES - MIN_SPARES).into());
        let max_end = wanted_end + extra_spares as u32;
        self.shared.lock().trim |= end > max_end + MIN_SPARES;
        for number in start..before {
            let path = disk::segment_path(&self.dir, number);
            // A rename can fail on a full disk, where deleting still works.
            if end < max_end && fs::rename(path, disk::segment_path(&self.dir, end)).is_ok() {
                end += 1;
            } else {
                self.delete(number)?;
            }
        }
        self.publish(end)
    }

    fn create(&mut self) -> Result<()> {
        let number = self.manifest.segments.end;
        let is_fast = self.created.is_some_and(|created| created.elapsed() <= FAST_WRITER);
        self.fast_streak = if is_fast { self.fast_streak + 1 } else { 0 };
        let fills = self.fast_streak < FAST_STREAK;
        self.created = (number >= MIN_SPARES).then(Instant::now);
        // Unless the writer waits for this segment, its own syncs come first.
        let rest = || {
            if !is_fast && !self.shared.lock().retry {
                thread::sleep(FILL_REST)
            }
        };
        let room = self.check_room(SEGMENT_BYTES.into());
        let created = room.and_then(|()| disk::create_segment(&self.dir, number, fills, rest));
        if self.had_room(created)? { self.publish(number + 1) } else { Ok(()) }
    }

    /// If not, tells the writer.
    fn had_room(&self, outcome: Result<()>) -> Result<bool> {
        match outcome {
            Ok(()) => Ok(true),
            Err(error) if error.is_disk_full() => {
                self.shared.update(|state| (state.disk_full, state.retry) = (Some(error), false));
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    fn measure(&self) -> Result<u64> {
        let free_bytes = (self.free_bytes)(&self.dir).map_err(cannot("measure", &self.dir))?;
        self.shared.lock().free_bytes = free_bytes;
        Ok(free_bytes)
    }

    /// Asks first, because each doomed attempt would take the last free bytes from other writers.
    fn check_room(&self, bytes: u64) -> Result<()> {
        if self.measure()? < bytes {
            return Err(cannot("extend the log in", &self.dir)(rustix::io::Errno::NOSPC.into()));
        }
        Ok(())
    }

    fn trim(&mut self, end: u32) -> Result<()> {
        let listed = self.manifest.segments.clone();
        self.list(listed.start..end)?;
        (end..listed.end).try_for_each(|number| self.delete(number))
    }

    /// Hands the segments below `end` to the writer.
    fn publish(&mut self, end: u32) -> Result<()> {
        self.insist(|worker| disk::sync(&worker.dir))?;
        self.list(self.manifest.segments.start..end)?;
        self.shared.update(|state| {
            state.ready_end = end;
            if !state.is_short() {
                state.disk_full = None;
            } else if state.disk_full.is_some() {
                state.retry = true;
            }
        });
        Ok(())
    }
}
