//! The one way in which a part of a node has an effect on anything outside itself.

use std::collections::VecDeque;

use bytes::Bytes;
use ids::NodeId;

use crate::{Answer, ClientId, NodeMessage, Refusal, RequestId, RouterRequest, Submission};

/// The worker empties it in every turn.
pub struct Outbox {
    pub me: NodeId,
    pub to_peers: Vec<(NodeId, NodeMessage)>,
    /// Messages from this node to itself.
    pub to_self: VecDeque<NodeMessage>,
    pub to_router: Vec<RouterRequest>,
    pub to_clients: Vec<(ClientId, ClientAction)>,
    pub to_operators: Vec<(RequestId, Result<Answer, Refusal>)>,
}

/// What the driver must do with a client's connection.
pub enum ClientAction {
    Reply(Bytes),
    /// Read from it again, after the node asked for a pause.
    Resume,
    /// Close it once its replies are written. The node has already forgotten it.
    Close,
    /// The same, without the replies: the client does not read them.
    Abort,
}

impl Outbox {
    pub fn new(me: NodeId) -> Self {
        let (to_peers, to_self, to_router, to_clients, to_operators) = Default::default();
        Self { me, to_peers, to_self, to_router, to_clients, to_operators }
    }

    pub fn send(&mut self, to: NodeId, message: NodeMessage) {
        if to == self.me {
            self.to_self.push_back(message);
        } else {
            self.to_peers.push((to, message));
        }
    }

    pub fn submit(&mut self, submission: Submission) {
        self.to_router.push(RouterRequest::Submit(submission));
    }
}
