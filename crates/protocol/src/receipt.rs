//! An outcome as a receipt keeps it on disk.
//!
//! The layout of these types is frozen: `postcard` writes a variant as its position and a struct as its fields in
//! order. So they contain no wire type, and a new variant goes at the end.

use std::borrow::Cow;

use bytes::Bytes;
use commands::{Block, Message, TopicKind};
use ring::GroupId;
use serde::{Deserialize, Serialize};
use volume::IoError;

use crate::operation::Response;
use crate::{
    Accepted, BlockResult, Declined, ExecReplies, Halt, Operation, Outcome, Refusal, Replies, SettingsChanged,
};

/// Replicating a larger reply would stall the group for longer than it is worth.
const MAX_KEPT_REPLY_BYTES: usize = 72 << 20;

/// It borrows from the outcome that it is made of, so that storing one copies nothing twice.
#[derive(Serialize, Deserialize)]
pub struct StoredOutcome<'a>(Stored<'a>);

#[derive(Serialize, Deserialize)]
enum Stored<'a> {
    Replies {
        count: usize,
        bytes: Cow<'a, Bytes>,
        halt: Option<StoredHalt>,
        messages: Vec<StoredMessage<'a>>,
    },
    Refused(Cow<'a, str>),
    ResponseLost,
    Unused3(Never),
    Unused4(Never),
    Unused5(Never),
    Unused6(Never),
    Unused7(Never),
    /// The topology's version, and the group that was added.
    Changed(Result<(u64, Option<GroupId>), StoredRefusal>),
    Done,
    Rejected,
    SettingsChanged {
        version: u64,
        deleted: Option<usize>,
    },
    Blocks(Result<Cow<'a, [Bytes]>, StoredIoError>),
    NotHere(Option<GroupId>),
}

/// Keeps the position of a variant that no receipt holds.
#[derive(Serialize, Deserialize)]
enum Never {}

#[derive(Serialize, Deserialize)]
enum StoredHalt {
    Elsewhere(Option<GroupId>),
    NeedsTransaction { is_long: bool },
    Blocked { timeout_ms: Option<u64>, retry: Option<Bytes> },
    Yield,
    NoRoom { reply_bytes: usize },
    Conflict,
    Busy,
    Cold,
}

/// Each with its channel and payload.
#[derive(Serialize, Deserialize)]
enum StoredMessage<'a> {
    Channel(Cow<'a, Bytes>, Cow<'a, Bytes>),
    Unused1(Never),
    Shard(Cow<'a, Bytes>, Cow<'a, Bytes>),
}

#[derive(Serialize, Deserialize)]
enum StoredRefusal {
    Invalid(String),
    NotYet(String),
    Unavailable(String),
}

#[derive(Serialize, Deserialize)]
enum StoredIoError {
    Unavailable,
    Fenced,
    DiskFull,
    Deleted,
}

impl<'a> From<&'a Outcome> for StoredOutcome<'a> {
    fn from(outcome: &'a Outcome) -> Self {
        Self(match &outcome.0 {
            Ok(Response::Replies(replies) | Response::Exec(ExecReplies { replies, .. })) => replies.into(),
            Ok(Response::Changed(Ok(accepted))) => Stored::Changed(Ok((accepted.version, accepted.group))),
            Ok(Response::Changed(Err(refusal))) => Stored::Changed(Err(refusal.clone().into())),
            Ok(Response::Done(())) => Stored::Done,
            &Ok(Response::SettingsChanged(SettingsChanged { version, deleted })) => {
                Stored::SettingsChanged { version, deleted }
            }
            Ok(Response::Blocks(BlockResult::Cold)) => Stored::NotHere(None),
            Ok(Response::Blocks(BlockResult::Done(Ok(blocks)))) => Stored::Blocks(Ok(blocks.into())),
            &Ok(Response::Blocks(BlockResult::Done(Err(error)))) => Stored::Blocks(Err(error.into())),
            &Ok(Response::Blocks(BlockResult::NotHere(group))) => Stored::NotHere(group),
            // Routers send these in batches that have no receipt. They change nothing, so they may be asked again.
            Ok(
                Response::Pinned(_)
                | Response::Keys(_)
                | Response::PinRead(_)
                | Response::Counts(_)
                | Response::Voters(_)
                | Response::Volumes(_),
            )
            | Err(Declined::Rejected) => Stored::Rejected,
            Err(Declined::Refused(error)) => Stored::Refused(error.into()),
            Err(Declined::ResponseLost) => Stored::ResponseLost,
        })
    }
}

impl StoredOutcome<'_> {
    /// For an outcome that answered no `EXEC`, or that is only stored again.
    pub fn into_plain_outcome(self) -> Outcome {
        self.into_outcome(&Operation::Withdrawn)
    }

    /// `operation` is the one that it answered.
    pub fn into_outcome(self, operation: &Operation) -> Outcome {
        Outcome(Ok(match self.0 {
            Stored::Replies { count, bytes, halt, messages } => {
                let (halt, messages) =
                    (halt.map(Halt::from), messages.into_iter().map(Message::from).collect());
                let replies = Replies { count, bytes: bytes.into_owned(), halt, messages };
                if matches!(operation, Operation::Exec(_)) {
                    // There is no field for this, but only a transaction that commits replies with an array.
                    let is_committed = matches!(replies.bytes[..], [b'*', b'0'..=b'9', ..]);
                    Response::Exec(ExecReplies { replies, is_committed })
                } else {
                    Response::Replies(replies)
                }
            }
            Stored::Changed(Ok((version, group))) => Response::Changed(Ok(Accepted { version, group })),
            Stored::Changed(Err(refusal)) => Response::Changed(Err(refusal.into())),
            Stored::Done => Response::Done(()),
            Stored::SettingsChanged { version, deleted } => {
                Response::SettingsChanged(SettingsChanged { version, deleted })
            }
            Stored::Blocks(result) => {
                Response::Blocks(BlockResult::Done(result.map(Cow::into_owned).map_err(IoError::from)))
            }
            Stored::NotHere(group) => Response::Blocks(BlockResult::NotHere(group)),
            Stored::Rejected => return Declined::Rejected.into(),
            Stored::Refused(error) => return Declined::Refused(error.into_owned()).into(),
            Stored::ResponseLost => return Declined::ResponseLost.into(),
        }))
    }
}

impl<'a> From<&'a Replies> for Stored<'a> {
    fn from(Replies { count, bytes, halt, messages }: &'a Replies) -> Self {
        if bytes.len() + messages.iter().map(Message::bytes).sum::<usize>() > MAX_KEPT_REPLY_BYTES {
            return Self::ResponseLost;
        }
        Self::Replies {
            count: *count,
            bytes: Cow::Borrowed(bytes),
            halt: halt.clone().map(StoredHalt::from),
            messages: messages.iter().map(StoredMessage::from).collect(),
        }
    }
}

impl<'a> From<&'a Message> for StoredMessage<'a> {
    fn from(message: &'a Message) -> Self {
        let stored = if message.kind == TopicKind::Shard { Self::Shard } else { Self::Channel };
        stored(Cow::Borrowed(&message.channel), Cow::Borrowed(&message.payload))
    }
}

impl From<StoredMessage<'_>> for Message {
    fn from(stored: StoredMessage) -> Self {
        let (kind, channel, payload) = match stored {
            StoredMessage::Channel(channel, payload) => (TopicKind::Channel, channel, payload),
            StoredMessage::Shard(channel, payload) => (TopicKind::Shard, channel, payload),
        };
        Self { kind, channel: channel.into_owned(), payload: payload.into_owned() }
    }
}

/// Converts both ways between a wire type and a disk type. Each row is a pattern and also an expression.
macro_rules! convert {
    ($wire:ty, $disk:ty: $([$($on_wire:tt)+] = [$($on_disk:tt)+],)+) => {
        impl From<$wire> for $disk {
            fn from(value: $wire) -> Self {
                match value { $($($on_wire)+ => $($on_disk)+,)+ }
            }
        }

        impl From<$disk> for $wire {
            fn from(value: $disk) -> Self {
                match value { $($($on_disk)+ => $($on_wire)+,)+ }
            }
        }
    };
}

convert! { Halt, StoredHalt:
    [Halt::Elsewhere(group)] = [StoredHalt::Elsewhere(group)],
    [Halt::NeedsTransaction { is_long }] = [StoredHalt::NeedsTransaction { is_long }],
    [Halt::Blocked(Block { timeout_ms, retry })] = [StoredHalt::Blocked { timeout_ms, retry }],
    [Halt::Conflict] = [StoredHalt::Conflict],
    [Halt::Busy] = [StoredHalt::Busy],
    [Halt::Cold] = [StoredHalt::Cold],
    [Halt::Yield] = [StoredHalt::Yield],
    [Halt::NoRoom { reply_bytes }] = [StoredHalt::NoRoom { reply_bytes }],
}

convert! { Refusal, StoredRefusal:
    [Refusal::Invalid(text)] = [StoredRefusal::Invalid(text)],
    [Refusal::NotYet(text)] = [StoredRefusal::NotYet(text)],
    [Refusal::Unavailable(text)] = [StoredRefusal::Unavailable(text)],
}

convert! { IoError, StoredIoError:
    [IoError::Unavailable] = [StoredIoError::Unavailable],
    [IoError::Fenced] = [StoredIoError::Fenced],
    [IoError::DiskFull] = [StoredIoError::DiskFull],
    [IoError::Deleted] = [StoredIoError::Deleted],
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ClientContext, op};

    /// Checks both directions.
    fn check(operation: &Operation, outcome: Result<Response, Declined>, bytes: &[u8]) {
        let outcome = Outcome(outcome);
        assert_eq!(postcard::to_stdvec(&StoredOutcome::from(&outcome)).unwrap(), bytes, "{outcome:?}");
        let read = postcard::from_bytes::<StoredOutcome>(bytes).unwrap().into_outcome(operation);
        assert_eq!(format!("{read:?}"), format!("{outcome:?}"));
    }

    fn one_reply(bytes: &'static [u8]) -> Replies {
        Replies { count: 1, bytes: bytes.into(), ..Replies::default() }
    }

    #[test]
    fn outcomes_keep_the_bytes_of_the_first_format() {
        let check = |outcome, bytes: &[u8]| check(&Operation::Withdrawn, outcome, bytes);
        let halted = |halt| Ok(Response::Replies(Replies { halt: Some(halt), ..Replies::default() }));
        let message = |kind| Message { kind, channel: "c".into(), payload: "p".into() };
        let messages = vec![message(TopicKind::Channel), message(TopicKind::Shard)];
        let blocks = |result| Ok(Response::Blocks(BlockResult::Done(result)));

        check(
            Ok(Response::Replies(Replies { messages, ..one_reply(b":1\r\n") })),
            b"\0\x01\x04:1\r\n\0\x02\0\x01c\x01p\x02\x01c\x01p",
        );
        check(halted(Halt::Elsewhere(Some(7))), &[0, 0, 0, 1, 0, 1, 7, 0]);
        check(halted(Halt::NeedsTransaction { is_long: true }), &[0, 0, 0, 1, 1, 1, 0]);
        let block = Block { timeout_ms: Some(9), retry: Some("r".into()) };
        check(halted(Halt::Blocked(block)), &[0, 0, 0, 1, 2, 1, 9, 1, 1, b'r', 0]);
        check(halted(Halt::Yield), &[0, 0, 0, 1, 3, 0]);
        check(halted(Halt::NoRoom { reply_bytes: 5 }), &[0, 0, 0, 1, 4, 5, 0]);
        check(Err(Declined::Refused("E".into())), &[1, 1, b'E']);
        check(Err(Declined::ResponseLost), &[2]);
        check(Ok(Response::Changed(Ok(Accepted { version: 4, group: Some(2) }))), &[8, 0, 4, 1, 2]);
        for (tag, refusal) in (0..).zip([Refusal::Invalid, Refusal::NotYet, Refusal::Unavailable]) {
            check(Ok(Response::Changed(Err(refusal("n".into())))), &[8, 1, tag, 1, b'n']);
        }
        check(Ok(Response::Done(())), &[9]);
        check(Err(Declined::Rejected), &[10]);
        check(
            Ok(Response::SettingsChanged(SettingsChanged { version: 3, deleted: Some(2) })),
            &[11, 3, 1, 2],
        );
        check(blocks(Ok(vec!["b".into()])), &[12, 0, 1, 1, b'b']);
        for (tag, error) in
            (0..).zip([IoError::Unavailable, IoError::Fenced, IoError::DiskFull, IoError::Deleted])
        {
            check(blocks(Err(error)), &[12, 1, tag]);
        }
        check(Ok(Response::Blocks(BlockResult::NotHere(Some(6)))), &[13, 1, 6]);
    }

    #[test]
    fn a_stored_exec_still_says_whether_it_committed() {
        let protocol = resp::Protocol::Resp2;
        let client = ClientContext { db: 0, protocol, client: 1, serial: 0, user: 0, reserved_bytes: 0 };
        let exec = op::Exec { client, watched: Vec::new(), steps: Vec::new() }.into();
        for (reply, is_committed) in
            [("*0\r\n", true), ("*-1\r\n", false), ("_\r\n", false), ("-ERR\r\n", false)]
        {
            let response = Response::Exec(ExecReplies { replies: one_reply(reply.as_bytes()), is_committed });
            check(&exec, Ok(response), &[&[0, 1, reply.len() as u8], reply.as_bytes(), &[0, 0]].concat());
        }
    }
}
