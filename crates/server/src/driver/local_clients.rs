//! The connections that HTTP handlers make, which have no sockets.

use api::{LARGE_REPLY_BYTES, LocalInput};
use bytes::Bytes;
use commands::HTTP_ADDRESS;
use foldhash::HashMap;
use protocol::ClientId;
use tokio::sync::mpsc::UnboundedSender;
use worker::Worker;

/// Sockets count up from 1, and never get here.
pub(super) const FIRST_LOCAL_ID: ClientId = 1 << 48;

/// The event loop's ends of these connections.
#[derive(Default)]
pub(super) struct LocalClients(HashMap<ClientId, UnboundedSender<Bytes>>);

impl LocalClients {
    pub fn on_input(&mut self, id: ClientId, input: LocalInput, worker: &mut Worker) {
        match input {
            LocalInput::Opened(replies) => {
                self.0.insert(id, replies);
                worker.client_opened(id, HTTP_ADDRESS.into(), HTTP_ADDRESS.into());
                worker.client_reads_linearizably(id);
            }
            LocalInput::Sent(requests) => {
                for request in requests {
                    // No need to pause: the sender waits for these replies before it sends more.
                    worker.client_received(id, &request);
                }
            }
            LocalInput::Behind { unsent_bytes, written_bytes } if self.0.contains_key(&id) => {
                worker.client_is_behind(id, unsent_bytes, written_bytes)
            }
            LocalInput::Behind { .. } => {}
            LocalInput::Closed => self.close(id, worker),
        }
    }

    pub fn reply(&self, id: ClientId, bytes: Bytes, worker: &mut Worker) {
        if let Some(replies) = self.0.get(&id) {
            if bytes.len() >= LARGE_REPLY_BYTES {
                worker.client_is_behind(id, bytes.len(), 0);
            }
            // The handler may have left.
            let _ = replies.send(bytes);
        }
    }

    pub fn close(&mut self, id: ClientId, worker: &mut Worker) {
        if self.0.remove(&id).is_some() {
            worker.client_closed(id);
        }
    }
}
