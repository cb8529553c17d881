//! Commands that every node runs on its own connections, such as `CLIENT LIST`.

use std::collections::BTreeSet;

use bytes::Bytes;
use commands::{Connection, Context};
use control::Peers;
use protocol::{ClientId, NodeId, NodeMessage};
use resp::{Protocol, Writer};

use crate::server::NodeServer;

pub(super) struct Broadcast {
    /// Tells the replies to this request from late replies to an earlier one.
    number: u64,
    awaited: BTreeSet<NodeId>,
    replies: Vec<Bytes>,
}

/// Runs the request on this worker. It may have come from another node, so it is checked again.
pub(crate) fn run_broadcast(request: &[u8], connection: &mut Connection, server: &mut NodeServer) -> Bytes {
    let (args, mut reply) = (resp::arguments(request).unwrap_or_default(), Vec::new());
    if let Some(command) = commands::resolve(&args).ok().filter(|command| command.is_for_every_node()) {
        let out = &mut Writer::new(&mut reply, Protocol::Resp2);
        commands::execute_on_connection(command, &args, &mut Context { connection, server }, out);
    }
    reply.into()
}

/// Both are in RESP2, as the result is.
pub(crate) fn merge_broadcast_replies(earlier: Option<Bytes>, reply: Bytes) -> Bytes {
    let Some(earlier) = earlier else { return reply };
    let mut merged = Vec::new();
    commands::merge_replies(&[earlier, reply], &mut Writer::new(&mut merged, Protocol::Resp2));
    merged.into()
}

impl Broadcast {
    /// Sends the request to the other live nodes, and to the other workers of this one.
    pub fn start(client: ClientId, request: &Bytes, server: &mut NodeServer) -> Self {
        let (peers, me) = (server.context.peers, server.outbox.me);
        let others =
            peers.iter().map(|peer| peer.member.id).filter(|&node| node != me || server.worker.count > 1);
        Self::send(client, request, others.filter(|&node| peers.is_alive(node)).collect(), server)
    }

    /// Sends the request only to the other workers of this node.
    pub fn start_within_node(client: ClientId, request: &Bytes, server: &mut NodeServer) -> Self {
        Self::send(client, request, [server.outbox.me].into(), server)
    }

    fn send(client: ClientId, request: &Bytes, awaited: BTreeSet<NodeId>, server: &mut NodeServer) -> Self {
        let number = server.rng.u64(..);
        for &node in &awaited {
            server.outbox.send(node, NodeMessage::Broadcast(client, number, request.clone()));
        }
        Self { number, awaited, replies: Vec::new() }
    }

    pub fn take_reply(&mut self, node: NodeId, number: u64, reply: Bytes) {
        if self.number == number && self.awaited.remove(&node) {
            self.replies.push(reply);
        }
    }

    pub fn has_all_replies(&self) -> bool {
        self.awaited.is_empty()
    }

    /// Nodes that have gone down meanwhile are left out.
    pub fn is_complete(&self, peers: &Peers) -> bool {
        !self.awaited.iter().any(|&node| peers.is_alive(node))
    }

    /// Merges this worker's reply with those that have come.
    pub fn reply(&self, own: Bytes, out: &mut Writer) {
        commands::merge_replies(&[&[own], &self.replies[..]].concat(), out);
    }
}
