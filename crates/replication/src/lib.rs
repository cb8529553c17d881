//! Raft groups over a shared log, without I/O.
//!
//! [`Replicas`] holds a node's replica of each group. It takes messages, time and finished disk work
//! in, and leaves messages, log batches and background jobs in its [`Host`] for a driver to carry out.
//!
//! What is replicated are effects on rows, never commands: a leader evaluates against an [`Overlay`] and
//! followers apply blindly. These ordering rules hold throughout:
//!
//! - A vote or an acknowledgement leaves only after the log batch that backs it is synced. A leader's
//!   appends leave at once, in parallel with its own sync.
//! - A leader evaluates only after it has applied an entry of its own term.
//! - Nothing read from an overlay may be told to anyone before its [`Barrier`] has passed: an entry or a
//!   ReadIndex round that began after the request.
//! - Only synced, committed entries are applied, and the log is cut only below what a store has flushed.
//! - A replica whose rows are damaged is as good as down, with its log and its vote kept, until a
//!   [`Rebuild`] has fetched other rows.
//!
//! Idle groups send nothing. Whether a leader lives is learnt per node, through [`Replicas::receive_heartbeat`].
//!
//! From the top down: `replicas` is the node, `replica` one group on it, `consensus` the `raft` crate, and `log` the
//! records on disk. `message` is all that crosses the wire. The scripts in `transcripts/` show the protocol at work.

mod chunks;
mod consensus;
mod effects;
mod entry;
mod fault;
mod flow;
#[cfg(test)]
mod golden_bytes;
mod host;
mod log;
mod members;
mod message;
mod overlay;
mod patch;
mod pool;
mod rebuild;
mod replica;
mod replicas;
mod rows;
mod snapshot;
#[cfg(test)]
mod tests;

pub use chunks::ChunkCursor;
pub use effects::{Edit, Edits, Effects, encode_effect};
pub use entry::EntryHeader;
pub use fault::{Fault, Inconsistency};
pub use host::{Checksum, Done, Host, Job, Settings};
pub use log::Recovery;
pub use members::Members;
pub use message::{Envelope, Message};
pub use overlay::Overlay;
pub use patch::Patch;
pub use rebuild::Rebuild;
pub use replica::{Barrier, Founding, LogEnd, Replica, RowsAtLogEnd};
pub use replicas::Replicas;
pub use rows::{ALL_ROWS, decode_record, read_record};
