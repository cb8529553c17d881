//! One client's socket, and the replies that wait for it. It holds no buffer while it is idle.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;

use bytes::{Buf, Bytes};
use cluster::{ClientId, Node};
use mio::event::Event;
use mio::net::TcpStream;

/// While more than this waits for the client to read, none of its commands run.
const MAX_UNSENT_BYTES: usize = 1 << 20;
const MAX_REPLIES_PER_WRITE: usize = 1024;
/// An emptied queue with more places than this is freed.
const KEPT_REPLY_PLACES: usize = 16;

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
    pub phase: Phase,
    replies: VecDeque<Bytes>,
    unsent_bytes: usize,
    is_readable: bool,
    is_writable: bool,
    /// The end of the input may hide behind a short read, and gets no event of its own.
    has_hung_up: bool,
    has_input_ended: bool,
    is_paused: bool,
    is_blocked: bool,
    /// Whether it is listed for the next round of reads, and of writes.
    pub is_listed_to_read: bool,
    pub is_listed_to_write: bool,
}

impl Connection {
    pub fn new(socket: TcpStream) -> Self {
        Self {
            socket,
            phase: Phase::Open,
            replies: VecDeque::new(),
            unsent_bytes: 0,
            is_readable: false,
            is_writable: true,
            has_hung_up: false,
            has_input_ended: false,
            is_paused: false,
            is_blocked: false,
            is_listed_to_read: false,
            is_listed_to_write: false,
        }
    }

    pub fn note(&mut self, event: &Event) {
        self.has_hung_up |= event.is_read_closed();
        self.is_readable |= event.is_readable() || self.has_hung_up;
        self.is_writable |= event.is_writable();
    }

    pub fn wants_read(&self) -> bool {
        self.is_readable && !self.is_paused && !self.has_input_ended
    }

    pub fn wants_write(&self) -> bool {
        if self.replies.is_empty() { self.phase == Phase::Closing } else { self.is_writable }
    }

    pub fn has_unsent_replies(&self) -> bool {
        !self.replies.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.phase == Phase::Lingering && self.has_input_ended
    }

    pub fn push(&mut self, reply: Bytes) {
        if !reply.is_empty() {
            self.unsent_bytes += reply.len();
            self.replies.push_back(reply);
        }
    }

    pub fn resume(&mut self) {
        self.is_paused = false;
    }

    pub fn close(&mut self) {
        (self.phase, self.is_paused) = (Phase::Closing, false);
    }

    /// Reads once, and returns how many bytes came.
    pub fn read(&mut self, id: ClientId, scratch: &mut [u8], node: &mut Node) -> io::Result<usize> {
        let bytes = match self.socket.read(scratch) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                self.is_readable = false;
                return Ok(0);
            }
            outcome => outcome?,
        };
        // A short read has emptied the socket, which saves the call that would say so.
        self.is_readable = bytes == scratch.len() || self.has_hung_up;
        self.has_input_ended = bytes == 0;
        match self.phase {
            Phase::Open if self.has_input_ended => node.client_input_ended(id),
            Phase::Open => self.is_paused = !node.client_received(id, &scratch[..bytes]),
            Phase::Closing | Phase::Lingering => {}
        }
        Ok(bytes)
    }

    /// Writes as much as the socket takes.
    pub fn write(&mut self) -> io::Result<()> {
        while self.is_writable && !self.replies.is_empty() {
            match self.write_once() {
                Ok(bytes) => self.consume(bytes),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.is_writable = false,
                Err(error) => return Err(error),
            }
        }
        if self.replies.is_empty() {
            self.replies.shrink_to(KEPT_REPLY_PLACES);
            if self.phase == Phase::Closing {
                self.phase = Phase::Lingering;
                self.socket.shutdown(Shutdown::Write)?;
            }
        }
        Ok(())
    }

    /// Whether the node must hold the client's commands back, if that has changed.
    pub fn change_of_blocking(&mut self) -> Option<bool> {
        let is_blocked = self.unsent_bytes > MAX_UNSENT_BYTES;
        let has_changed = std::mem::replace(&mut self.is_blocked, is_blocked) != is_blocked;
        (has_changed && self.phase == Phase::Open).then_some(is_blocked)
    }

    fn write_once(&mut self) -> io::Result<usize> {
        if self.replies.len() == 1 {
            return self.socket.write(&self.replies[0]);
        }
        let slices: Vec<_> =
            self.replies.iter().take(MAX_REPLIES_PER_WRITE).map(|reply| IoSlice::new(reply)).collect();
        self.socket.write_vectored(&slices)
    }

    fn consume(&mut self, mut bytes: usize) {
        self.unsent_bytes -= bytes;
        while let Some(sent) = self.replies.pop_front_if(|reply| reply.len() <= bytes) {
            bytes -= sent.len();
        }
        if let Some(reply) = self.replies.front_mut() {
            reply.advance(bytes);
        }
    }
}
