//! What a node asks its driver to do.

use bytes::Bytes;
use control::ClusterView;
use group::HostedGroups;
use protocol::{
    Answer, ChecksumReport, ClientAction, ClientId, ClusterId, NodeId, NodeMessage, Outbox, ProtocolVersion,
    Refusal, RequestId,
};
use replication::{Checksum, Envelope};

use crate::job::Finished;
use crate::peer_message::Payload;
use crate::{Done, Job, PeerMessage};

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

impl Output {
    pub(crate) fn urgent(to: NodeId, payload: Payload) -> Self {
        Self::Send { to, message: PeerMessage(payload), urgent: true }
    }
}

/// Turns all that the parts have queued during a turn into outputs.
pub(crate) fn collect(
    outbox: &mut Outbox,
    groups: &mut HostedGroups,
    cluster: &ClusterView,
    out: &mut Vec<Output>,
) {
    let host = &mut groups.replicas.host;
    for Checksum { request, index, rows, sum } in host.checksums.drain(..) {
        let report = ChecksumReport { request, index, rows, sum };
        if let Some(requester) = control::requester(&report) {
            outbox.send(requester, NodeMessage::Checksum(report));
        }
    }
    let first_message = out.len();
    out.extend(outbox.to_peers.drain(..).map(|(to, message)| Output::urgent(to, Payload::Node(message))));
    out.extend(outbox.to_clients.drain(..).map(|(client, action)| Output::Client(client, action)));
    out.extend(outbox.to_operators.drain(..).map(|(request, result)| Output::Answer { request, result }));
    let site = &cluster.me().site;
    for Envelope { to, message, urgent } in host.outbox.drain(..) {
        let is_far = cluster.peers.get(to).is_some_and(|peer| peer.member.site != *site);
        let payload = if is_far { Payload::packed(message) } else { Payload::Replica(message) };
        out.push(Output::Send { to, message: PeerMessage(payload), urgent });
    }
    for output in &out[first_message..] {
        if let Output::Send { message, .. } = output {
            debug_assert!(message.since() <= cluster.cluster_version(), "too early for {message:?}");
        }
    }
    out.extend(
        groups
            .leaderships
            .walks
            .drain(..)
            .map(|walk| Output::Job(Box::new(move || Done(Finished::Walk(walk()))))),
    );
    out.extend(
        host.jobs.drain(..).map(|job| Output::Job(Box::new(move || Done(Finished::Replication(job()))))),
    );
    out.extend(groups.replicas.take_log_batch().map(Output::WriteLog));
}
