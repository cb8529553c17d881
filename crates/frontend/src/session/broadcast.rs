//! Commands that every node runs on its own connections, such as `CLIENT LIST`.

use std::collections::BTreeSet;

use bytes::Bytes;
use commands::{Connection, Context};
use protocol::{NodeId, NodeMessage};
use resp::{Protocol, Writer};

use super::{Next, Session};
use crate::server::NodeServer;

#[derive(Default)]
pub(super) struct Broadcast {
    /// Tells the answers to this request from late ones to an earlier.
    number: u64,
    awaited: BTreeSet<NodeId>,
    replies: Vec<Bytes>,
}

/// Runs the request on this node.
pub(crate) fn reply_to(request: &[u8], connection: &mut Connection, server: &mut NodeServer) -> Bytes {
    let (args, mut reply) = (resp::arguments(request).unwrap_or_default(), Vec::new());
    if let Some(command) = commands::resolve(&args).ok().filter(|command| command.is_for_every_node()) {
        let out = &mut Writer::new(&mut reply, Protocol::Resp2);
        commands::execute_on_connection(command, &args, &mut Context { connection, server }, out);
    }
    reply.into()
}

impl Session {
    /// Nodes that are down, or go down meanwhile, are left out.
    pub(super) fn broadcast(&mut self, request: &Bytes, server: &mut NodeServer, out: &mut Writer) -> Next {
        let (peers, me, client) = (server.context.peers, server.outbox.me, self.connection.id);
        let is_overdue = self.delay_ms(server.context.now_ms) > server.context.patience_ms;
        let broadcast = self.first.broadcast.get_or_insert_with(|| {
            let number = server.rng.u64(..);
            let others = peers.iter().map(|peer| peer.member.id).filter(|&node| node != me);
            let awaited: BTreeSet<_> = others.filter(|&node| peers.is_alive(node)).collect();
            awaited.iter().for_each(|&node| {
                server.outbox.send(node, NodeMessage::Broadcast(client, number, request.clone()))
            });
            Broadcast { number, awaited, replies: Vec::new() }
        });
        if broadcast.awaited.iter().any(|&node| peers.is_alive(node)) && !is_overdue {
            return Next::Lag;
        }
        let mut replies = std::mem::take(&mut broadcast.replies);
        server.own_buffers = self.buffers();
        replies.insert(0, reply_to(request, &mut self.connection, server));
        commands::merge_replies(&replies, out);
        self.answered(1, server)
    }

    pub fn take_broadcast_reply(&mut self, node: NodeId, number: u64, reply: Bytes) {
        if let Some(broadcast) = self.first.broadcast.as_mut().filter(|broadcast| broadcast.number == number)
            && broadcast.awaited.remove(&node)
        {
            broadcast.replies.push(reply);
        }
    }
}
