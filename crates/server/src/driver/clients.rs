//! The connections of one worker.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use foldhash::HashMap;
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry};
use protocol::ClientId;
use socket2::{SockRef, TcpKeepalive};
use transport::Certificate;
use worker::Worker;

use super::connection::{Connection, Phase};
use super::token::Source;

const MAX_READ_BYTES_PER_TURN: usize = 4 << 20;
const LINGER_MS: u64 = 2000;
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(20));

pub struct Clients {
    certificate: Option<Certificate>,
    connections: HashMap<ClientId, Connection>,
    /// How many have ended since the listener was last told.
    ended: usize,
    to_read: VecDeque<ClientId>,
    to_write: Vec<ClientId>,
    /// With the time at which each is closed regardless, earliest first.
    lingering: VecDeque<(u64, ClientId)>,
}

impl Clients {
    pub fn new(certificate: Option<Certificate>) -> Self {
        let (connections, ended, to_read, to_write, lingering) = Default::default();
        Self { certificate, connections, ended, to_read, to_write, lingering }
    }

    pub fn take_ended(&mut self) -> usize {
        std::mem::take(&mut self.ended)
    }

    pub fn on_event(&mut self, id: ClientId, event: &Event, worker: &mut Worker) {
        if event.is_error() {
            return self.remove(id, worker);
        }
        if event.is_read_closed() {
            worker.client_hung_up(id);
        }
        self.update(id, |connection| connection.on_event(event));
    }

    /// Changes a connection, if it still exists, and queues it for the reads and writes that it can then do.
    pub fn update(&mut self, id: ClientId, change: impl FnOnce(&mut Connection)) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        change(connection);
        connection.schedule(id, &mut self.to_read, &mut self.to_write);
    }

    pub fn admit(
        &mut self,
        id: ClientId,
        socket: TcpStream,
        address: SocketAddr,
        registry: &Registry,
        worker: &mut Worker,
    ) {
        match self.open(id, socket, registry) {
            Ok(local_address) => worker.client_opened(id, address.to_string(), local_address.to_string()),
            Err(error) => {
                self.ended += 1;
                tracing::debug!("dropped the new client {address}: {error}");
            }
        }
    }

    fn open(&mut self, id: ClientId, mut socket: TcpStream, registry: &Registry) -> io::Result<SocketAddr> {
        let (tls, local_address) =
            (self.certificate.as_ref().map(Certificate::cipher).transpose()?, socket.local_addr()?);
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        registry.register(
            &mut socket,
            Source::Client(id).token(),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        self.connections.insert(id, Connection::new(socket, tls));
        Ok(local_address)
    }

    /// Reads once from each connection that is ready. If the turn's budget runs out, the rest go first next time.
    pub fn read(&mut self, scratch: &mut [u8], worker: &mut Worker) {
        let mut read_bytes = 0;
        for _ in 0..self.to_read.len() {
            let Some(id) = self.to_read.pop_front() else { break };
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            match connection.read(id, scratch, worker) {
                Ok(bytes) if !connection.is_finished() => {
                    read_bytes += bytes;
                    // There may be more to read, or a step of a TLS handshake to write.
                    connection.is_in_read_queue = false;
                    connection.schedule(id, &mut self.to_read, &mut self.to_write);
                }
                _ => self.remove(id, worker),
            }
            if read_bytes >= MAX_READ_BYTES_PER_TURN {
                break;
            }
        }
    }

    /// Returns whether the node needs another turn, because a client closed or its unsent replies changed.
    pub fn write(&mut self, worker: &mut Worker, now_ms: u64) -> bool {
        let mut needs_turn = false;
        let mut listed = std::mem::take(&mut self.to_write);
        for id in listed.drain(..) {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            connection.is_in_write_queue = false;
            match connection.write(id, worker) {
                Ok(needs_report) if !connection.is_finished() => {
                    needs_turn |= needs_report;
                    if connection.phase == Phase::Lingering {
                        self.lingering.push_back((now_ms + LINGER_MS, id));
                    }
                }
                _ => {
                    self.remove(id, worker);
                    needs_turn = true;
                }
            }
        }
        self.to_write = listed;
        while let Some((_, id)) = self.lingering.pop_front_if(|&mut (at_ms, _)| at_ms <= now_ms) {
            self.remove(id, worker);
        }
        needs_turn
    }

    /// When there is something to do without a further event.
    pub fn due_ms(&self) -> Option<u64> {
        (!self.to_read.is_empty()).then_some(0)
    }

    pub fn has_unsent_replies(&self) -> bool {
        self.connections.values().any(Connection::has_unsent_replies)
    }

    pub fn abort(&mut self, id: ClientId) {
        self.ended += usize::from(self.connections.remove(&id).is_some());
    }

    fn remove(&mut self, id: ClientId, worker: &mut Worker) {
        if self.connections.remove(&id).is_some() {
            self.ended += 1;
            worker.client_closed(id);
        }
    }
}
