//! Operations that span groups, meet a lock, or are too long for one turn of the event loop.
//!
//! They run under two-phase locking. The leader of one group, the transaction's *home*, is its [`Coordinator`]. The
//! leader of every group whose keys it needs, the home included, is a [`Participant`] with a [`LockTable`].
//!
//! 1. **Evaluate.** Where each command needs one group, the participants evaluate them as they prepare. Otherwise the
//!    coordinator does, in a coroutine that locks and fetches the rows which it lacks.
//! 2. **Prepare.** Each participant logs a *prepare record* with its locks, writes and replies. At the same time the
//!    home logs a *staging record*, which names the participants.
//! 3. **Commit.** Once all those records are durable the transaction has committed, and the clients are answered.
//!    This is two-phase commit with one sync, as in CockroachDB's *parallel commits*. A later leader of the home that
//!    finds a staging record asks the participants, and so comes to the same decision.
//! 4. **Resolve.** The participants apply their writes. They keep their records until the home has logged its
//!    decision, and the home keeps that until they have erased theirs. Without any record at home, a transaction is
//!    aborted (*presumed abort*).
//!
//! Neither role sees a replica or a socket. Each takes a message and gives actions, which `group` carries out.
//! `docs/internals/transactions.md` has the reasons, and `tests/transcripts` examples.

mod code_cache;
mod coordinator;
mod directory;
mod lock_table;
mod participant;
mod program;
mod records;

pub use self::code_cache::CodeCache;
pub use self::coordinator::{Concluded, Conclusion, Coordinator, CoordinatorAction, Logged, Start};
pub use self::directory::Directory;
pub use self::lock_table::{LockTable, Target};
pub use self::participant::{Conditions, Evaluated, Participant, ParticipantAction, ReplyTo};
pub use self::program::Setting;
pub use self::records::{BatchName, RecordError, RowChanges, has_format_1_commit, locked_points};
