//! The table that pairs each request to a group's leader with its response.
//!
//! A leader answers with [`Rpc::respond`], which takes only that request's type of response, or with one of the
//! reasons in [`Declined`]. The requester gets the same type back from [`crate::Completion::response_to`].
//!
//! To add a request, give it a type in [`crate::op`] and a row in the table. If it writes, its response also needs
//! a form on disk, in [`crate::StoredOutcome`].

use commands::Listing;
use ids::ReplicaId;
use ring::GroupId;
use serde::{Deserialize, Serialize};

use crate::{
    Accepted, BlockResult, ClientRequests, DatabaseCounts, ExecReplies, Halt, Import, PinRead, Refusal,
    Replies, SettingsChanged, VolumeList, op,
};

/// Makes [`Operation`], [`Response`] and each request's [`Rpc`] of rows like `Requests => Variant(ResponseType);`.
macro_rules! operations {
    ($($($request:ident),+ => $variant:ident($response:ty);)+) => {
        /// Any request to a group's leader, as it travels.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Operation {
            /// Keeps the position in a batch of a request that must not run any more. It is rejected.
            Withdrawn,
            $($($request(op::$request),)+)+
        }

        /// Any response, as it travels.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub(crate) enum Response {
            $($variant($response),)+
        }

        impl Response {
            fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($variant),)+
                }
            }
        }

        $($(
            impl From<op::$request> for Operation {
                #[inline]
                fn from(request: op::$request) -> Self {
                    Self::$request(request)
                }
            }

            impl Rpc for op::$request {
                type Response = $response;

                #[inline]
                fn respond(&self, response: $response) -> Outcome {
                    Outcome(Ok(Response::$variant(response)))
                }

                #[inline]
                fn response_in(outcome: Outcome) -> Result<Result<$response, Declined>, Mismatch> {
                    match outcome.0 {
                        Ok(Response::$variant(response)) => Ok(Ok(response)),
                        Ok(other) => Err(Mismatch { request: stringify!($request), response: other.name() }),
                        Err(declined) => Ok(Err(declined)),
                    }
                }
            }
        )+)+
    };
}

operations! {
    Commands, Watch, Split, ReadPart => Replies(Replies);
    Exec => Exec(ExecReplies);
    Pin => Pinned(Vec<GroupId>);
    ListKeys => Keys(Listing);
    ReadPin => PinRead(PinRead);
    CountKeys => Counts(Box<DatabaseCounts>);
    Checksum => Voters(Vec<ReplicaId>);
    ImportKeys, EndMove => Done(());
    ChangeCluster, UpdateVolumes => Changed(Result<Accepted, Refusal>);
    ChangeSettings => SettingsChanged(SettingsChanged);
    BlockIo => Blocks(BlockResult);
    ListVolumes => Volumes(VolumeList);
}

/// A request to a group's leader.
pub trait Rpc: Into<Operation> {
    type Response;

    fn respond(&self, response: Self::Response) -> Outcome;

    fn response_in(outcome: Outcome) -> Result<Result<Self::Response, Declined>, Mismatch>;
}

/// What a leader says to one request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome(pub(crate) Result<Response, Declined>);

/// What any request can get in place of its response.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Declined {
    /// It did not run, because it was withdrawn or what it refers to is not in this group.
    Rejected,
    /// It did not run, and this is the error for the client.
    Refused(String),
    /// It ran, but its response was too large for the receipt.
    ResponseLost,
}

/// A response that is not of the request's type. Only a faulty peer sends one.
#[derive(Debug, thiserror::Error)]
#[error("a leader answered a request of type {request} with a response of type {response}")]
pub struct Mismatch {
    request: &'static str,
    response: &'static str,
}

impl From<Declined> for Outcome {
    fn from(declined: Declined) -> Self {
        Self(Err(declined))
    }
}

impl From<Replies> for Outcome {
    fn from(replies: Replies) -> Self {
        Self(Ok(Response::Replies(replies)))
    }
}

impl Outcome {
    pub const REJECTED: Self = Self(Err(Declined::Rejected));

    /// `None` unless it answers a client's commands.
    pub fn replies(&self) -> Option<&Replies> {
        match &self.0 {
            Ok(Response::Replies(replies) | Response::Exec(ExecReplies { replies, .. })) => Some(replies),
            _ => None,
        }
    }

    pub fn reply_bytes(&self) -> usize {
        self.replies().map_or(0, |replies| replies.bytes.len())
    }
}

impl Operation {
    pub fn is_for_client(&self) -> bool {
        matches!(self, Self::Commands(_) | Self::Exec(_) | Self::Watch(_) | Self::ReadPart(_))
    }

    /// Says that nothing of it ran.
    pub fn halted(&self, halt: Halt) -> Outcome {
        match self {
            Self::Commands(_) | Self::Watch(_) | Self::Split(_) | Self::ReadPart(_) => {
                Replies::from(halt).into()
            }
            Self::Exec(exec) => exec.respond(ExecReplies { replies: halt.into(), is_committed: false }),
            _ => Outcome::REJECTED,
        }
    }

    pub fn payload_bytes(&self) -> usize {
        match self {
            Self::Commands(commands) => commands.payload_bytes(),
            Self::Exec(exec) => exec.payload_bytes(),
            Self::Watch(watch) => watch.payload_bytes(),
            Self::Split(op::Split(parts)) => {
                parts.iter().map(|(_, part)| part.requests().payload_bytes()).sum()
            }
            Self::ReadPart(read) => read.part.requests().payload_bytes(),
            Self::BlockIo(op::BlockIo(task)) => task.payload_bytes(),
            Self::ListKeys(list) => list.pattern.len(),
            Self::ImportKeys(op::ImportKeys { step: Import::Effects(effects), .. }) => effects.len(),
            _ => 0,
        }
    }

    /// `None` unless it [`Self::is_for_client`].
    pub fn client_requests(&self) -> Option<&dyn ClientRequests> {
        match self {
            Self::Commands(commands) => Some(commands),
            Self::Exec(exec) => Some(exec),
            Self::Watch(watch) => Some(watch),
            Self::ReadPart(read) => Some(read.part.requests()),
            _ => None,
        }
    }
}
