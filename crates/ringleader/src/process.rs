//! What concerns the whole process: its allocator, its umask, its terminal and how it ends.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, thread};

use mimalloc::MiMalloc;
use rustix::fs::Mode;

use crate::logging;

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// How long freed memory stays resident. The allocator's default of seconds overshoots `--memory`.
const PURGE_DELAY_MS: std::ffi::c_long = 25;

/// Even that delay keeps tens of megabytes, which matters more than speed where memory `is_scarce`.
pub fn purge_memory_promptly(is_scarce: bool) {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, if is_scarce { 0 } else { PURGE_DELAY_MS });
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

/// Whatever the process writes holds data or secrets.
pub fn create_private_files() {
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
}

pub fn exit(status: i32) -> ! {
    logging::flush();
    std::process::exit(status)
}

/// A node that lost a thread must not limp on, whatever the build's panic strategy.
pub fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let mut report = format!("thread '{}' {panic}\n", thread::current().name().unwrap_or_default());
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            report += &backtrace.to_string();
        }
        logging::write_line(report.as_bytes());
        exit(101);
    }));
}

/// Replaces the program, which ends every thread and closes every file, but keeps the process for its supervisor.
pub fn start_over(variables: &[(&str, &str)]) -> io::Error {
    logging::flush();
    let mut arguments = env::args_os();
    let name = arguments.next().unwrap_or_default();
    match env::current_exe() {
        Ok(program) => {
            Command::new(program).arg0(name).args(arguments).envs(variables.iter().copied()).exec()
        }
        Err(error) => error,
    }
}

/// Prints a line. A reader that has left, such as `head`, is not an error.
pub fn print(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

/// Asks on the terminal, and fails unless the answer is yes.
pub fn confirm(question: &str) -> anyhow::Result<()> {
    eprint!("{question} [y/N] ");
    let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    anyhow::ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
