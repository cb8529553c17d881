//! Reliable RDMA connections, with a safe interface. This is the only crate with `unsafe` code.
//!
//! `libibverbs` and `librdmacm` are loaded at the first use, so a program builds and runs without them.
//!
//! 1. A [`Listener`] yields a [`Request`], or a [`Route`] resolves. Either opens a [`Connection`].
//! 2. [`Connection::allocate`] registers buffers. Hand some to [`Connection::receive`].
//! 3. Call [`Connection::accept`] or [`Connection::connect`], and wait for [`Event::Established`].
//! 4. [`Connection::queue`] work, [`Connection::post`] it in one batch, and [`Connection::poll`].
//!
//! Nothing blocks. Each object gives file descriptors that turn readable when there is more to do:
//! give them to an event loop, or to a [`Watch`].
//!
//! A [`Buffer`] moves into the connection with its work and comes back with the completion, so a program
//! cannot touch memory that the device is using. No memory is ever exposed to a peer.

#![allow(unsafe_code)]
#![deny(clippy::undocumented_unsafe_blocks)]

mod connection;
mod devices;
mod library;
mod manager;
mod memory;
mod queues;
mod sys;
mod watch;
mod work;

pub use connection::{Connection, Options};
pub use devices::{active_mtu_bytes, device_names};
pub use manager::{Event, Listener, Request, Route, check_manager};
pub use memory::{Buffer, MEMLOCK_REMEDY, lockable_bytes};
pub use watch::Watch;
pub use work::{Completion, Counters, Operation, Remote, Work};
