//! Lowers the limits on requests, replies and what a command holds, where memory is short.
//!
//! Memory is limited for a whole process, so this is one setting for the process. All limits shrink alike, which
//! keeps their proportions: what can be written can be read back.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// Any more, and the longest key would not fit in an argument.
pub const MAX_HALVINGS: u8 = 6;

static HALVINGS: AtomicU8 = AtomicU8::new(0);

pub fn halve_size_limits(times: u8) {
    HALVINGS.store(times.min(MAX_HALVINGS), Relaxed);
}

/// What holds in this process of a limit that is `full_size` with ample memory.
#[inline]
pub fn size_limit(full_size: usize) -> usize {
    full_size >> HALVINGS.load(Relaxed)
}
