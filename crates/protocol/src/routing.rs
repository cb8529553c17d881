//! What the parts of a node ask of its router, and what they get back.

use std::collections::BTreeSet;
use std::sync::Arc;

use ring::GroupId;

use crate::{Attempt, ClientId, Declined, Frontier, Lane, Operation, Outcome, RequestId, Rpc};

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
    /// Whether it goes ahead of all operations without priority.
    pub has_priority: bool,
}

impl Submission {
    /// For the single-group lane, without priority.
    pub fn new(requester: Requester, group: GroupId, access: Access, request: impl Rpc) -> Self {
        Self {
            requester,
            group,
            access,
            lane: Lane::SingleGroup,
            operation: request.into(),
            has_priority: false,
        }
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

/// Why the router has no outcome for an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoAnswer {
    /// The operation did not run and never will.
    ClusterDown,
    /// It may have run, or may yet run, once at most.
    Unknown,
}

/// Why a request has no response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// It did not run, because it was withdrawn or went to the wrong group. It may be sent again.
    Rejected,
    /// It did not run, and this is the error for the client.
    Refused(String),
    /// It did not run, because its group has no quorum.
    ClusterDown,
    /// It may have run, or may yet run, once at most.
    Unknown,
    /// The leader's response does not fit it, so nothing says whether it ran.
    Mismatch,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    Read,
    Write,
}

pub struct Completion {
    pub group: GroupId,
    pub seen: Option<Arc<Frontier>>,
    pub result: Result<Outcome, NoAnswer>,
}

impl Completion {
    /// `R` is the type of the request that was submitted.
    #[inline]
    pub fn response_to<R: Rpc>(self) -> Result<R::Response, Failure> {
        match self.result.map(R::response_in) {
            Ok(Ok(Ok(response))) => Ok(response),
            Ok(Ok(Err(Declined::Rejected))) => Err(Failure::Rejected),
            Ok(Ok(Err(Declined::Refused(error)))) => Err(Failure::Refused(error)),
            Ok(Ok(Err(Declined::ResponseLost))) | Err(NoAnswer::Unknown) => Err(Failure::Unknown),
            Err(NoAnswer::ClusterDown) => Err(Failure::ClusterDown),
            Ok(Err(mismatch)) => {
                tracing::error!(group = self.group, "{mismatch}");
                Err(Failure::Mismatch)
            }
        }
    }

    pub fn reply_bytes(&self) -> usize {
        self.result.as_ref().map_or(0, Outcome::reply_bytes)
    }
}
