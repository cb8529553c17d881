//! A RESP connection without a socket. HTTP handlers use it, so they obey the same rules as any client.

use bytes::Bytes;
use commands::HTTP_ADDRESS;
use foldhash::HashMap;
use protocol::ClientId;
use resp::Value;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use worker::Node;

use super::{Handle, Input};
use crate::http::Credentials;

/// Sockets count up from 1, and never get here.
pub(super) const FIRST_LOCAL_ID: ClientId = 1 << 48;

/// A reply of this size counts in the node's budget until the handler asks for the next, or leaves.
const LARGE_REPLY_BYTES: usize = 64 << 10;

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
    /// The size of the last reply, if that was large.
    held_bytes: usize,
}

impl Handle {
    pub async fn connect(&self, credentials: Option<Credentials>) -> Result<LocalClient, LocalError> {
        let (id, (sender, replies)) = (self.next_local_id(), unbounded_channel());
        self.send(Input::Local(id, LocalInput::Opened(sender)));
        let mut client =
            LocalClient { id, node: self.clone(), replies, unparsed: Bytes::new(), held_bytes: 0 };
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

    /// Tells the node that the caller has read so much more of the last reply.
    pub fn note_progress(&self, written_bytes: usize) {
        self.node
            .send(Input::Local(self.id, LocalInput::Behind { unsent_bytes: self.held_bytes, written_bytes }));
    }

    /// Returns once the node has closed the connection, as it does when it needs the last reply's memory.
    pub async fn closed(&mut self) {
        while self.replies.recv().await.is_some() {}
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
            if std::mem::take(&mut self.held_bytes) > 0 {
                self.note_progress(LARGE_REPLY_BYTES);
            }
            let more = self.replies.recv().await.ok_or(LocalError::Closed)?;
            self.held_bytes = if more.len() >= LARGE_REPLY_BYTES { more.len() } else { 0 };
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
    Behind { unsent_bytes: usize, written_bytes: usize },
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
                node.client_opened(id, HTTP_ADDRESS.into(), HTTP_ADDRESS.into());
                node.client_reads_linearizably(id);
            }
            LocalInput::Sent(requests) => {
                for request in requests {
                    // No need to pause: the sender waits for these replies before it sends more.
                    node.client_received(id, &request);
                }
            }
            LocalInput::Behind { unsent_bytes, written_bytes } if self.0.contains_key(&id) => {
                node.client_is_behind(id, unsent_bytes, written_bytes)
            }
            LocalInput::Behind { .. } => {}
            LocalInput::Closed => self.close(id, node),
        }
    }

    pub fn reply(&self, id: ClientId, bytes: Bytes, node: &mut Node) {
        if let Some(replies) = self.0.get(&id) {
            if bytes.len() >= LARGE_REPLY_BYTES {
                node.client_is_behind(id, bytes.len(), 0);
            }
            // The handler may have left.
            let _ = replies.send(bytes);
        }
    }

    pub fn close(&mut self, id: ClientId, node: &mut Node) {
        if self.0.remove(&id).is_some() {
            node.client_closed(id);
        }
    }
}
