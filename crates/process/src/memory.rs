//! The allocator, and how much memory the process holds.

use mimalloc::MiMalloc;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// How long freed memory stays resident. The allocator's default of seconds overshoots `--memory`.
const PURGE_DELAY_MS: std::ffi::c_long = 25;

/// Even that delay keeps tens of megabytes, which matters more than speed where memory `is_scarce`.
pub fn purge_promptly(is_scarce: bool) {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, if is_scarce { 0 } else { PURGE_DELAY_MS });
}

/// The allocator purges only while it is being used, so an idle process has to ask.
pub fn return_free(is_idle: bool) {
    mimalloc::collect(is_idle);
}

/// `None` on systems other than Linux.
pub fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"))?;
    kibibytes.parse::<u64>().ok().map(|kibibytes| kibibytes << 10)
}
