//! A client's requests that are not answered yet, and how many more it may send.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use resp::Framer;

/// A client that reads its replies is not read from while this much of its input waits.
const READ_AHEAD_BYTES: usize = 256 << 10;

/// Some clients send a whole pipeline before they read a reply. Pausing those would deadlock them.
const MAX_BUFFERED_BYTES: usize = 512 << 20;

const IDLE_BUFFER_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Requests {
    pub framer: Framer,
    input: BytesMut,
    framed: VecDeque<Bytes>,
    /// Why no request follows the framed ones.
    error: Option<String>,
    ended: bool,
    /// Whether the input ended within a request when it was last framed.
    starved: bool,
    /// Whether the client is behind with reading its replies.
    blocked: bool,
    paused: bool,
}

impl Requests {
    pub fn receive(&mut self, bytes: &[u8]) -> bool {
        if self.input.len() + bytes.len() > MAX_BUFFERED_BYTES {
            self.fail(format!("ERR over {MAX_BUFFERED_BYTES} bytes of requests wait behind unread replies"));
        }
        if self.error.is_none() {
            self.input.extend_from_slice(bytes);
        }
        self.paused = !self.wants_input();
        !self.paused
    }

    pub fn end(&mut self) {
        self.ended = true;
    }

    pub fn set_blocked(&mut self, blocked: bool) {
        self.blocked = blocked;
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    /// Whether a paused client may now be read from again.
    pub fn take_resume(&mut self) -> bool {
        let resume = self.paused && self.wants_input();
        self.paused &= !resume;
        resume
    }

    /// The unanswered request at `index`, if all of it has come.
    pub fn get(&mut self, index: usize) -> Option<&Bytes> {
        if index == self.framed.len() && self.error.is_none() {
            match self.framer.next(&mut self.input) {
                Ok(frame) => {
                    self.starved = frame.is_none();
                    self.framed.extend(frame);
                }
                Err(error) => self.fail(format!("ERR {error}")),
            }
        }
        self.framed.get(index)
    }

    pub fn replace_first(&mut self, frame: Bytes) {
        self.framed[0] = frame;
    }

    pub fn answered(&mut self, count: usize) {
        self.framed.drain(..count.min(self.framed.len()));
        if self.input.is_empty() && self.input.try_reclaim(IDLE_BUFFER_BYTES + 1) {
            self.input = BytesMut::new();
        }
    }

    /// Once `get(0)` finds nothing: whether nothing more will come, and the error to close with, if any.
    pub fn conclusion(&self) -> Option<Option<&str>> {
        (self.ended || self.error.is_some()).then_some(self.error.as_deref())
    }

    fn wants_input(&self) -> bool {
        let awaits_rest = self.starved && self.framed.is_empty();
        self.blocked || awaits_rest || self.input.len() < READ_AHEAD_BYTES
    }

    fn fail(&mut self, error: String) {
        self.error.get_or_insert(error);
        self.input = BytesMut::new();
    }
}
