//! What a leader knows of the client whose commands it runs.

use commands::{Command, Connection, Rivalry, rows};
use ids::NodeId;
use resp::Protocol;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::ClientId;

/// A client needs no room in its node's budget for a request or a reply of up to this size.
pub const SMALL_BYTES: usize = 4 << 10;

/// The part of a connection's state that a command depends on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ClientContext {
    pub db: u8,
    pub protocol: Protocol,
    pub client: ClientId,
    pub serial: u64,
    /// The id of its user, whose rights hold for what a script calls.
    pub user: u64,
    /// The room that its node keeps for the replies, besides the batch's window.
    pub reserved_bytes: usize,
}

/// A connection, and which of its sets of watches is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Caller {
    pub node: NodeId,
    pub client: ClientId,
    serial: u64,
}

impl ClientContext {
    pub fn caller(self, node: NodeId) -> Caller {
        Caller { node, client: self.client, serial: self.serial }
    }
}

impl Caller {
    pub const FIRST: Self = Self { node: NodeId::MIN, client: 0, serial: 0 };
    pub const LAST: Self = Self { node: NodeId::MAX, client: 0, serial: 0 };

    pub fn public_id(self) -> u64 {
        Connection::public_id_of(node_tag(self.node), self.client)
    }
}

/// A client's entry in the wait queue of a key.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Wait {
    pub key: rows::KeyId,
    pub rivalry: Rivalry,
    pub caller: Caller,
}

impl Wait {
    /// One for each key of a request, if it waits or takes what others wait for.
    pub fn of_request(command: &Command, args: &[&[u8]], db: u8, caller: Caller) -> SmallVec<[Self; 4]> {
        let at = |rivalry| {
            command.contested_keys(args).map(move |key| Self { key: rows::key_id(db, key), rivalry, caller })
        };
        command.rivalry(args).map_or_else(SmallVec::new, |rivalry| at(rivalry).collect())
    }
}

/// A waiter's right to a key's next element.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Claim {
    /// It has been woken, and for a moment no other client may take the element.
    Woken(Wait),
    /// It is the next to be woken. Without this, a pipeline that pushes and pops would never wake it.
    NextToWake(Wait),
}

impl Claim {
    /// `is_changed` says whether the key has changed since waiters were last woken.
    pub fn precedes(self, other: Wait, is_changed: bool) -> bool {
        let (Self::Woken(wait) | Self::NextToWake(wait)) = self;
        (wait.key, wait.rivalry) == (other.key, other.rivalry)
            && wait.caller != other.caller
            && (is_changed || matches!(self, Self::Woken(_)))
    }
}

/// The part of a connection's public id that names its node.
pub fn node_tag(node: NodeId) -> u32 {
    u64::from_be_bytes(node.to_bytes()) as u32 % (1 << Connection::NODE_TAG_BITS)
}
