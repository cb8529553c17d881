//! Redis commands as plain functions over ordered rows.
//!
//! Commands know nothing of Raft, groups or sockets. [`resolve`] finds a request's row in the command
//! table, and its [`Scope`] says how to run it:
//!
//! - `Connection`: [`execute_on_connection`], on the node that the client talks to.
//! - `Anywhere`: either that way or the next.
//! - `Keys`: [`execute`], over a [`View`] that holds the command's keys.
//! - `Keyspace`: [`execute`], over a view of all keys.
//! - `Node`: by the caller, because it has to wait or keeps state between requests.
//!
//! To add a command, write its handler under `data` or `local` and give it a row in `table`.

pub mod acl;
mod blocking;
pub mod blocks;
mod collection;
mod command;
mod context;
mod data;
mod database;
mod dispatch;
mod events;
mod failure;
mod flags;
mod glob;
mod key_type;
mod local;
mod long_double;
mod memory_view;
pub mod packed;
mod parse;
mod ranking;
mod reclaim;
mod reference;
mod request_error;
pub mod rows;
mod scripting;
mod string;
mod string_layout;
mod table;
mod tree;
mod view;
mod walk;

pub use blocking::{Block, Executed, Rivalry};
pub use command::{Command, ConnectionCommand, NodeCommand, Scope};
pub use context::{Buffers, Connection, Context, Server};
pub use data::scan::{FoundKeys, Listing, list_keys, reply_with_keys};
pub use dispatch::{execute, execute_on_connection, is_http, resolve};
pub use events::{Classes, Event, Interest, Message, TopicKind, pattern_covers};
pub use key_type::{CollectionType, KeyType};
pub use local::client::{Interruption, merge_replies};
pub use local::cluster::{SlotMap, SlotNode, SlotRange};
pub use local::slowlog::Slowlog;
pub use local::tracking::Tracking;
pub use memory_view::MemoryView;
pub use reclaim::{expire_if_due, expire_row_if_due};
pub use reference::reference_page;
pub use request_error::RequestError;
pub use scripting::{conditional_write, store as code};
pub use string_layout::value_row_of;
pub use table::find;
pub use view::*;

/// Both ends of a connection that the HTTP API makes for a request.
pub const HTTP_ADDRESS: &str = "http:0";

pub const MAX_KEY_BYTES: usize = 1 << 20;
pub const MAX_STRING_BYTES: usize = resp::MAX_BULK_BYTES;
/// Bit commands can make a string longer than any argument: as long as in Redis.
pub const MAX_BITMAP_BYTES: usize = 512 << 20;
pub const MAX_CONSUMER_NAME_BYTES: usize = 4096;
pub const MAX_REPLY_BYTES: usize = 512 << 20;
/// For commands that hold something for each of their keys, and can't pause while they go over that.
pub const MAX_HELD_KEYS: usize = 100_000;
