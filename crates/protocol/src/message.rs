//! Messages between nodes, besides those that replicas send each other.

use std::sync::Arc;

use bytes::Bytes;
use commands::rows::KeyId;
use ring::GroupId;
use serde::{Deserialize, Serialize};

use crate::{
    Batch, BatchAnswer, Caller, ClientId, ClockMessage, Heartbeat, LogIndex, ProtocolVersion, PubSubBatch,
    PubSubMark, Topology, TxnMessage, Wait,
};

pub const MAX_MESSAGE_BYTES: usize = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum NodeMessage {
    Batch(Batch),
    Answer(BatchAnswer),
    Transaction(TxnMessage),
    Unwatch(GroupId, Caller, Vec<KeyId>),
    /// A changed heartbeat also goes by the data link, which wakes the receiver at once.
    Heartbeat(Box<Heartbeat>),
    Topology(Arc<Topology>),
    /// Peer addresses that the sender knows.
    Addresses(Vec<String>),
    /// Asks the receiver to vote for this first topology of a new cluster, and for no other.
    BootstrapProposal(Arc<Topology>),
    /// What the sender has durably voted for, or `None` if it is in a cluster already.
    BootstrapVote(Option<Arc<Topology>>),
    Checksum(ChecksumReport),
    Unpin(GroupId, Caller),
    /// The client waits no longer.
    Unwait(GroupId, Vec<Wait>),
    /// A key that this client waits for has changed.
    Wake(ClientId),
    PubSub(PubSubBatch),
    PubSubAck(PubSubMark),
    /// A request that every node runs, with the asking client and its number for the request.
    Broadcast(ClientId, u64, Bytes),
    BroadcastReply(ClientId, u64, Bytes),
    Clock(ClockMessage),
    /// What the protocol version for tests adds. Each member sends it to the others, which log it.
    TestGreeting,
}

impl NodeMessage {
    /// The cluster version from which it may be sent.
    pub fn since(&self) -> ProtocolVersion {
        match self {
            Self::TestGreeting => ProtocolVersion::TEST,
            _ => ProtocolVersion::BASE,
        }
    }
}

/// One replica's digest of its rows as of one entry, for the node that runs `verify`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChecksumReport {
    /// What the entry carried.
    pub request: Bytes,
    pub index: LogIndex,
    pub rows: u64,
    pub sum: u64,
}
