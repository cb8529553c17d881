//! A data link with an event loop of its own, for a thread that serves nothing else.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use mio::{Events, Poll, Token};

use crate::{DataLink, poll_before_sleep};

const READ_BYTES: usize = 256 << 10;

pub struct BlockingLink {
    link: DataLink,
    poll: Poll,
    events: Events,
    scratch: Box<[u8]>,
    has_unsent: bool,
    patience: Duration,
}

impl BlockingLink {
    /// A wait of `patience` in which nothing happens is an error.
    pub fn new(link: DataLink, patience: Duration) -> io::Result<Self> {
        let (poll, events) = (Poll::new()?, Events::with_capacity(4));
        link.register(poll.registry(), Token(0))?;
        Ok(Self { link, poll, events, scratch: vec![0; READ_BYTES].into(), has_unsent: false, patience })
    }

    pub fn link(&self) -> &DataLink {
        &self.link
    }

    pub fn queue(&mut self, message: &[u8]) -> io::Result<()> {
        self.has_unsent = true;
        self.link.queue(|out| io::Write::write_all(out, message))
    }

    pub fn queue_pieces(&mut self, pieces: Vec<Bytes>) -> io::Result<()> {
        self.has_unsent = true;
        self.link.queue_pieces(pieces)
    }

    pub fn has_unsent(&self) -> bool {
        self.has_unsent
    }

    /// Waits until the link can send or receive, and does both once.
    pub fn turn(&mut self, mut deliver: impl FnMut(&[u8])) -> io::Result<()> {
        let can_send = |this: &Self| this.has_unsent && this.link.is_writable();
        if !can_send(self)
            && !self.link.is_readable()
            && poll_before_sleep(std::slice::from_mut(&mut self.link), |link| link)
        {
            self.sleep()?;
        }
        if can_send(self) {
            self.has_unsent = !self.link.flush()?;
        }
        self.link.receive(&mut self.scratch, |message| {
            deliver(message);
            Ok(())
        })
    }

    fn sleep(&mut self) -> io::Result<()> {
        match self.poll.poll(&mut self.events, Some(self.patience)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        if self.events.is_empty() {
            let cause = format!("the peer was silent for {:?}", self.patience);
            return Err(io::Error::new(io::ErrorKind::TimedOut, cause));
        }
        self.events.iter().for_each(|event| self.link.note(event));
        Ok(())
    }
}
