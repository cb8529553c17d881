//! One client's socket, and the replies that wait for it. It holds no buffer while it is idle.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;

use bytes::Bytes;
use mio::event::Event;
use mio::net::TcpStream;
use protocol::ClientId;
use transport::Cipher;
use worker::Worker;

const MAX_REPLIES_PER_WRITE: usize = 1024;
/// An emptied queue shrinks to this capacity.
const KEPT_REPLY_CAPACITY: usize = 16;
/// A TLS handshake counts as this many bytes of a turn's budget, because its signature takes about as long.
const HANDSHAKE_COST_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// The node has forgotten the client, but replies remain to be written.
    Closing,
    /// All is written. Closing a socket that has unread input resets it, which can destroy the last
    /// reply on its way, so input is discarded until the client closes too.
    Lingering,
}

pub struct Connection {
    socket: TcpStream,
    tls: Option<Cipher>,
    pub phase: Phase,
    replies: VecDeque<Bytes>,
    /// The size of all `replies`. The first counts whole until it is all sent, because only then is it freed.
    reply_bytes: usize,
    sent_bytes: usize,
    /// What TLS was last given, and may still hold.
    encrypted_bytes: usize,
    /// The unsent bytes, as last reported to the node.
    reported_bytes: usize,
    is_readable: bool,
    is_writable: bool,
    /// The client has closed its side. Reads must then go on until one returns 0, because no further event comes.
    has_hung_up: bool,
    has_input_ended: bool,
    is_paused: bool,
    pub is_in_read_queue: bool,
    pub is_in_write_queue: bool,
}

impl Connection {
    pub fn new(socket: TcpStream, tls: Option<Cipher>) -> Self {
        Self {
            socket,
            tls,
            phase: Phase::Open,
            replies: VecDeque::new(),
            reply_bytes: 0,
            sent_bytes: 0,
            encrypted_bytes: 0,
            reported_bytes: 0,
            is_readable: false,
            is_writable: true,
            has_hung_up: false,
            has_input_ended: false,
            is_paused: false,
            is_in_read_queue: false,
            is_in_write_queue: false,
        }
    }

    pub fn on_event(&mut self, event: &Event) {
        self.has_hung_up |= event.is_read_closed();
        self.is_readable |= event.is_readable() || self.has_hung_up;
        self.is_writable |= event.is_writable();
    }

    /// Queues the connection for what it can do now, unless it is queued already.
    pub fn schedule(&mut self, id: ClientId, to_read: &mut VecDeque<ClientId>, to_write: &mut Vec<ClientId>) {
        if self.wants_read() && !std::mem::replace(&mut self.is_in_read_queue, true) {
            to_read.push_back(id);
        }
        // It is queued even if its socket is full, so that the node learns when too much waits.
        let has_output = self.wants_write() || self.has_unsent_replies();
        if has_output && !std::mem::replace(&mut self.is_in_write_queue, true) {
            to_write.push(id);
        }
    }

    fn wants_read(&self) -> bool {
        self.is_readable && !self.is_paused && !self.has_input_ended
    }

    fn wants_write(&self) -> bool {
        if self.has_unsent_replies() { self.is_writable } else { self.phase == Phase::Closing }
    }

    pub fn has_unsent_replies(&self) -> bool {
        !self.replies.is_empty() || self.tls.as_ref().is_some_and(Cipher::has_unsent)
    }

    pub fn is_finished(&self) -> bool {
        self.phase == Phase::Lingering && self.has_input_ended
    }

    pub fn push(&mut self, reply: Bytes) {
        if !reply.is_empty() {
            self.reply_bytes += reply.len();
            self.replies.push_back(reply);
        }
    }

    pub fn resume(&mut self) {
        self.is_paused = false;
    }

    pub fn close(&mut self) {
        (self.phase, self.is_paused) = (Phase::Closing, false);
    }

    /// Reads once, and returns what that cost, in bytes.
    pub fn read(&mut self, id: ClientId, scratch: &mut [u8], worker: &mut Worker) -> io::Result<usize> {
        let room_bytes = if self.phase == Phase::Open { worker.client_room_bytes(id) } else { usize::MAX };
        let room_bytes = room_bytes.min(scratch.len());
        let bytes = match self.socket.read(&mut scratch[..room_bytes]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.is_readable = false;
                return Ok(0);
            }
            outcome => outcome?,
        };
        // A short read has emptied the socket, so there is no need to read on until `WouldBlock`.
        self.is_readable = bytes == room_bytes || self.has_hung_up;
        self.has_input_ended = bytes == 0;
        if self.phase != Phase::Open {
            return Ok(bytes);
        }
        let is_handshake = self.tls.as_ref().is_some_and(Cipher::is_handshaking);
        let input = self.decrypt(&scratch[..bytes])?;
        if !input.is_empty() {
            self.is_paused = !worker.client_received(id, &input);
        }
        if self.has_input_ended {
            worker.client_input_ended(id);
        }
        Ok(bytes + if is_handshake { HANDSHAKE_COST_BYTES } else { 0 })
    }

    fn decrypt<'a>(&mut self, received: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
        let Some(tls) = &mut self.tls else { return Ok(received.into()) };
        let mut plaintext = Vec::with_capacity(received.len());
        self.has_input_ended |= tls.decrypt(received, &mut plaintext).inspect_err(|error| {
            tracing::debug!("a client's TLS failed: {error}");
            // The alert tells the client why, if the socket takes it.
            let _ = tls.flush(&mut self.socket);
        })?;
        Ok(plaintext.into())
    }

    /// Writes as much as the socket takes. Returns whether the node was told how far the client is behind.
    pub fn write(&mut self, id: ClientId, worker: &mut Worker) -> io::Result<bool> {
        let written_bytes = self.write_all()?;
        let is_encrypting = self.tls.as_ref().is_some_and(Cipher::has_unsent);
        let unsent_bytes = self.reply_bytes + if is_encrypting { self.encrypted_bytes } else { 0 };
        let has_changed = std::mem::replace(&mut self.reported_bytes, unsent_bytes) != unsent_bytes;
        let needs_report = has_changed || (unsent_bytes > 0 && written_bytes > 0);
        if needs_report {
            worker.client_is_behind(id, unsent_bytes, written_bytes);
        }
        Ok(needs_report)
    }

    fn write_all(&mut self) -> io::Result<usize> {
        let mut written_bytes = 0;
        while self.is_writable && self.has_unsent_replies() {
            match self.write_once() {
                Ok(bytes) => {
                    written_bytes += bytes;
                    self.consume(bytes);
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.is_writable = false,
                Err(error) => return Err(error),
            }
        }
        if self.has_unsent_replies() {
            return Ok(written_bytes);
        }
        self.replies.shrink_to(KEPT_REPLY_CAPACITY);
        if self.phase == Phase::Closing {
            if let Some(tls) = &mut self.tls {
                tls.close();
                if tls.has_unsent() {
                    return self.write_all();
                }
            }
            self.phase = Phase::Lingering;
            self.socket.shutdown(Shutdown::Write)?;
        }
        Ok(written_bytes)
    }

    fn write_once(&mut self) -> io::Result<usize> {
        if self.replies.len() == 1 && self.tls.is_none() {
            return self.socket.write(&self.replies[0][self.sent_bytes..]);
        }
        let mut skipped_bytes = self.sent_bytes;
        let replies = self.replies.iter().take(MAX_REPLIES_PER_WRITE);
        let slices: Vec<_> =
            replies.map(|reply| IoSlice::new(&reply[std::mem::take(&mut skipped_bytes)..])).collect();
        match &mut self.tls {
            Some(tls) if slices.is_empty() => tls.flush(&mut self.socket).map(|()| 0),
            Some(tls) => tls.write(&slices, &mut self.socket).inspect(|&bytes| self.encrypted_bytes = bytes),
            None => self.socket.write_vectored(&slices),
        }
    }

    fn consume(&mut self, bytes: usize) {
        self.sent_bytes += bytes;
        while let Some(sent) = self.replies.pop_front_if(|reply| reply.len() <= self.sent_bytes) {
            self.sent_bytes -= sent.len();
            self.reply_bytes -= sent.len();
        }
    }
}
