//! What the groups of a transaction say to each other.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use commands::rows::KeyId;
use ring::{Arcs, GroupId, Point};
use serde::{Deserialize, Serialize};

use crate::{Caller, Claim, DatabaseCounts, Frontier, Term, WriteSet};

/// One try at a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransactionId {
    pub home: GroupId,
    pub term: Term,
    pub number: u64,
}

/// From the leader of one group to the leader of another in one term.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TxnMessage {
    pub from: GroupId,
    pub to: GroupId,
    pub term: Term,
    pub id: TransactionId,
    pub step: TxnStep,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TxnStep {
    /// Takes the record, then reads.
    Sit(Application),
    Read(Vec<Want>),
    /// A share that changes no row frees the record at once.
    Prepare {
        share: Box<WriteSet>,
        only_frees_room: bool,
    },
    Commit(Frontier),
    Abort,

    /// One per want. `None` if the group does not serve those points now.
    Found(Option<Vec<Found>>),
    /// With where the group stood, which for a logged share is after that entry.
    Prepared(Frontier),
    /// The record was refused or lost, so the transaction must start over.
    Unseated,
    /// The record is taken until a group that has no leader gets one.
    Stuck,
    /// The record is taken by long work.
    Busy,
    DiskFull(String),
    /// Asks for `Commit` or `Abort`. A transaction that still runs gets no answer.
    Inquire,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Application {
    pub age: u64,
    pub holds_no_other: bool,
    /// Whether it has done too much work to give up easily, or is known to need that much.
    pub is_long: bool,
    pub wants: Vec<Want>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Want {
    Row(Bytes),
    Page {
        rows: Range<Bytes>,
        points: RangeInclusive<Point>,
        backward: bool,
        most_rows: usize,
    },
    /// Locks all that the group owns.
    Whole,
    Watched(KeyId, Caller),
    /// Comes alone, after `Whole`.
    Pin(Caller),
}

impl Want {
    pub fn row(&self) -> Option<&[u8]> {
        if let Self::Row(key) = self { Some(key) } else { None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Found {
    Row(Option<Bytes>, Vec<Claim>),
    Page { rows: Vec<(Bytes, Bytes)>, is_last: bool },
    Whole(Arcs, Box<DatabaseCounts>),
    Flag(bool),
}
