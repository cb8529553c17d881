//! The client port and its connections.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use foldhash::HashMap;
use mio::event::Event;
use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry};
use protocol::ClientId;
use socket2::{SockRef, TcpKeepalive};
use transport::Certificate;
use worker::Node;

use super::connection::{Connection, Phase};
use super::token::Source;

const MAX_ACCEPTS_PER_TURN: usize = 256;
const MAX_READ_BYTES_PER_TURN: usize = 4 << 20;
const ACCEPT_RETRY_MS: u64 = 100;
const LINGER_MS: u64 = 2000;
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(20));

pub struct Clients {
    /// None once the node is stopping.
    listener: Option<TcpListener>,
    /// When to try to accept, if connections may be waiting.
    accept_at_ms: Option<u64>,
    has_accept_failed: bool,
    max_clients: usize,
    certificate: Option<Certificate>,
    connections: HashMap<ClientId, Connection>,
    last_id: ClientId,
    to_read: VecDeque<ClientId>,
    to_write: Vec<ClientId>,
    /// With the time at which each is closed regardless, earliest first.
    lingering: VecDeque<(u64, ClientId)>,
}

impl Clients {
    pub fn new(
        listener: std::net::TcpListener,
        max_clients: usize,
        certificate: Option<Certificate>,
        registry: &Registry,
    ) -> io::Result<Self> {
        let mut listener = TcpListener::from_std(listener);
        registry.register(&mut listener, Source::Listener.token(), Interest::READABLE)?;
        Ok(Self {
            listener: Some(listener),
            accept_at_ms: None,
            has_accept_failed: false,
            max_clients,
            certificate,
            connections: HashMap::default(),
            last_id: 0,
            to_read: VecDeque::new(),
            to_write: Vec::new(),
            lingering: VecDeque::new(),
        })
    }

    pub fn on_listener_event(&mut self) {
        self.accept_at_ms.get_or_insert(0);
    }

    pub fn on_event(&mut self, id: ClientId, event: &Event, node: &mut Node) {
        if event.is_error() {
            return self.remove(id, node);
        }
        if event.is_read_closed() {
            node.client_hung_up(id);
        }
        self.update(id, |connection| connection.on_event(event));
    }

    /// Changes a connection, if it still exists, and queues it for the reads and writes that it can then do.
    pub fn update(&mut self, id: ClientId, change: impl FnOnce(&mut Connection)) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        change(connection);
        connection.schedule(id, &mut self.to_read, &mut self.to_write);
    }

    pub fn stop_accepting(&mut self) {
        self.listener = None;
    }

    pub fn accept(&mut self, registry: &Registry, node: &mut Node, now_ms: u64) {
        if self.accept_at_ms.take_if(|&mut at_ms| at_ms <= now_ms).is_none() {
            return;
        }
        for _ in 0..MAX_ACCEPTS_PER_TURN {
            let Some(listener) = &self.listener else { return };
            match listener.accept() {
                Ok((socket, address)) => {
                    self.has_accept_failed = false;
                    if let Err(error) = self.admit(socket, address, registry, node) {
                        tracing::debug!("dropped the new client {address}: {error}");
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) => {
                    if !std::mem::replace(&mut self.has_accept_failed, true) {
                        tracing::warn!("cannot accept clients for now: {error}");
                    }
                    self.accept_at_ms = Some(now_ms + ACCEPT_RETRY_MS);
                    return;
                }
            }
        }
        self.accept_at_ms = Some(0);
    }

    fn admit(
        &mut self,
        mut socket: TcpStream,
        address: SocketAddr,
        registry: &Registry,
        node: &mut Node,
    ) -> io::Result<()> {
        if self.connections.len() >= self.max_clients {
            socket.write_all(b"-ERR max number of clients reached\r\n")?;
            // Closing with a first command unread would reset the connection.
            return socket.read(&mut [0; 4096]).map(drop);
        }
        let tls = self.certificate.as_ref().map(Certificate::cipher).transpose()?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
        self.last_id += 1;
        registry.register(
            &mut socket,
            Source::Client(self.last_id).token(),
            Interest::READABLE | Interest::WRITABLE,
        )?;
        node.client_opened(self.last_id, address.to_string(), socket.local_addr()?.to_string());
        self.connections.insert(self.last_id, Connection::new(socket, tls));
        Ok(())
    }

    /// Reads once from each connection that is ready. If the turn's budget runs out, the rest go first next time.
    pub fn read(&mut self, scratch: &mut [u8], node: &mut Node) {
        let mut read_bytes = 0;
        for _ in 0..self.to_read.len() {
            let Some(id) = self.to_read.pop_front() else { break };
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            match connection.read(id, scratch, node) {
                Ok(bytes) if !connection.is_finished() => {
                    read_bytes += bytes;
                    // There may be more to read, or a step of a TLS handshake to write.
                    connection.is_in_read_queue = false;
                    connection.schedule(id, &mut self.to_read, &mut self.to_write);
                }
                _ => self.remove(id, node),
            }
            if read_bytes >= MAX_READ_BYTES_PER_TURN {
                break;
            }
        }
    }

    /// Returns whether the node needs another turn, because a client closed or its unsent replies changed.
    pub fn write(&mut self, node: &mut Node, now_ms: u64) -> bool {
        let mut needs_turn = false;
        let mut listed = std::mem::take(&mut self.to_write);
        for id in listed.drain(..) {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            connection.is_in_write_queue = false;
            match connection.write(id, node) {
                Ok(needs_report) if !connection.is_finished() => {
                    needs_turn |= needs_report;
                    if connection.phase == Phase::Lingering {
                        self.lingering.push_back((now_ms + LINGER_MS, id));
                    }
                }
                _ => {
                    self.remove(id, node);
                    needs_turn = true;
                }
            }
        }
        self.to_write = listed;
        while let Some((_, id)) = self.lingering.pop_front_if(|&mut (at_ms, _)| at_ms <= now_ms) {
            self.remove(id, node);
        }
        needs_turn
    }

    /// When there is something to do without a further event.
    pub fn due_ms(&self) -> Option<u64> {
        if self.to_read.is_empty() { self.accept_at_ms } else { Some(0) }
    }

    pub fn has_unsent_replies(&self) -> bool {
        self.connections.values().any(Connection::has_unsent_replies)
    }

    pub fn abort(&mut self, id: ClientId) {
        self.connections.remove(&id);
    }

    fn remove(&mut self, id: ClientId, node: &mut Node) {
        if self.connections.remove(&id).is_some() {
            node.client_closed(id);
        }
    }
}
