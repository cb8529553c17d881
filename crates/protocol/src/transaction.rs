//! The messages of atomic commit, which the leaders of a transaction's groups send each other.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use commands::rows::KeyId;
use ring::{Arcs, GroupId, Point};
use serde::{Deserialize, Serialize};

use crate::{Caller, Claim, DatabaseCounts, Frontier, Halt, NodeId, Outcome, Part, Term, WriteSet};

/// One try at a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TransactionId {
    /// The group whose leader began it, and that leader's term.
    pub home: GroupId,
    pub term: Term,
    pub number: u64,
}

/// Numbers the requests of a transaction that commit or abort each as a whole. Most transactions have only unit 0.
pub type Unit = u32;

/// From the leader of one group to the leader of another. It is dropped unless that one leads in `term`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TxnMessage {
    pub from: GroupId,
    pub from_term: Term,
    pub to: GroupId,
    pub term: Term,
    pub id: TransactionId,
    pub body: TxnBody,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TxnBody {
    ToParticipant(TxnRequest),
    ToCoordinator(TxnReply),
    /// A participant has heard nothing for long. If the home knows nothing of the transaction, it answers `Abort`.
    Inquire,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TxnRequest {
    /// Locks and reads. Answered by `Read` or `Restart`.
    Read(LockRequest, Vec<Fetch>),
    /// Makes the home's locks exclusive, for a transaction that needs no other group. Answered by `Vote`.
    Upgrade(LockRequest, Vec<KeyId>),
    /// Ends a transaction that changes no row: proves that its locks were held, and releases them. Answered by `Vote`.
    Confirm(Box<WriteSet>),
    /// Answered by `Vote` or `DiskFull`. It is never sent twice.
    Prepare(Box<Prepare>),
    /// Refuses the transaction's request, if that waits for a lock.
    Withdraw,
    /// From a later leader of the home. Answered by `Vote`, and no `Prepare` of an earlier one is accepted after it.
    Query,
    /// Applies these units, in rising order, and releases the locks. The prepare record stays until a commit
    /// `is_final`, which says that the home has logged its decision, and is answered by `Forgotten`.
    Commit {
        units: Vec<Unit>,
        after: Frontier,
        is_final: bool,
    },
    Abort,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TxnReply {
    /// One for each [`Fetch`].
    Read(Vec<Fetched>),
    /// A lock was refused or lost.
    Restart,
    Vote(Vote),
    DiskFull(String),
    /// An older transaction waits for a lock of this one, which therefore must not wait any more.
    Wound,
    Forgotten,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Vote {
    /// By rising unit. One is prepared if it is listed without a halt.
    pub outcomes: Vec<(Unit, Outcome)>,
    /// Where the group stood, which is after the entry with the prepare record.
    pub frontier: Frontier,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prepare {
    pub locks: LockRequest,
    /// All that get a `Prepare`.
    pub groups: Vec<GroupId>,
    pub work: PrepareWork,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PrepareWork {
    /// What the coordinator has evaluated, on rows that it has locked here.
    Writes { writes: WriteSet, only_frees_room: bool },
    /// Commands for the participant to evaluate.
    Parts(Parts),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parts {
    pub parts: Vec<UnitPart>,
    /// Whether they run in order, each on the writes of those before, and so commit or abort together.
    pub are_chained: bool,
    /// The time for all groups, in microseconds since 1970.
    pub now_us: u64,
    /// For replies that exceed their client's own room.
    pub room_bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnitPart {
    pub unit: Unit,
    /// The client's node.
    pub origin: NodeId,
    pub part: Part,
    /// Only one part of a unit may, because messages keep their order.
    pub may_publish: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LockMode {
    Shared,
    /// Lets readers in, until it is made exclusive for the commit.
    Update,
    Exclusive,
}

/// When a transaction was first tried, in microseconds since 1970, and where. Lower is older.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Age(pub u64, pub GroupId);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LockRequest {
    pub age: Age,
    pub mode: LockMode,
    /// If not, it is refused where it would have to wait.
    pub may_wait: bool,
    /// Whether it may hold its locks for long, and in turn waits for others that do.
    pub is_long: bool,
    /// Whether the group has had no request of it before. Otherwise it must still have its locks there.
    pub is_first: bool,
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
    /// Keeps flushes away from the group's copies of scripts.
    CodeCopies,
}

impl Fetch {
    pub fn row(&self) -> Option<&[u8]> {
        if let Self::Row(key) = self { Some(key) } else { None }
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
    Unavailable(Unavailable),
}

/// Why a lock can't be had now. The transaction goes on with its other requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unavailable {
    /// The keys are not the group's, or are about to move.
    NotServed,
    /// A prepared transaction has it, one of whose groups has no leader.
    InDoubt,
    /// Long work has it.
    Busy,
}

impl From<Unavailable> for Halt {
    fn from(cause: Unavailable) -> Self {
        if cause == Unavailable::Busy { Self::Busy } else { Self::Elsewhere(None) }
    }
}
