//! Signals, for the commands that run until they are stopped.
//!
//! They are blocked and waited for, not handled. Unlike a handler, that outlasts `exec` and passes to children,
//! so a node that starts over or that `dev` starts is never without it. It also works for process 1.

use std::sync::OnceLock;

use anyhow::Result;
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
use rustix::process::{WaitOptions, getpid, wait};

use crate::threads;

/// By default each of these ends a process.
const IGNORED: [Signal; 4] = [SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU];

static STOP: OnceLock<Box<dyn Fn() + Send + Sync>> = OnceLock::new();

/// Call first of all. Without SIGXFSZ, a write past the limit on file sizes is an ordinary error.
pub fn defer() -> Result<()> {
    Ok((SigSet::from_iter(IGNORED) | SIGXFSZ).thread_block()?)
}

/// For a command that ends by itself, and should end with its terminal.
pub fn restore_defaults() -> Result<()> {
    Ok(SigSet::from_iter(IGNORED).thread_unblock()?)
}

/// Call before any other thread is started. Process 1 inherits orphans, and reaps them unless it `has_children`.
pub fn watch(has_children: bool) -> Result<()> {
    let mut signals = SigSet::from_iter(IGNORED) | SIGTERM | SIGINT;
    if getpid().is_init() && !has_children {
        signals.add(SIGCHLD);
    }
    signals.thread_block()?;
    threads::spawn("signals", move || {
        while let Ok(signal) = signals.wait() {
            match (signal, STOP.get()) {
                (SIGTERM | SIGINT, Some(stop)) => stop(),
                (SIGTERM | SIGINT, None) => {
                    tracing::info!("stopped by {signal} while starting");
                    crate::exit(0)
                }
                (SIGCHLD, _) => while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {},
                _ => tracing::info!("ignored {signal}: SIGTERM or SIGINT stops this process"),
            }
        }
    })
}

/// Until this is called, SIGTERM and SIGINT end the process at once.
pub fn on_stop(stop: impl Fn() + Send + Sync + 'static) {
    assert!(STOP.set(Box::new(stop)).is_ok(), "a process has one way to stop");
}
