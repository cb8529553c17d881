//! What concerns the whole process: memory, logs, signals and how it ends.

use std::io::{self, Write};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use mimalloc::MiMalloc;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// How long freed memory stays resident. The allocator's default of seconds overshoots `--memory`.
const PURGE_DELAY_MS: std::ffi::c_long = 25;

pub fn purge_memory_promptly() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, PURGE_DELAY_MS);
}

/// The allocator purges only while it is being used, so an idle process has to ask.
pub fn return_free_memory(is_idle: bool) {
    mimalloc::collect(is_idle);
}

/// `None` on systems other than Linux.
pub fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"))?;
    kibibytes.parse::<u64>().ok().map(|kibibytes| kibibytes << 10)
}

pub fn fail(error: &anyhow::Error) -> ! {
    if LOG_FORMAT.get() == Some(&LogFormat::Json) && tracing::enabled!(tracing::Level::ERROR) {
        tracing::error!("{error:#}");
    } else {
        let _ = writeln!(io::stderr(), "error: {error:#}");
    }
    std::process::exit(1)
}

/// A node that lost a thread must not limp on, whatever the build's panic strategy.
pub fn exit_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(101);
    }));
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object per line
    Json,
}

static LOG_FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub fn log_to_stderr(format: LogFormat) -> Result<()> {
    let level = match std::env::var("RINGLEADER_LOG") {
        Ok(level) => level.parse().context("RINGLEADER_LOG is invalid")?,
        Err(_) => LevelFilter::INFO,
    };
    // A log that can't be written, as on a full disk, is no reason to stop.
    let logger = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    let logger = logger.with_max_level(level).with_target(false);
    match LOG_FORMAT.get_or_init(|| format) {
        LogFormat::Text => logger.init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
    Ok(())
}

/// Prints a line. A reader that has left, such as `head`, is not an error.
pub fn print(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Raises the soft limit on open files towards `wanted`, and returns the limit that holds.
pub fn raise_file_limit(wanted: u64) -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.unwrap_or(u64::MAX);
    let raised = wanted.min(maximum.unwrap_or(u64::MAX)).max(current);
    setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum }).map_or(current, |()| raised)
}

/// Catches SIGTERM and SIGINT from now on, and completes at the first. Call inside a runtime.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Asks on the terminal, and fails unless the answer is yes.
pub fn confirm(question: &str) -> anyhow::Result<()> {
    eprint!("{question} [y/N] ");
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    anyhow::ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
