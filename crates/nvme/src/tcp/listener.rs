//! The listening socket.

use std::io::{self, ErrorKind};

use mio::net::TcpListener;

use super::{Connection, Sockets};
use crate::poller::{Poller, Source};
use crate::{Target, Transport};

const MAX_ACCEPTS_PER_TURN: usize = 64;
const ACCEPT_RETRY_MS: u64 = 100;

pub(crate) struct Listener {
    socket: TcpListener,
    /// When to try to accept, if connections may be waiting.
    pub accept_at_ms: Option<u64>,
}

impl Listener {
    pub fn new(socket: std::net::TcpListener, poller: &Poller) -> io::Result<Self> {
        let mut socket = TcpListener::from_std(socket);
        poller.watch(&mut socket, Source::TcpListener)?;
        Ok(Self { socket, accept_at_ms: None })
    }

    pub fn note(&mut self) {
        self.accept_at_ms.get_or_insert(0);
    }

    pub fn accept(&mut self, sockets: &mut Sockets, poller: &Poller, target: &mut Target, now_ms: u64) {
        if self.accept_at_ms.take_if(|&mut at_ms| at_ms <= now_ms).is_none() {
            return;
        }
        for _ in 0..MAX_ACCEPTS_PER_TURN {
            let socket = match self.socket.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => return self.accept_at_ms = Some(now_ms + ACCEPT_RETRY_MS),
            };
            let Some(queue) = target.open(Transport::Tcp) else { continue };
            match Connection::new(socket, queue) {
                Ok(connection) => sockets.insert(queue, connection, poller, target),
                Err(_) => target.close(queue),
            }
        }
        self.accept_at_ms = Some(0);
    }
}
