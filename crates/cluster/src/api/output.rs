//! What a node asks its driver to do.

use bytes::Bytes;
use replication::NodeId;

use crate::{Answer, ClusterId, Job, PeerMessage, Refusal};

/// Chosen by the driver and never reused while the process lives.
pub type ClientId = u64;
/// Chosen by the driver and never reused while the process lives.
pub type RequestId = u64;

pub enum Output {
    /// Queue this on the peer's data link, in order, or drop it if the link is down.
    ///
    /// A message that is not urgent may wait a few milliseconds, or for an urgent one.
    Send {
        to: NodeId,
        message: PeerMessage,
        urgent: bool,
    },
    /// From now on send this on every pulse link, at once and then every pulse interval, for as long
    /// as the node's loop and its log are not stuck. Peers give it to [`crate::Node::receive_pulse`].
    Pulse(Bytes),
    /// Keep links to these peer addresses, besides those that the operator gave.
    Dial(Vec<String>),
    /// The node belongs to this cluster, and must not link to nodes of another.
    Joined(ClusterId),
    Reply {
        client: ClientId,
        bytes: Bytes,
    },
    /// The client may be read from again, after [`crate::Node::client_received`] returned false.
    Resume(ClientId),
    /// Close the connection once its replies are written. The node has already forgotten it.
    Close(ClientId),
    /// The same, without the replies: the client does not read them.
    Abort(ClientId),
    /// Append this batch to the log, then call [`crate::Node::log_synced`]. One is out at a time.
    WriteLog(Vec<Bytes>),
    /// Log segments before this one are no longer needed.
    ReleaseLog(u32),
    /// Run this off the loop, and give its result to [`crate::Node::job_done`]. Jobs may take minutes,
    /// and may run in any order and at once.
    Job(Job),
    Answer {
        request: RequestId,
        result: Result<Answer, Refusal>,
    },
}
