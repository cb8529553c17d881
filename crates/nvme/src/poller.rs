//! Registers the transports' files with the caller's event loop.

use std::io;

use mio::{Interest, Registry, Token};

use crate::target::QueueId;

/// What a poll event is about.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    TcpListener,
    Socket(QueueId),
    RdmaListener,
    RdmaEvents(QueueId),
    RdmaCompletions(QueueId),
}

impl Source {
    const KINDS: u64 = 8;

    fn number(self) -> u64 {
        let (queue, kind) = match self {
            Self::TcpListener => (0, 0),
            Self::Socket(queue) => (queue, 1),
            Self::RdmaListener => (0, 2),
            Self::RdmaEvents(queue) => (queue, 3),
            Self::RdmaCompletions(queue) => (queue, 4),
        };
        queue * Self::KINDS + kind
    }

    pub fn of(number: u64) -> Self {
        match (number / Self::KINDS, number % Self::KINDS) {
            (_, 0) => Self::TcpListener,
            (queue, 1) => Self::Socket(queue),
            (_, 2) => Self::RdmaListener,
            (queue, 3) => Self::RdmaEvents(queue),
            (queue, _) => Self::RdmaCompletions(queue),
        }
    }
}

pub(crate) struct Poller {
    pub registry: Registry,
    pub token_of: fn(u64) -> Token,
}

impl Poller {
    pub fn watch(&self, file: &mut impl mio::event::Source, source: Source) -> io::Result<()> {
        self.registry.register(
            file,
            (self.token_of)(source.number()),
            Interest::READABLE | Interest::WRITABLE,
        )
    }
}
