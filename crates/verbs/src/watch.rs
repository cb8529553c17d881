//! Waiting on a tokio runtime.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Watches one of this crate's descriptors through a duplicate, so it does not borrow the owner.
pub struct Watch(AsyncFd<OwnedFd>);

impl Watch {
    /// Panics outside a runtime.
    pub fn new(source: impl AsFd) -> io::Result<Self> {
        let duplicate = source.as_fd().try_clone_to_owned()?;
        // SAFETY: an `OwnedFd` stays open and the same until it is dropped, and nothing else can reach it.
        Ok(Self(unsafe { AsyncFd::register_with_interest(duplicate, Interest::READABLE) }?))
    }

    /// Waits for news since the last call. Afterwards, read until there is nothing.
    pub async fn changed(&self) -> io::Result<()> {
        self.0.readable().await.map(|mut guard| guard.clear_ready())
    }
}
