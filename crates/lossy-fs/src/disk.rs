//! The device under the files. One thread serves its requests while another makes it misbehave.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use crate::files::WHOLE_FILE;
use crate::{Files, Inode, Result, Survival};

/// Reaches programs as `EIO`.
const FAILURE: ErrorKind = ErrorKind::Other;
const NO_PANIC: &str = "nothing panics while holding the lock";

/// A kind of sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncPoint {
    /// The one that ends a write with `O_DSYNC`.
    Write,
    /// `fsync` or `fdatasync` of a file or a directory whose path ends like this.
    Of(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The disk hangs, with all that the sync should store still unsynced.
    Hang,
    Failure,
    /// A sync reports success and stores nothing, as if the program had left it out.
    SkippedSync,
}

/// What a program asks of a file or a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Read,
    Write,
    /// Also the one that ends a write with `O_DSYNC`.
    Sync,
    Rename,
    Remove,
}

type Watcher = Box<dyn FnMut(Action, &Path, &mut Files) -> Option<Mishap> + Send>;

/// What a disk has been through.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub power_losses: u64,
    pub lost_sectors: u64,
    pub lost_entries: u64,
    pub failed_syncs: u64,
    /// By the name of the thread that asked.
    renames: BTreeMap<String, u64>,
}

impl Tally {
    /// By the threads whose names start like this.
    pub fn renames_by(&self, thread: &str) -> u64 {
        self.renames.iter().filter(|(name, _)| name.starts_with(thread)).map(|(_, count)| count).sum()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Working,
    Hung,
    Off,
}

struct State {
    files: Files,
    mode: Mode,
    trap: Option<(SyncPoint, Mishap)>,
    watcher: Option<Watcher>,
    ignores_dsync: bool,
    allows_direct: bool,
    tally: Tally,
}

impl State {
    fn ask_watcher(&mut self, action: Action, inode: Inode) -> Option<Mishap> {
        let watcher = self.watcher.as_mut()?;
        watcher(action, &self.files.path(inode), &mut self.files)
    }
}

#[derive(Clone)]
pub struct Disk(Arc<(Mutex<State>, Condvar)>);

impl Disk {
    pub fn new(seed: u64) -> Self {
        let state = State {
            files: Files::new(seed),
            mode: Mode::Working,
            trap: None,
            watcher: None,
            ignores_dsync: false,
            allows_direct: true,
            tally: Tally::default(),
        };
        Self(Arc::new((Mutex::new(state), Condvar::new())))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.0.lock().expect(NO_PANIC)
    }

    fn set_mode(&self, mode: Mode) {
        let mut state = self.lock();
        (state.mode, state.trap) = (mode, None);
        self.0.1.notify_all();
    }

    /// Every request waits from now on.
    pub fn hang(&self) {
        self.set_mode(Mode::Hung);
    }

    /// Every request fails without effect, also one that hangs. A killed process ends only once it has its answer.
    pub fn switch_off(&self) {
        self.set_mode(Mode::Off);
    }

    /// Ends every fault but a lack of room.
    pub fn work(&self) {
        self.set_mode(Mode::Working);
    }

    /// Lets the next such sync meet the mishap.
    pub fn set_trap(&self, point: SyncPoint, mishap: Mishap) {
        self.lock().trap = Some((point, mishap));
    }

    /// Shows every action to `watcher` just before it is carried out, and lets it meet the mishap returned.
    pub fn watch(&self, watcher: impl FnMut(Action, &Path, &mut Files) -> Option<Mishap> + Send + 'static) {
        self.lock().watcher = Some(Box::new(watcher));
    }

    pub fn has_trap(&self) -> bool {
        self.lock().trap.is_some()
    }

    /// Makes it a disk that lies, on which no program can keep its promises.
    pub fn ignore_dsync(&self) {
        self.lock().ignores_dsync = true;
    }

    /// Makes it a file system without `O_DIRECT`.
    pub fn refuse_direct(&self) {
        self.lock().allows_direct = false;
    }

    pub fn allows_direct(&self) -> bool {
        self.lock().allows_direct
    }

    pub fn lose_power(&self, survival: Survival) {
        let State { files, tally, .. } = &mut *self.lock();
        let lost = files.lose_power(survival);
        tally.power_losses += 1;
        tally.lost_sectors += lost.sectors;
        tally.lost_entries += lost.entries;
    }

    pub fn tally(&self) -> Tally {
        self.lock().tally.clone()
    }

    pub fn note_rename(&self, thread: &str) {
        *self.lock().tally.renames.entry(thread.into()).or_default() += 1;
    }

    /// Reaches the files whatever state the disk is in.
    pub fn inspect<T>(&self, action: impl FnOnce(&mut Files) -> T) -> T {
        action(&mut self.lock().files)
    }

    /// Carries out a program's request.
    pub fn serve<T>(&self, request: impl FnOnce(&mut Files) -> Result<T>) -> Result<T> {
        request(&mut self.wait_out_hang(self.lock())?.files)
    }

    /// Carries out a request that a watcher sees.
    pub fn perform<T>(
        &self,
        action: Action,
        inode: Inode,
        request: impl FnOnce(&mut Files) -> Result<T>,
    ) -> Result<T> {
        let mut state = self.wait_out_hang(self.lock())?;
        match state.ask_watcher(action, inode) {
            Some(Mishap::Failure) => return Err(FAILURE),
            Some(Mishap::Hang) => state.mode = Mode::Hung,
            Some(Mishap::SkippedSync) | None => {}
        }
        request(&mut self.wait_out_hang(state)?.files)
    }

    fn wait_out_hang<'a>(&self, state: MutexGuard<'a, State>) -> Result<MutexGuard<'a, State>> {
        let state = self.0.1.wait_while(state, |state| state.mode == Mode::Hung).expect(NO_PANIC);
        if state.mode == Mode::Off { Err(FAILURE) } else { Ok(state) }
    }

    pub fn sync(&self, inode: Inode) -> Result<()> {
        self.spring_or_sync(inode, WHOLE_FILE, false, |point, files| {
            matches!(point, SyncPoint::Of(end) if files.path(inode).to_string_lossy().ends_with(end))
        })
    }

    /// Ends a write with `O_DSYNC`, which covers only its own bytes.
    pub fn sync_write(&self, inode: Inode, bytes: Range<usize>, is_direct: bool) -> Result<()> {
        let bytes = if self.lock().ignores_dsync { 0..0 } else { bytes };
        self.spring_or_sync(inode, bytes, is_direct, |point, _| point == SyncPoint::Write)
    }

    fn spring_or_sync(
        &self,
        inode: Inode,
        bytes: Range<usize>,
        is_direct: bool,
        is_at: impl FnOnce(SyncPoint, &Files) -> bool,
    ) -> Result<()> {
        let mut guard = self.wait_out_hang(self.lock())?;
        let watched = guard.ask_watcher(Action::Sync, inode);
        let State { files, mode, trap, tally, .. } = &mut *guard;
        match trap.take_if(|(point, _)| is_at(*point, files)).map(|(_, mishap)| mishap).or(watched) {
            Some(Mishap::Failure) => {
                files.fail_sync(inode, bytes, is_direct);
                tally.failed_syncs += 1;
                return Err(FAILURE);
            }
            Some(Mishap::Hang) => *mode = Mode::Hung,
            Some(Mishap::SkippedSync) => return Ok(()),
            None => files
                .check_room_for_metadata()
                .inspect_err(|_| files.fail_sync(inode, bytes.clone(), is_direct))?,
        }
        self.wait_out_hang(guard)?.files.sync(inode, bytes)
    }
}
