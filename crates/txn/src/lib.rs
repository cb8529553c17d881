//! Operations that span groups, meet a lock, or are too long for one turn of the event loop.
//!
//! They run under two-phase locking, and end in two-phase commit. The leader of one group, the transaction's *home*,
//! is its [`Coordinator`]. It runs one transaction at a time, made of all such batches that wait there. The leader of
//! every group whose rows it needs, the home included, is a [`Participant`].
//!
//! 1. **Lock and read.** The commands run in a coroutine, which stops at each row that it lacks. A group's
//!    [`LockTable`] lets in one transaction at a time, which then locks the ring points that it reads. Commands on
//!    other points go on. Conflicts end by wait-die, so there is no deadlock and none starves.
//! 2. **Prepare.** Locks are in memory, and end with the leader's term. Every other group confirms that it held them
//!    throughout. One that is written logs its write set with its locks, as a *prepare record*.
//! 3. **Commit.** One entry at home holds its own write set, the receipts, and a *commit record* for each group that
//!    has a prepare record.
//! 4. **Resolve.** The participants apply their write sets. One that hears nothing asks the home's leader. No commit
//!    record means abort (presumed abort): only the leader of the transaction's own term could have written one.
//!
//! Neither role sees a replica or a socket. Each takes a message and gives actions, which `group` carries out.

mod code_cache;
mod coordinator;
mod directory;
mod lock_table;
mod participant;
mod program;
mod records;

pub use self::code_cache::CodeCache;
pub use self::coordinator::{Commit, Coordinator, CoordinatorAction, Progress};
pub use self::directory::Directory;
pub use self::lock_table::LockTable;
pub use self::participant::{Conditions, Participant, ParticipantAction, ReplyTo};
pub use self::program::Setting;
pub use self::records::{PrepareRecord, RecordError, RowChanges, commit_record_row, locked_points};
