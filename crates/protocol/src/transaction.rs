//! The messages of two-phase commit, which the leaders of a transaction's groups send each other.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use commands::rows::KeyId;
use ring::{Arcs, GroupId, Point};
use serde::{Deserialize, Serialize};

use crate::{Caller, Claim, DatabaseCounts, Frontier, Term, WriteSet};

/// One try at a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionId {
    /// The group whose leader coordinates it, and that leader's term.
    pub home: GroupId,
    pub term: Term,
    pub number: u64,
}

/// From the leader of one group to the leader of another. It is dropped unless that one leads in `term`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TxnMessage {
    pub from: GroupId,
    pub to: GroupId,
    pub term: Term,
    pub id: TransactionId,
    pub body: TxnBody,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TxnBody {
    ToParticipant(TxnRequest),
    ToCoordinator(TxnReply),
    /// A participant asks the home for `Commit` or `Abort`. A transaction that still runs gets no answer.
    Inquire,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TxnRequest {
    /// Takes the group's lock, then reads.
    Acquire(LockRequest),
    Read(Vec<Fetch>),
    /// A write set that changes no row releases the lock at once.
    Prepare {
        writes: Box<WriteSet>,
        only_frees_room: bool,
    },
    /// With how far the transaction's groups had come.
    Commit(Frontier),
    Abort,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TxnReply {
    /// One for each [`Fetch`].
    Read(Vec<Fetched>),
    /// The lock is held, but the group does not serve those points now.
    NotServed,
    /// With where the group stood, which for a logged write set is after that entry.
    Prepared(Frontier),
    /// The lock was refused or lost, so the transaction must start over.
    Restart,
    /// The lock is held by a prepared transaction whose home has no leader.
    InDoubt,
    /// The lock is held by long work.
    Busy,
    DiskFull(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockRequest {
    /// When the transaction was first tried, in Unix milliseconds. Only an older one may wait for a younger.
    pub started_ms: u64,
    /// Whether it holds no lock and asks for no other, so that its waiting can't close a cycle.
    pub holds_no_other: bool,
    /// Whether it has done too much work to give up easily, or is known to need that much.
    pub is_long: bool,
    pub fetches: Vec<Fetch>,
}

/// Something to lock and read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fetch {
    Row(Bytes),
    Page {
        rows: Range<Bytes>,
        points: RangeInclusive<Point>,
        backward: bool,
        most_rows: usize,
    },
    /// Locks all that the group owns, and reads its counts.
    Whole,
    /// Whether the caller's watch on the key is intact.
    Watched(KeyId, Caller),
    /// Keeps a snapshot for the caller. Comes alone, after `Whole`.
    Pin(Caller),
}

impl Fetch {
    pub fn row(&self) -> Option<&[u8]> {
        if let Self::Row(key) = self { Some(key) } else { None }
    }

    /// What it locks. `None` for the whole group.
    pub fn points(&self) -> Option<RangeInclusive<Point>> {
        let point = match self {
            Self::Row(key) => commands::rows::place(key)?.1,
            Self::Watched(key, _) => key.point(),
            Self::Page { points, .. } => return Some(points.clone()),
            Self::Whole | Self::Pin(_) => return None,
        };
        Some(point..=point)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Fetched {
    /// With the claims of the clients that wait for the row's key.
    Row(Option<Bytes>, Vec<Claim>),
    Page {
        rows: Vec<(Bytes, Bytes)>,
        is_last: bool,
    },
    Whole(Arcs, Box<DatabaseCounts>),
    Flag(bool),
}
