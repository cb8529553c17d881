//! Sleeping for less than the millisecond by which tokio's timers tick.

use std::io;
use std::time::Instant;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// A `timerfd` is read like a pipe, which tokio can wait on without `unsafe`.
pub struct Timer(Receiver);

impl Timer {
    pub fn new() -> io::Result<Self> {
        let timer =
            timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
        Receiver::from_owned_fd_unchecked(timer).map(Self)
    }

    pub async fn sleep_until(&mut self, due: Instant) -> io::Result<()> {
        // A time of zero would disarm the timer.
        if let Some(left) = due.checked_duration_since(Instant::now()).filter(|left| !left.is_zero()) {
            let once = Itimerspec {
                it_interval: Default::default(),
                it_value: left.try_into().map_err(io::Error::other)?,
            };
            timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once)?;
            self.0.read_u64().await?;
        }
        Ok(())
    }
}
