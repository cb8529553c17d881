//! A RESP connection without a socket. HTTP handlers use it, so they obey the same rules as any client.

use std::sync::Arc;

use bytes::Bytes;
use protocol::ClientId;
use resp::Value;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::credentials::Credentials;
use crate::node::{LocalInput, NodeHandle};

/// A reply of this size counts in the node's budget until the handler asks for the next, or leaves.
pub const LARGE_REPLY_BYTES: usize = 64 << 10;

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
    node: Arc<dyn NodeHandle>,
    /// Holds no more than the replies to one pipeline.
    replies: UnboundedReceiver<Bytes>,
    unparsed: Bytes,
    /// The size of the last reply, if that was large.
    held_bytes: usize,
}

impl LocalClient {
    pub async fn connect(
        node: Arc<dyn NodeHandle>,
        credentials: Option<Credentials>,
    ) -> Result<Self, LocalError> {
        let (id, (sender, replies)) = (node.next_local_id(), unbounded_channel());
        node.send_local(id, LocalInput::Opened(sender));
        let mut client = Self { id, node, replies, unparsed: Bytes::new(), held_bytes: 0 };
        if let Some(Credentials { user, password }) = credentials
            && let Value::Error(error) = client.call(&[b"AUTH", user.as_bytes(), &password]).await?
        {
            return Err(LocalError::Denied(error));
        }
        Ok(client)
    }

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
        self.node.send_local(self.id, LocalInput::Behind { unsent_bytes: self.held_bytes, written_bytes });
    }

    /// Returns once the node has closed the connection, as it does when it needs the last reply's memory.
    pub async fn closed(&mut self) {
        while self.replies.recv().await.is_some() {}
    }

    fn send(&self, requests: Vec<Bytes>) {
        self.node.send_local(self.id, LocalInput::Sent(requests));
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
        self.node.send_local(self.id, LocalInput::Closed);
    }
}
