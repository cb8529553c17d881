//! What the parts of a node ask of its router, and what they get back.

use std::collections::BTreeSet;
use std::sync::Arc;

use ring::GroupId;

use crate::{Attempt, ClientId, Frontier, Lane, Operation, Outcome, RequestId};

pub enum RouterRequest {
    Submit(Submission),
    /// Their operations must not run any more. Those that were never sent complete at once, as rejected.
    Withdraw(BTreeSet<Requester>),
}

/// An operation for a group's leader. It gets exactly one [`Completion`].
pub struct Submission {
    pub requester: Requester,
    pub group: GroupId,
    pub access: Access,
    pub lane: Lane,
    pub operation: Operation,
    /// Whether it goes ahead of all that are not hurried.
    pub is_hurried: bool,
}

impl Submission {
    /// For the group alone, and in its turn.
    pub fn new(requester: Requester, group: GroupId, access: Access, operation: Operation) -> Self {
        Self { requester, group, access, lane: Lane::SingleGroup, operation, is_hurried: false }
    }
}

/// Who gets an operation's outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Requester {
    Client(ClientId),
    Admin(RequestId),
    Export(GroupId, Attempt),
    /// A piece of a volume's I/O.
    Blocks(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    /// The operation did not run and never will.
    ClusterDown,
    /// It may have run, or may yet run, once at most.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

pub struct Completion {
    pub group: GroupId,
    pub seen: Option<Arc<Frontier>>,
    pub result: Result<Outcome, Failure>,
}

impl Completion {
    pub fn reply_bytes(&self) -> usize {
        self.result.as_ref().map_or(0, Outcome::reply_bytes)
    }
}
