//! Why a handler stopped early.

use std::borrow::Cow;

use storage::StorageError;

use crate::{Block, MAX_HELD_KEYS, MAX_REPLY_BYTES, RequestError};

/// An error reply, with its code. It is the same on every replica.
#[derive(Debug)]
pub(crate) struct Refusal(pub Cow<'static, str>);

pub(crate) const SYNTAX: Refusal = Refusal::new("ERR syntax error");
pub(crate) const NOT_AN_INTEGER: Refusal = Refusal::new("ERR value is not an integer or out of range");
pub(crate) const WRONG_TYPE: Refusal =
    Refusal::new("WRONGTYPE Operation against a key holding the wrong kind of value");

impl Refusal {
    pub const fn new(text: &'static str) -> Self {
        Self(Cow::Borrowed(text))
    }

    pub fn wrong_arity(command: &'static str) -> Self {
        RequestError::WrongArity(command).into()
    }
}

impl From<RequestError> for Refusal {
    fn from(error: RequestError) -> Self {
        error.to_string().into()
    }
}

impl From<String> for Refusal {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

#[derive(Debug)]
pub(crate) enum Failure {
    Refused(Refusal),
    Storage(StorageError),
    /// The handler has written the reply for a caller that can't wait.
    WouldBlock(Block),
    /// The handler has written an error, and its writes must be dropped.
    Undone,
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<StorageError> for Failure {
    fn from(error: StorageError) -> Self {
        Self::Storage(error)
    }
}

/// The result of code that touches rows.
pub(crate) type Outcome<T = ()> = Result<T, Failure>;
/// The result of code that does not.
pub(crate) type Checked<T = ()> = Result<T, Refusal>;

pub(crate) fn ensure(condition: bool, otherwise: Refusal) -> Checked {
    if condition { Ok(()) } else { Err(otherwise) }
}

pub(crate) fn check_held_keys(count: usize) -> Checked {
    if count <= MAX_HELD_KEYS { Ok(()) } else { Err(RequestError::TooManyKeys.to_string().into()) }
}

pub(crate) fn check_reply_size(bytes: usize) -> Checked {
    check_size(bytes, MAX_REPLY_BYTES, |mib| format!("ERR reply would exceed {mib} MiB, ask for less"))
}

/// The limit is `full_bytes` unless memory is short. `refusal` gets it in MiB.
#[inline]
pub(crate) fn check_size(bytes: usize, full_bytes: usize, refusal: fn(usize) -> String) -> Checked {
    let most_bytes = resp::size_limit(full_bytes);
    if bytes <= most_bytes { Ok(()) } else { Err(refusal(most_bytes >> 20).into()) }
}

/// The start of an argument, for quoting in an error.
pub(crate) fn excerpt(argument: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&argument[..argument.len().min(EXCERPT_BYTES)])
}

pub(crate) const EXCERPT_BYTES: usize = 128;
