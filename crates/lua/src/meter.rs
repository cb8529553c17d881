//! Counts a script's work and memory, gives the host its pauses, and stops the script at a limit.
//!
//! The unit of work is one Lua instruction, taken as 5 ns. An instruction that costs more calls the hook more
//! often: see `build/patches/3-count-work.patch`.

use std::cell::{Cell, RefCell};

use mlua::{Error, Function, Lua, Result};

use crate::bridge;

pub const MAX_MEMORY_BYTES: usize = 256 << 20;
/// What reading one row counts as.
pub const ROW_WORK: usize = 100;

/// About 5 s.
pub(crate) const RUN_WORK: usize = 1_000_000_000;
/// Loading a library can't pause.
pub(crate) const LOAD_WORK: usize = 5_000_000;
/// A script that has done less is only waiting for a row, and is not worth killing.
const LONG_WORK: usize = 1_000_000;
/// What a value costs that passes between Lua and Rust.
pub(crate) const VALUE_WORK: usize = 20;
pub(crate) const HOOK_INSTRUCTIONS: u32 = 200;

const PAUSE_WORK: usize = 10_000;
/// The most for one step that can't pause.
const STEP_WORK: usize = 50_000_000;
/// More pauses in a row than this tell the host nothing new.
const MOST_PAUSES: usize = 100;
const COPIED_BYTES_PER_WORK: usize = 16;

/// Why a script must end. No `pcall` catches it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Interrupted,
    Time,
    Memory,
    Stack,
    Killed,
}

#[derive(Default)]
pub(crate) struct Meter {
    /// The way to the host, while a script runs.
    pub bridge: RefCell<Option<Function>>,
    work_left: Cell<usize>,
    work_since_pause: Cell<usize>,
    stopped: Cell<Option<Stop>>,
}

impl Meter {
    pub fn start(&self, work: usize) {
        self.work_left.set(work);
        self.work_since_pause.set(0);
        self.stopped.set(None);
    }

    pub fn has_run_long(&self) -> bool {
        RUN_WORK - self.work_left.get() > LONG_WORK
    }

    pub fn stopped(&self) -> Option<Stop> {
        self.stopped.get()
    }

    /// The first reason stands. Returns the error to unwind with.
    pub fn stop(&self, reason: Stop) -> Error {
        self.stopped.set(self.stopped.get().or(Some(reason)));
        Error::runtime("the script is stopped")
    }

    pub fn spend(&self, work: usize) -> Result<()> {
        match self.work_left.get().checked_sub(work) {
            Some(left) if self.stopped().is_none() => self.work_left.set(left),
            _ => return Err(self.stop(Stop::Time)),
        }
        self.pause_after(work)
    }

    /// Before work that can't pause.
    pub fn spend_at_once(&self, work: usize) -> Result<()> {
        if work > STEP_WORK { Err(self.stop(Stop::Time)) } else { self.spend(work) }
    }

    /// For one value that holds this many bytes.
    pub fn spend_on_value(&self, bytes: usize) -> Result<()> {
        self.spend(VALUE_WORK + bytes / COPIED_BYTES_PER_WORK)
    }

    /// For what is built outside Lua's allocator.
    pub fn check_size(&self, bytes: usize) -> Result<()> {
        if bytes > resp::size_limit(MAX_MEMORY_BYTES) { Err(self.stop(Stop::Memory)) } else { Ok(()) }
    }

    fn pause_after(&self, work: usize) -> Result<()> {
        let work = self.work_since_pause.get() + work;
        self.work_since_pause.set(work % PAUSE_WORK);
        if work < PAUSE_WORK {
            return Ok(());
        }
        let Some(bridge) = self.bridge.borrow().clone() else { return Ok(()) };
        // Unless a reason is set, the call failed for want of stack. The script must not go on without pauses.
        bridge.call((bridge::PAUSE, MOST_PAUSES.min(work / PAUSE_WORK))).map_err(|_| self.stop(Stop::Stack))
    }
}

impl Stop {
    /// The reply, unless the host stopped the script.
    pub fn text(self) -> Option<String> {
        let cause = match self {
            Self::Interrupted => return None,
            Self::Time => "Script exceeded the time limit".into(),
            Self::Memory => format!(
                "Script exceeded the memory limit of {} MiB",
                resp::size_limit(MAX_MEMORY_BYTES) >> 20
            ),
            Self::Stack => "Script exceeded the stack limit".into(),
            Self::Killed => "Script killed by user with SCRIPT KILL or FUNCTION KILL".into(),
        };
        Some(format!("ERR {cause}; nothing was written"))
    }
}

/// Runs `work` with the allocator's limit off, which spares `mlua` a protected call for each value. The work
/// must run no Lua code, and keep to the limit by itself.
pub(crate) fn without_memory_limit<T>(lua: &Lua, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let limit = lua.set_memory_limit(0)?;
    let result = work();
    lua.set_memory_limit(limit)?;
    result
}
