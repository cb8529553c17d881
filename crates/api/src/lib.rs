//! A node's HTTP port: the JSON API, metrics, probes and the console's files.
//!
//! It reaches its node only through a [`NodeHandle`], and must not know of the event loop, Raft or storage.
//! A route for keys runs Redis commands as the caller, so the same rules hold as for any client.
//!
//! To add a route, write its handler under `routes`. JSON that the command line also needs goes in [`bodies`].

pub mod bodies;
mod context;
mod credentials;
mod database;
mod guard;
mod history;
mod listener;
mod local_client;
mod logins;
mod node;
mod problem;
mod query;
mod routes;
mod status;
mod uploads;

pub use listener::{Settings, serve};
pub use local_client::LARGE_REPLY_BYTES;
pub use node::{LocalInput, NodeHandle, Responder, UsersListener};
pub use problem::{Problem, ProblemKind};
