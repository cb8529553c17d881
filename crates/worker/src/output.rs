//! What a worker asks its driver to do.

use bytes::Bytes;
use protocol::{Answer, ClientAction, ClientId, ClusterId, NodeId, ProtocolVersion, Refusal, RequestId};

use crate::peer_message::Payload;
use crate::{Job, PeerMessage, Post};

/// Only the main worker has those that concern other nodes, operators, or releasing the log.
pub enum Output {
    /// Queue this on the peer's data link, in order, or drop it if the link is down.
    ///
    /// A message that is not urgent may wait a few milliseconds, or for an urgent one.
    Send {
        to: NodeId,
        message: PeerMessage,
        urgent: bool,
    },
    /// From now on send this on every heartbeat link, at once and then every heartbeat interval, for as long
    /// as the node's loop and its log are not stuck. Peers give it to [`crate::Node::receive_heartbeat`].
    Heartbeat(Bytes),
    /// Keep links to these peer addresses, besides those that the operator gave.
    Dial(Vec<String>),
    /// The node belongs to this cluster, and must not link to nodes of another, or to those that lack its version.
    Joined(ClusterId, ProtocolVersion),
    Client(ClientId, ClientAction),
    /// Give this to the worker with that index, and have it take a turn.
    Post(usize, Post),
    /// Append this batch to the log, then call [`crate::Worker::log_synced`]. Each worker has one out at a time.
    ///
    /// The batches of several workers may be joined into one.
    WriteLog(Vec<Bytes>),
    /// Log segments before this one are no longer needed.
    ReleaseLog(u32),
    /// Run this off the loop, and give its result to [`crate::Worker::job_done`]. Jobs may take minutes,
    /// and may run in any order and at once.
    Job(Job),
    Answer {
        request: RequestId,
        result: Result<Answer, Refusal>,
    },
}

impl Output {
    pub(crate) fn urgent(to: NodeId, payload: Payload) -> Self {
        Self::Send { to, message: PeerMessage(payload), urgent: true }
    }
}
