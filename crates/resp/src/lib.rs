//! The Redis wire protocol: RESP2, RESP3 and inline commands.
//!
//! A [`Framer`] cuts a client's bytes into requests, [`arguments`] opens one, and a [`Writer`] encodes the
//! reply. [`parse_reply`] is the client's side. This crate knows nothing of sockets or commands.

mod error;
mod framer;
mod inline;
mod line;
mod reply;
mod request;
mod size_limits;
mod writer;

pub use error::ProtocolError;
pub use framer::{Framer, MAX_ARGUMENTS, MAX_BULK_BYTES, MAX_INLINE_BYTES, MAX_REQUEST_BYTES};
pub use line::parse_integer;
pub use reply::{Value, parse_reply, take_array_start, take_reply};
pub use request::{Arguments, arguments, encode_request};
pub use size_limits::{MAX_HALVINGS, halve_size_limits, size_limit};
pub use writer::{Protocol, Writer};
