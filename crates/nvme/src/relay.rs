//! I/O queues over TCP that another event loop serves. It does their system calls, parsing and digests, and relays
//! their commands to the [`crate::Server`], which has their controllers.

use std::io;

use bytes::Bytes;
use mio::event::Event;
use mio::{Registry, Token};
use volume::MAX_TRANSFER_BYTES;

use crate::Status;
use crate::command::Command;
use crate::poller::{Poller, Source};
use crate::target::{Action, Intake, QueueId};
use crate::tcp::{Connection, Sockets};

/// What a server has for one relay. These must arrive in order, and so must [`FromRelay`].
#[derive(Default)]
pub struct ToRelay {
    pub(crate) connections: Vec<(QueueId, Connection)>,
    pub(crate) actions: Vec<Action>,
}

#[derive(Default)]
pub struct FromRelay {
    pub(crate) commands: Vec<(QueueId, Command, Result<Bytes, Status>)>,
    pub(crate) closed: Vec<QueueId>,
}

/// Only queues that are admitted for I/O come to a relay.
impl Intake for FromRelay {
    fn serves_volume(&self, _: QueueId) -> bool {
        true
    }

    fn check_fetch(&self, _: QueueId, command: &Command) -> Result<(), Status> {
        (command.buffer_bytes() <= MAX_TRANSFER_BYTES).then_some(()).ok_or(Status::INVALID_FIELD)
    }

    fn submit(&mut self, id: QueueId, command: &Command, data: Result<Bytes, Status>) {
        self.commands.push((id, *command, data));
    }

    fn close(&mut self, id: QueueId) {
        self.closed.push(id);
    }
}

pub struct Relay {
    poller: Poller,
    sockets: Sockets,
    unsent: FromRelay,
}

impl Relay {
    /// See [`crate::Server::new`].
    pub fn new(registry: &Registry, token_of: fn(u64) -> Token) -> io::Result<Self> {
        let poller = Poller { registry: registry.try_clone()?, token_of };
        Ok(Self { poller, sockets: Sockets::default(), unsent: FromRelay::default() })
    }

    pub fn note(&mut self, number: u64, event: &Event) {
        if let Source::Socket(queue) = Source::of(number) {
            self.sockets.note(queue, event);
        }
    }

    pub fn take(&mut self, ToRelay { connections, actions }: ToRelay) {
        for (queue, connection) in connections {
            self.sockets.insert(queue, connection, &self.poller, &mut self.unsent);
        }
        for action in actions {
            match action {
                Action::Respond { queue, completion, data } => self.sockets.respond(queue, completion, data),
                Action::Close(queue) => self.sockets.close(queue),
            }
        }
    }

    /// Whether [`Self::serve`] has something to do without a further event.
    pub fn has_work(&self) -> bool {
        self.sockets.has_unread()
    }

    /// Reads and writes what is ready.
    pub fn serve(&mut self, scratch: &mut [u8]) -> Option<FromRelay> {
        self.sockets.read(scratch, &mut self.unsent);
        self.sockets.write(&mut self.unsent);
        (!self.unsent.commands.is_empty() || !self.unsent.closed.is_empty())
            .then(|| std::mem::take(&mut self.unsent))
    }
}
