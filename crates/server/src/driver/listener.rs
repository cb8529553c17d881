//! The client port. It hands each new connection to one of the workers.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry};
use protocol::{ClientId, MAIN_WORKER, WorkerLoad, worker_of_client};

use super::token::Source;
use super::{Handle, Input};

const MAX_ACCEPTS_PER_TURN: usize = 256;
const ACCEPT_RETRY_MS: u64 = 100;

pub struct Listener {
    /// None once the node is stopping.
    socket: Option<TcpListener>,
    /// When to try to accept, if connections may be waiting.
    accept_at_ms: Option<u64>,
    has_accept_failed: bool,
    max_clients: usize,
    last_id: ClientId,
}

impl Listener {
    pub fn new(socket: std::net::TcpListener, max_clients: usize, registry: &Registry) -> io::Result<Self> {
        let mut socket = TcpListener::from_std(socket);
        registry.register(&mut socket, Source::Listener.token(), Interest::READABLE)?;
        Ok(Self {
            socket: Some(socket),
            accept_at_ms: None,
            has_accept_failed: false,
            max_clients,
            last_id: 0,
        })
    }

    pub fn on_event(&mut self) {
        self.accept_at_ms.get_or_insert(0);
    }

    pub fn due_ms(&self) -> Option<u64> {
        self.accept_at_ms
    }

    pub fn stop(&mut self) {
        self.socket = None;
    }

    pub fn accept(&mut self, loads: &[WorkerLoad], handle: &Handle, now_ms: u64) {
        if self.accept_at_ms.take_if(|&mut at_ms| at_ms <= now_ms).is_none() {
            return;
        }
        for _ in 0..MAX_ACCEPTS_PER_TURN {
            let Some(listener) = &self.socket else { return };
            match listener.accept() {
                Ok((socket, address)) => {
                    self.has_accept_failed = false;
                    if let Err(error) = self.hand_over(socket, address, loads, handle) {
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

    fn hand_over(
        &mut self,
        mut socket: TcpStream,
        address: SocketAddr,
        loads: &[WorkerLoad],
        handle: &Handle,
    ) -> io::Result<()> {
        let loops = handle.loops();
        let connections = |worker: usize| loops[worker].connections.load(Relaxed);
        if (0..loops.len()).map(connections).sum::<usize>() >= self.max_clients {
            socket.write_all(b"-ERR max number of clients reached\r\n")?;
            // Closing with a first command unread would reset the connection.
            return socket.read(&mut [0; 4096]).map(drop);
        }
        let leads = |worker: usize| loads.get(worker).is_some_and(|load| load.leaders > 0);
        // Leading takes about half of a worker. The links grow with the work of all of them.
        let link_weight = if (0..loops.len()).any(leads) { loops.len() - 1 } else { 0 };
        let weight =
            |worker| 1 + usize::from(leads(worker)) + if worker == MAIN_WORKER { link_weight } else { 0 };
        // A lone client is quickest on the worker that leads its group.
        let rank = |&worker: &usize| (connections(worker) * weight(worker), !leads(worker));
        let worker = (0..loops.len()).min_by_key(rank).expect("a node has a worker");
        self.last_id = (self.last_id + 1..)
            .find(|&id| worker_of_client(id, loops.len()) == worker)
            .expect("ids go round");
        loops[worker].connections.fetch_add(1, Relaxed);
        handle.send_to(worker, Input::Client(self.last_id, socket, address));
        Ok(())
    }
}
