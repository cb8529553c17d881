//! Commands that every node runs on its own connections, such as `CLIENT LIST`.

use std::collections::BTreeSet;

use bytes::Bytes;
use commands::{Connection, Context};
use replication::NodeId;
use resp::{Protocol, Writer};

use super::{Next, Session};
use crate::mail::Letter;
use crate::sessions::server::NodeServer;

#[derive(Default)]
pub(super) struct Canvass {
    /// Tells the answers to this request from late ones to an earlier.
    number: u64,
    awaited: BTreeSet<NodeId>,
    replies: Vec<Bytes>,
}

/// Runs the request on this node.
pub(in crate::sessions) fn reply_to(
    request: &[u8],
    connection: &mut Connection,
    server: &mut NodeServer,
) -> Bytes {
    let (args, mut reply) = (resp::arguments(request).unwrap_or_default(), Vec::new());
    if let Some(command) = commands::resolve(&args).ok().filter(|command| command.is_for_every_node()) {
        let out = &mut Writer::new(&mut reply, Protocol::Resp2);
        commands::execute_on_connection(command, &args, &mut Context { connection, server }, out);
    }
    reply.into()
}

impl Session {
    /// Nodes that are down, or go down meanwhile, are left out.
    pub(super) fn canvass(&mut self, request: &Bytes, server: &mut NodeServer, out: &mut Writer) -> Next {
        let (peers, me, client) = (server.facts.peers, server.mail.me, self.connection.id);
        let is_overdue = self.delay_ms(server.facts.now_ms) > server.router.patience_ms();
        let canvass = self.first.canvass.get_or_insert_with(|| {
            let number = server.replicas.host.rng.u64(..);
            let others = peers.iter().map(|peer| peer.member.id).filter(|&node| node != me);
            let awaited: BTreeSet<_> = others.filter(|&node| peers.is_alive(node)).collect();
            awaited
                .iter()
                .for_each(|&node| server.mail.send(node, Letter::Canvass(client, number, request.clone())));
            Canvass { number, awaited, replies: Vec::new() }
        });
        if canvass.awaited.iter().any(|&node| peers.is_alive(node)) && !is_overdue {
            return Next::Lag;
        }
        let mut replies = std::mem::take(&mut canvass.replies);
        server.own_buffers = self.buffers();
        replies.insert(0, reply_to(request, &mut self.connection, server));
        commands::merge_replies(&replies, out);
        self.answered(1, server)
    }

    pub fn canvassed(&mut self, node: NodeId, number: u64, reply: Bytes) {
        if let Some(canvass) = self.first.canvass.as_mut().filter(|canvass| canvass.number == number)
            && canvass.awaited.remove(&node)
        {
            canvass.replies.push(reply);
        }
    }
}
