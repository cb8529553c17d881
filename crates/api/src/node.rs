//! All that the API may ask of its node.

use std::sync::Arc;

use bytes::Bytes;
use commands::acl::Users;
use protocol::{Answer, ClientId, Now, Readiness, Refusal, Request};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

pub type Responder = oneshot::Sender<Result<Answer, Refusal>>;

/// Takes the new users, and whether the node may have missed changes on the way to them.
pub type UsersListener = Box<dyn Fn(&Users, bool) + Send + Sync>;

/// What happens on a client connection that has no socket.
pub enum LocalInput {
    /// With the channel for its replies.
    Opened(UnboundedSender<Bytes>),
    /// Requests in RESP.
    Sent(Vec<Bytes>),
    /// The caller still holds `unsent_bytes` of a reply, and has passed on `written_bytes` since it last said so.
    Behind {
        unsent_bytes: usize,
        written_bytes: usize,
    },
    Closed,
}

/// A node that runs on another thread. No method waits for it.
pub trait NodeHandle: Send + Sync {
    /// A node that stops drops `responder`.
    fn request(&self, request: Request, responder: Responder);

    /// An id that no other client has.
    fn next_local_id(&self) -> ClientId;

    fn send_local(&self, client: ClientId, input: LocalInput);

    fn readiness(&self) -> Readiness;

    /// Whether one of the node's event loops or its log has made no progress for too long.
    fn is_stuck(&self) -> bool;

    fn users(&self) -> Arc<Users>;

    /// The node calls its one listener before any peer hears that it enforces the change.
    fn on_users_change(&self, listener: UsersListener);

    fn now(&self) -> Now;

    /// `None` where the system does not tell.
    fn resident_bytes(&self) -> Option<u64>;
}

impl dyn NodeHandle {
    pub async fn ask(&self, request: Request) -> Result<Answer, Refusal> {
        let (responder, answer) = oneshot::channel();
        self.request(request, responder);
        answer
            .await
            .unwrap_or_else(|_| Err(Refusal::Unavailable("the node stopped before it could answer".into())))
    }
}
