//! What every command of the binary needs from its operating system: the allocator, the log, signals, threads,
//! secrets, the terminal and a way to end.
//!
//! It must not know of nodes, clusters or HTTP.

pub mod logging;
pub mod memory;
pub mod secrets;
pub mod signals;
pub mod terminal;
mod text_file;
pub mod threads;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io, thread};

use rustix::fs::Mode;

pub use text_file::read_text;

/// Whatever the process writes holds data or secrets.
pub fn create_private_files() {
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
}

pub fn exit(status: i32) -> ! {
    logging::flush();
    std::process::exit(status)
}

/// A node that lost a thread must stop, whatever the build's panic strategy.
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
pub fn re_exec(variables: &[(&str, &str)]) -> io::Error {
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
