//! A client's requests that are not answered yet, and how many more it may send.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use commands::Buffers;
use protocol::SMALL_BYTES;
use resp::{Arguments, Framer};

use crate::budget::READ_BYTES;

/// Some clients send a whole pipeline before they read a reply. Pausing those for good would deadlock them.
const MAX_BUFFERED_BYTES: usize = 512 << 20;

const IDLE_FRAMES: usize = 16;

#[derive(Default)]
pub(crate) struct Requests {
    pub framer: Framer,
    input: BytesMut,
    framed: VecDeque<Bytes>,
    framed_bytes: usize,
    /// The most that was held since `input` was last replaced, and so about the size of its allocation.
    peak_bytes: usize,
    /// How much more input the budget has granted.
    permitted_bytes: usize,
    /// Why no request follows the framed ones.
    error: Option<String>,
    ended: bool,
    /// Whether the input will end, though some of it may be unread.
    hung_up: bool,
    /// Whether the input ended within a request when it was last framed.
    starved: bool,
    /// Whether the client is behind with reading its replies.
    backlogged: bool,
    paused: bool,
}

/// Of a frame that [`Requests`] gave out.
#[inline]
pub(super) fn arguments(frame: &[u8]) -> Arguments<'_> {
    resp::arguments(frame).expect("the framer checked it")
}

impl Requests {
    /// Returns whether the client may be read from again before its session has run.
    pub fn receive(&mut self, bytes: &[u8]) -> bool {
        let most_bytes = resp::size_limit(MAX_BUFFERED_BYTES);
        if self.input.len() + bytes.len() > most_bytes {
            self.fail(format!("ERR over {most_bytes} bytes of requests wait behind unread replies"));
        }
        if self.error.is_none() {
            self.input.extend_from_slice(bytes);
        }
        self.permitted_bytes = self.permitted_bytes.saturating_sub(bytes.len());
        self.peak_bytes = self.peak_bytes.max(self.held_bytes());
        self.paused = self.held_bytes() > SMALL_BYTES;
        !self.paused
    }

    pub fn end(&mut self) {
        self.ended = true;
    }

    pub fn hang_up(&mut self) {
        self.hung_up = true;
    }

    pub fn set_backlogged(&mut self, backlogged: bool) {
        self.backlogged = backlogged;
    }

    pub fn is_backlogged(&self) -> bool {
        self.backlogged
    }

    pub fn held_bytes(&self) -> usize {
        self.input.len() + self.framed_bytes
    }

    pub fn buffers(&self) -> Buffers {
        Buffers {
            input_bytes: self.input.len(),
            free_input_bytes: self.input.capacity() - self.input.len(),
            request_bytes: self.framed_bytes,
            ..Buffers::default()
        }
    }

    pub fn permitted_bytes(&self) -> usize {
        self.permitted_bytes
    }

    /// How much input the client needs room for to get any further. Up to two reads need no asking.
    pub fn wanted_bytes(&self, read_bytes: usize) -> usize {
        let awaits_rest = self.starved && self.framed.is_empty();
        if !(self.backlogged || awaits_rest) || self.conclusion().is_some() {
            return 0;
        }
        if self.permitted_bytes > 0 {
            return self.permitted_bytes;
        }
        match self.framer.missing_bytes(&self.input) {
            missing_bytes if awaits_rest && missing_bytes > SMALL_BYTES => missing_bytes,
            _ if self.held_bytes() >= 2 * read_bytes => self.held_bytes().min(READ_BYTES),
            _ => 0,
        }
    }

    /// Takes what [`Self::wanted_bytes`] said, once that is granted. Returns whether the client is to be read
    /// from again after a pause.
    pub fn permit(&mut self, bytes: usize, read_bytes: usize) -> bool {
        if self.permitted_bytes == 0 && bytes > READ_BYTES {
            // Growing by steps would copy it, and hold both copies.
            self.input.reserve(bytes + READ_BYTES);
        }
        self.permitted_bytes = bytes;
        let resumes = self.paused && (bytes > 0 || self.held_bytes() < 2 * read_bytes);
        self.paused &= !resumes;
        resumes
    }

    /// The unanswered request at `index`, if all of it has come.
    pub fn get(&mut self, index: usize) -> Option<&Bytes> {
        if index == self.framed.len() && self.error.is_none() {
            match self.framer.next(&mut self.input) {
                Ok(frame) => {
                    self.starved = frame.is_none();
                    self.framed_bytes += frame.as_ref().map_or(0, Bytes::len);
                    self.framed.extend(frame);
                }
                Err(error) => self.fail(format!("ERR {error}")),
            }
        }
        self.framed.get(index)
    }

    /// Up to `count` of the unanswered requests, as far as they have come.
    pub fn first(&mut self, count: usize) -> impl ExactSizeIterator<Item = &Bytes> {
        while self.framed.len() < count && self.get(self.framed.len()).is_some() {}
        self.framed.iter().take(count)
    }

    /// Of a request that is known to have come.
    pub fn first_frame(&self) -> Bytes {
        self.framed.front().cloned().expect("a request is under way")
    }

    pub fn replace_first(&mut self, frame: Bytes) {
        self.framed_bytes = self.framed_bytes + frame.len() - self.framed[0].len();
        self.framed[0] = frame;
    }

    pub fn answered(&mut self, count: usize) {
        let answered = self.framed.drain(..count.min(self.framed.len()));
        self.framed_bytes -= answered.map(|frame| frame.len()).sum::<usize>();
        // A few bytes that are left would keep the whole allocation alive.
        if self.peak_bytes > SMALL_BYTES && self.held_bytes() <= self.peak_bytes / 4 {
            self.input = BytesMut::from(&self.input[..]);
            self.peak_bytes = self.held_bytes();
        }
        if self.framed.is_empty() && self.framed.capacity() > 4 * IDLE_FRAMES {
            self.framed.shrink_to(IDLE_FRAMES);
        }
    }

    /// Once `get(0)` finds nothing: whether nothing more will come, and the error to close with, if any.
    pub fn conclusion(&self) -> Option<Option<&str>> {
        (self.ended || self.error.is_some()).then_some(self.error.as_deref())
    }

    /// Whether nobody may be left to take what a blocking command pops.
    pub fn is_ending(&self) -> bool {
        self.hung_up || self.conclusion().is_some()
    }

    fn fail(&mut self, error: String) {
        self.error.get_or_insert(error);
        self.input = BytesMut::new();
    }
}
