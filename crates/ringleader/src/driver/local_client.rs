//! A RESP connection without a socket. HTTP handlers use it, so they obey the same rules as any client.

use bytes::Bytes;
use cluster::{ClientId, Node};
use foldhash::HashMap;
use resp::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{Handle, Input};
use crate::http::Credentials;

/// Sockets count up from 1, and never get here.
pub(super) const FIRST_LOCAL_ID: ClientId = 1 << 48;

/// What `CLIENT LIST` shows for both ends.
const ADDRESS: &str = "http:0";

#[derive(Debug, thiserror::Error)]
pub enum LocalError {
    /// The reply to `AUTH`.
    #[error("{0}")]
    Denied(String),
    #[error("the node closed the connection; a write may or may not be applied")]
    Closed,
}

/// An error reply is a [`Value::Error`]. After a call was cancelled, drop the client.
pub struct LocalClient {
    id: ClientId,
    node: Handle,
    /// Holds no more than the replies to one pipeline.
    replies: UnboundedReceiver<Bytes>,
    unparsed: Bytes,
}

impl Handle {
    pub async fn connect(&self, credentials: Option<Credentials>) -> Result<LocalClient, LocalError> {
        let (id, (sender, replies)) = (self.next_local_id(), unbounded_channel());
        self.send(Input::Local(id, LocalInput::Opened(sender)));
        let mut client = LocalClient { id, node: self.clone(), replies, unparsed: Bytes::new() };
        if let Some(Credentials { user, password }) = credentials
            && let Value::Error(error) = client.call(&[b"AUTH", user.as_bytes(), &password]).await?
        {
            return Err(LocalError::Denied(error));
        }
        Ok(client)
    }
}

impl LocalClient {
    pub async fn call(&mut self, arguments: &[&[u8]]) -> Result<Value, LocalError> {
        self.send(vec![resp::encode_request(arguments)]);
        self.receive().await
    }

    /// Takes requests from [`resp::encode_request`], and returns a reply for each.
    pub async fn pipeline(&mut self, requests: Vec<Bytes>) -> Result<Vec<Value>, LocalError> {
        let count = requests.len();
        self.send(requests);
        let mut replies = Vec::with_capacity(count);
        for _ in 0..count {
            replies.push(self.receive().await?);
        }
        Ok(replies)
    }

    fn send(&self, requests: Vec<Bytes>) {
        self.node.send(Input::Local(self.id, LocalInput::Sent(requests)));
    }

    async fn receive(&mut self) -> Result<Value, LocalError> {
        loop {
            if let Some((value, length)) =
                resp::parse_reply(&self.unparsed).map_err(|_| LocalError::Closed)?
            {
                self.unparsed = self.unparsed.slice(length..);
                return Ok(value);
            }
            let more = self.replies.recv().await.ok_or(LocalError::Closed)?;
            self.unparsed =
                if self.unparsed.is_empty() { more } else { [&self.unparsed[..], &more].concat().into() };
        }
    }
}

impl Drop for LocalClient {
    fn drop(&mut self) {
        self.node.send(Input::Local(self.id, LocalInput::Closed));
    }
}

pub enum LocalInput {
    Opened(UnboundedSender<Bytes>),
    Sent(Vec<Bytes>),
    Closed,
}

/// The event loop's ends of these connections.
#[derive(Default)]
pub(super) struct LocalClients(HashMap<ClientId, UnboundedSender<Bytes>>);

impl LocalClients {
    pub fn take_in(&mut self, id: ClientId, input: LocalInput, node: &mut Node) {
        match input {
            LocalInput::Opened(replies) => {
                self.0.insert(id, replies);
                node.client_opened(id, ADDRESS.into(), ADDRESS.into());
                node.client_reads_linearizably(id);
            }
            LocalInput::Sent(requests) => {
                for request in requests {
                    // No need to pause: the sender waits for these replies before it sends more.
                    node.client_received(id, &request);
                }
            }
            LocalInput::Closed => {
                if self.0.remove(&id).is_some() {
                    node.client_closed(id);
                }
            }
        }
    }

    pub fn reply(&self, id: ClientId, bytes: Bytes) {
        if let Some(replies) = self.0.get(&id) {
            // The handler may have left.
            let _ = replies.send(bytes);
        }
    }

    pub fn close(&mut self, id: ClientId) {
        self.0.remove(&id);
    }
}
