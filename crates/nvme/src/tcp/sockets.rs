//! The connections that one event loop serves.

use std::io::{self, ErrorKind, Read};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use mio::event::Event;
use mio::net::TcpStream;
use socket2::{SockRef, TcpKeepalive};

use super::session::Session;
use crate::command::Completion;
use crate::poller::{Poller, Source};
use crate::target::{Intake, QueueId};

/// While more than this waits for a host to read it, its commands are left in the socket.
const MAX_UNSENT_BYTES: usize = 8 << 20;
const STRANGERS_UNSENT_BYTES: usize = 16 << 10;
/// Finds dead hosts that asked for no keep-alive timer.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(20));

pub(crate) struct Connection {
    socket: TcpStream,
    session: Session,
    is_readable: bool,
    /// The end of the input may hide behind a short read, and gets no event of its own.
    has_hung_up: bool,
    /// The target has been told that it ends.
    has_failed: bool,
    max_unsent_bytes: usize,
}

#[derive(Default)]
pub(crate) struct Sockets {
    connections: HashMap<QueueId, Connection>,
    /// A connection may be listed twice, or be gone.
    to_read: Vec<QueueId>,
    to_write: Vec<QueueId>,
    /// Those that were just found to serve a volume.
    pub admitted: Vec<QueueId>,
}

impl Sockets {
    pub fn insert(
        &mut self,
        queue: QueueId,
        mut connection: Connection,
        poller: &Poller,
        target: &mut impl Intake,
    ) {
        // Watching a socket reports what it is ready for already.
        match poller.watch(&mut connection.socket, Source::Socket(queue)) {
            Ok(()) => drop(self.connections.insert(queue, connection)),
            Err(_) => target.close(queue),
        }
    }

    /// For another event loop to serve.
    pub fn take(&mut self, queue: QueueId, poller: &Poller) -> Option<Connection> {
        poller.registry.deregister(&mut self.connections.get_mut(&queue)?.socket).ok()?;
        self.connections.remove(&queue)
    }

    pub fn note(&mut self, queue: QueueId, event: &Event) {
        let Some(connection) = self.connections.get_mut(&queue) else { return };
        connection.has_hung_up |= event.is_read_closed() || event.is_error();
        if event.is_readable() || connection.has_hung_up {
            connection.is_readable = true;
            self.to_read.push(queue);
        }
        if connection.session.outbox.bytes() > 0 {
            self.to_write.push(queue);
        }
    }

    /// Whether there is something to read without a further event.
    pub fn has_unread(&self) -> bool {
        !self.to_read.is_empty()
    }

    /// Reads once from each connection that is ready.
    pub fn read(&mut self, scratch: &mut [u8], target: &mut impl Intake) {
        self.to_read.sort_unstable();
        self.to_read.dedup();
        self.to_read.retain(|&queue| {
            let connection = self.connections.get_mut(&queue).filter(|connection| connection.wants_read());
            let Some(connection) = connection else { return false };
            if connection.max_unsent_bytes < MAX_UNSENT_BYTES && target.serves_volume(queue) {
                connection.max_unsent_bytes = MAX_UNSENT_BYTES;
                self.admitted.push(queue);
            }
            if let Err(cause) = connection.read(scratch, target) {
                tracing::debug!("an NVMe/TCP connection ends: {cause}");
                connection.has_failed = true;
                target.close(queue);
            }
            self.to_write.push(queue);
            connection.wants_read()
        });
    }

    pub fn respond(&mut self, queue: QueueId, completion: Completion, data: Vec<Bytes>) {
        let Some(connection) = self.connections.get_mut(&queue) else { return };
        // Nothing may follow a termination.
        if !connection.has_failed {
            connection.session.respond(completion, data);
        }
        if self.to_write.last() != Some(&queue) {
            self.to_write.push(queue);
        }
    }

    /// What the socket does not take at once is lost.
    pub fn close(&mut self, queue: QueueId) {
        if let Some(mut connection) = self.connections.remove(&queue) {
            let _ = connection.session.outbox.write_to(&mut connection.socket);
        }
    }

    pub fn write(&mut self, target: &mut impl Intake) {
        self.to_write.sort_unstable();
        self.to_write.dedup();
        for queue in self.to_write.drain(..) {
            let Some(connection) = self.connections.get_mut(&queue) else { continue };
            match connection.session.outbox.write_to(&mut connection.socket) {
                Err(error) if error.kind() != ErrorKind::WouldBlock => target.close(queue),
                _ if connection.wants_read() => self.to_read.push(queue),
                _ => {}
            }
        }
    }
}

impl Connection {
    pub fn new(socket: TcpStream, queue: QueueId) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        Ok(Self {
            socket,
            session: Session::new(queue),
            is_readable: false,
            has_hung_up: false,
            has_failed: false,
            max_unsent_bytes: STRANGERS_UNSENT_BYTES,
        })
    }

    fn wants_read(&self) -> bool {
        self.is_readable && !self.has_failed && self.session.outbox.bytes() <= self.max_unsent_bytes
    }

    fn read(&mut self, scratch: &mut [u8], target: &mut impl Intake) -> io::Result<()> {
        let bytes = match self.socket.read(scratch) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            outcome => outcome?,
        };
        // A short read has emptied the socket, which saves the call that would say so.
        self.is_readable = bytes == scratch.len() || (self.has_hung_up && bytes > 0);
        self.session
            .receive(&scratch[..bytes], target)
            .map_err(|fatal| io::Error::other(format!("{fatal:?}")))
    }
}
