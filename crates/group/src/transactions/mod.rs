//! Operations that span groups, meet a lock, or are too long for one turn of the loop.
//!
//! A leader coordinates one transaction at a time, made of all such batches that wait at its group, the
//! transaction's *home*. It runs them in a coroutine, which stops at each row that it lacks.
//!
//! - **Locks.** A group has one *seat*. The transaction that holds it locks the points that it reads, and
//!   commands on other points go on. An older transaction waits for a seat; a younger one starts over and
//!   keeps its age. So there is no deadlock, and none starves.
//! - **Prepare.** Locks are in memory and end with the leader's term. Every other group confirms that it
//!   held them throughout, and one that is written logs its share with its locks.
//! - **Decide.** One entry at home holds its own share, the receipts, and a row for each prepared group.
//! - **Resolve.** A group that is left waiting asks the home's leader. No row means abort: only the leader
//!   of the transaction's own term could have written one.

mod cache;
mod coordinator;
mod line;
mod participant;
mod remote;
mod seat;

pub(super) use self::coordinator::Coordinator;
pub(super) use self::seat::Seat;
pub(crate) use self::seat::locked_points;
