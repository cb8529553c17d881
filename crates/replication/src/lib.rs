//! Raft groups over a shared log, without I/O.
//!
//! [`Replicas`] holds a node's replica of each group. It takes messages, time and finished disk work
//! in, and leaves messages, log batches and background jobs in its [`Host`] for a driver to carry out.
//!
//! What is replicated are effects on rows, never commands: a leader evaluates against a [`Draft`] and
//! followers apply blindly. These ordering rules hold throughout:
//!
//! - A vote or an acknowledgement leaves only after the log batch that backs it is synced. A leader's
//!   appends leave at once, in parallel with its own sync.
//! - A leader offers a draft only after it has applied an entry of its own term.
//! - Nothing read from a draft may be told to anyone before its [`Barrier`] has passed.
//! - Only synced, committed entries are applied, and the log is cut only below what a store has flushed.
//! - A replica whose rows are damaged is as good as down, with its log and its vote kept, until a
//!   [`Rebuild`] has fetched other rows.
//!
//! Idle groups send nothing. Whether a leader lives is learnt per node, through [`Replicas::hear`].

mod effects;
mod flow;
mod host;
mod intake;
mod log;
mod members;
mod message;
mod overlay;
mod pool;
mod rebuild;
mod replica;
mod replicas;
mod rows;

pub use effects::{Effects, encode_effect};
pub use host::{Done, Envelope, Fault, Host, Job, Settings};
pub use log::Recovery;
pub use members::Members;
pub use message::Message;
pub use overlay::Draft;
pub use rebuild::Rebuild;
pub use replica::{Barrier, Founding, LogEnd, Replica, Survey};
pub use replicas::{Checksum, Replicas};
pub use rows::{ALL_ROWS, decode_record, read_record};
