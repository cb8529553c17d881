//! The write-ahead log that all groups of a node share.
//!
//! The log stores opaque batches. It knows nothing of Raft.
//!
//! A batch is one or more *frames*, laid end to end over *segment* files that a background thread
//! writes ahead of use. Recovery rests on two rules:
//!
//! - A frame is synced before the next is begun, so only the last one can be torn.
//! - The *manifest* lists a segment from before its first frame until before its file is reused.
//!
//! `docs/internals/log-format.md` has the byte layout.

#![allow(unexpected_cfgs, reason = "cargo-fuzz sets `fuzzing`")]

mod background_reader;
mod ballast;
mod disk;
pub mod frame;
mod interface;
mod manifest;
mod reader;
mod recovery;
mod supply;
#[cfg(test)]
mod tests;
mod window;
mod writer;

use std::path::Path;

use bytes::Bytes;
use storage::Result;

pub use background_reader::BackgroundReader;
pub use ballast::drop_ballast;
pub use interface::*;
pub use reader::LogReader;
pub use writer::LogWriter;

/// The size of every segment file. This crate's unit tests and the fuzzer use tiny ones, to cross many edges.
pub const SEGMENT_BYTES: u32 = if cfg!(any(test, fuzzing)) { 64 << 10 } else { 16 << 20 };

/// Gets each batch of the log, oldest first.
pub type Replay<'a> = dyn FnMut(Position, Bytes) -> Result<()> + 'a;

/// Opens or creates the log in `dir` and replays it. What was replayed is durable once this returns, and the
/// log has this build's format.
///
/// The caller keeps other processes out of `dir`. After an error that `is_disk_full`, it may try again.
pub fn open(dir: &Path, replay: &mut Replay) -> Result<(LogWriter, LogReader)> {
    open_with(dir, Box::new(storage::free_bytes), replay)
}

/// Replays the log as [`open`] does, but leaves its format as it is, so that the build that wrote it can still open it.
pub fn read(dir: &Path, replay: &mut Replay) -> Result<()> {
    recovery::recover(dir, &manifest::Manifest::open(dir)?, replay).map(drop)
}

fn open_with(
    dir: &Path,
    free_bytes: supply::FreeBytes,
    replay: &mut Replay,
) -> Result<(LogWriter, LogReader)> {
    let mut manifest = manifest::Manifest::open(dir)?;
    let salt = manifest.salt;
    let tail = recovery::recover(dir, &manifest, replay)?;
    manifest.raise_format()?;
    let supply = supply::Supply::start(dir, manifest, tail.position.segment, free_bytes)?;
    Ok((LogWriter::resume(dir, salt, tail, supply)?, LogReader::new(dir, salt)))
}
