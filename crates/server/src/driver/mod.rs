//! The event loop: the one thread that owns the node, the clients' and NVMe hosts' sockets, and the peers' data
//! links.
//!
//! A *turn* is one call of `Node::turn`, in which the node acts on all that it was given. Each step polls, reads
//! what is ready, runs a turn, sends what that produced, writes the log, and runs another turn.
//! Sending comes before the log, so that a leader's sync overlaps its followers'.

mod clients;
mod connection;
mod free_space;
mod handle;
mod jobs;
mod local_clients;
mod log;
mod peers;
mod poller;
mod size_limits;
mod stores;
mod token;
mod volumes;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Result, bail};
use api::{NodeHandle, Responder};
use foldhash::HashMap;
use mio::Poll;
use process::memory;
use protocol::{ClientAction, NodeId, RequestId};
use storage::Stores;
use transport::{Certificate, Event, Mesh};
use worker::{Node, Output};

use clients::Clients;
use connection::Connection;
pub use free_space::FreeSpace;
pub use handle::{Handle, Input};
use jobs::Jobs;
use local_clients::{FIRST_LOCAL_ID, LocalClients};
use log::Log;
use peers::Peers;
use poller::Poller;
pub use size_limits::Introduction;
use size_limits::SizeLimits;
pub use stores::SharedStores;
use token::Source;
use volumes::Volumes;

use crate::limits::Capacity;

const READ_BYTES: usize = 256 << 10;
const MAX_STOP_WAIT_MS: u64 = 2000;
/// Also the longest that the loop sleeps, which keeps it from seeming stuck.
const RELEASE_MEMORY_INTERVAL_MS: u64 = 1000;

pub struct Parts {
    pub node: Node,
    pub poll: Poll,
    pub handle: Handle,
    pub inputs: Receiver<Input>,
    pub mesh: Arc<Mesh<NodeId>>,
    pub log: wal::LogWriter,
    pub stores: SharedStores,
    pub free_space: FreeSpace,
    pub clients: std::net::TcpListener,
    pub capacity: Capacity,
    pub certificate: Option<Certificate>,
    pub nvme: Option<nvme::Listeners>,
}

pub struct Driver {
    node: Node,
    poller: Poller,
    handle: Handle,
    inputs: Receiver<Input>,
    outputs: Vec<Output>,
    mesh: Arc<Mesh<NodeId>>,
    peers: Peers,
    size_limits: SizeLimits,
    clients: Clients,
    local_clients: LocalClients,
    volumes: Volumes,
    log: Log,
    jobs: Jobs,
    stores: SharedStores,
    free_space: FreeSpace,
    responders: HashMap<RequestId, Responder>,
    last_request: RequestId,
    /// Every read goes through this one buffer.
    scratch: Box<[u8]>,
    /// The time of the latest turn.
    now_ms: u64,
    /// Whether the node was told something since its last turn.
    needs_turn: bool,
    is_disk_full: bool,
    /// Of the users that the HTTP API was last given.
    users_revision: u64,
    /// As of the latest turn.
    topology_version: u64,
    has_been_busy: bool,
    release_memory_at_ms: u64,
    stop_by_ms: Option<u64>,
}

impl Driver {
    /// Takes the node's first turn.
    pub fn new(parts: Parts) -> Result<Self> {
        let Parts {
            node,
            poll,
            handle,
            inputs,
            mesh,
            log,
            stores,
            free_space,
            clients,
            capacity,
            certificate,
            nvme,
        } = parts;
        let mut driver = Self {
            clients: Clients::new(clients, capacity.clients, certificate, poll.registry())?,
            volumes: Volumes::new(nvme, capacity.nvme_queues, poll.registry())?,
            log: Log::new(log, handle.clone())?,
            jobs: Jobs::new(handle.clone(), capacity.job_threads)?,
            node,
            poller: Poller::new(poll, capacity.may_spin),
            size_limits: SizeLimits::new(capacity.halvings),
            handle,
            inputs,
            outputs: Vec::new(),
            mesh,
            peers: Peers::default(),
            local_clients: LocalClients::default(),
            stores,
            free_space,
            responders: HashMap::default(),
            last_request: 0,
            scratch: vec![0; READ_BYTES].into(),
            now_ms: 0,
            needs_turn: false,
            is_disk_full: false,
            users_revision: 0,
            topology_version: 0,
            has_been_busy: false,
            release_memory_at_ms: 0,
            stop_by_ms: None,
        };
        driver.turn()?;
        Ok(driver)
    }

    /// Runs until the node has stopped or failed. The process must exit then.
    pub fn run(self) -> Result<()> {
        // Dropping the node would wait for jobs and compactions, which may hang on the very disk that failed.
        let mut driver = std::mem::ManuallyDrop::new(self);
        while !driver.has_stopped() {
            driver.step()?;
        }
        driver.peers.flush(u64::MAX);
        Ok(driver.log.seal()?)
    }

    fn has_stopped(&self) -> bool {
        let is_done = || self.node.can_stop() && !self.log.is_writing() && !self.clients.has_unsent_replies();
        self.stop_by_ms.is_some_and(|by_ms| by_ms <= self.now_ms || is_done())
    }

    fn step(&mut self) -> Result<()> {
        self.wait()?;
        self.peers.read(&mut self.scratch, &mut self.node)?;
        self.clients.accept(self.poller.registry(), &mut self.node, self.now_ms);
        self.clients.read(&mut self.scratch, &mut self.node);
        self.volumes.read(&mut self.scratch, &mut self.node, || self.handle.steady_ms());
        self.turn()?;
        if let Some(position) = self.log.write(self.now_ms, || self.node.leads_and_forwards())? {
            self.node.log_synced(position);
            self.turn()?;
        }
        if self.release_memory_at_ms <= self.now_ms {
            self.release_memory();
        }
        Ok(())
    }

    fn wait(&mut self) -> io::Result<()> {
        let due = [
            self.needs_turn.then_some(0),
            self.peers.due_ms(),
            self.clients.due_ms(),
            self.volumes.due_ms(),
            self.log.due_ms(),
            self.stores.pause_ms().map(|pause_ms| self.handle.steady_ms() + pause_ms),
            self.stop_by_ms,
        ];
        let due_ms =
            due.into_iter().flatten().fold(self.node.next_turn_ms().min(self.release_memory_at_ms), u64::min);
        let mut timeout = Duration::from_millis(due_ms.saturating_sub(self.handle.steady_ms()));
        if !timeout.is_zero() && !self.peers.may_sleep() {
            timeout = Duration::ZERO;
        }
        match self.poller.wait(timeout) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            outcome => outcome?,
        }
        for event in &self.poller.events {
            match Source::of(event.token()) {
                Source::Waker => self.handle.clear_wake_up(),
                Source::Listener => self.clients.on_listener_event(),
                Source::Client(id) => self.clients.on_event(id, event, &mut self.node),
                Source::Peer(serial) => self.peers.on_event(serial, event),
                Source::Nvme(number) => self.volumes.on_event(number, event),
            }
        }
        Ok(())
    }

    fn turn(&mut self) -> Result<()> {
        // Before every turn: without the heartbeats that came during a slow sync, peers would seem dead.
        while let Ok(input) = self.inputs.try_recv() {
            self.on_input(input)?;
        }
        self.watch_disk();
        self.node
            .note_unlinked_seeds(|| self.mesh.unlinked_seeds().into_iter().map(|(seed, _)| seed).collect());
        let now = self.handle.now();
        self.now_ms = now.steady_ms;
        let mut outputs = std::mem::take(&mut self.outputs);
        self.node.turn(now, &mut outputs)?;
        self.publish_users();
        outputs.drain(..).for_each(|output| self.perform(output));
        self.outputs = outputs;
        self.peers.flush(self.now_ms);
        self.needs_turn = self.clients.write(&mut self.node, self.now_ms);
        self.volumes.write(&mut self.node, self.now_ms);
        self.handle.publish_turn(self.now_ms, self.node.readiness());
        Ok(())
    }

    fn on_input(&mut self, input: Input) -> Result<()> {
        match input {
            Input::Mesh(event) => self.on_mesh_event(event)?,
            Input::Request(request, responder) => {
                self.last_request += 1;
                self.responders.insert(self.last_request, responder);
                self.node.request(self.last_request, request);
            }
            Input::Local(id, input) => self.local_clients.on_input(id, input, &mut self.node),
            Input::JobDone(done) => self.node.job_done(done)?,
            Input::LogReturned(returned) => {
                if let Some(position) = self.log.take_back(*returned)? {
                    self.node.log_synced(position);
                }
            }
            Input::Stop if self.stop_by_ms.is_some() => {}
            Input::Stop => {
                tracing::info!("stopping");
                self.stop_by_ms = Some(self.handle.steady_ms() + MAX_STOP_WAIT_MS);
                self.clients.stop_accepting();
                self.volumes.stop();
                self.node.begin_stop();
            }
        }
        Ok(())
    }

    fn on_mesh_event(&mut self, event: Event<NodeId>) -> Result<()> {
        match event {
            Event::Heartbeat { peer, heartbeat } => self.node.receive_heartbeat(peer, &heartbeat),
            Event::Linked { peer, introduction, link } => match postcard::from_bytes(&introduction) {
                Ok(Introduction { member, versions, halvings }) if member.id == peer => {
                    self.size_limits.note_peer(&member, halvings);
                    self.peers.add(member, versions, link, self.poller.registry(), &mut self.node)
                }
                _ => tracing::warn!("turned away node {peer}: its introduction is malformed"),
            },
            Event::Misplaced { among } => bail!(
                "this node's data directory belongs to another cluster than most of the --join addresses, which are \
                 in cluster {among:016x}: correct --dir or --join, or use an empty directory to join them as a new node"
            ),
        }
        Ok(())
    }

    fn perform(&mut self, output: Output) {
        match output {
            Output::Send { to, message, urgent } => self.peers.queue(to, &message, urgent, self.now_ms),
            Output::Heartbeat(heartbeat) => self.mesh.set_heartbeat(heartbeat),
            Output::Dial(addresses) => self.mesh.set_addresses(addresses),
            Output::Joined(cluster, version) => {
                self.mesh.set_cluster(cluster);
                self.mesh.set_cluster_version(version);
            }
            Output::Client(client @ FIRST_LOCAL_ID.., ClientAction::Reply(bytes)) => {
                self.local_clients.reply(client, bytes, &mut self.node)
            }
            Output::Client(client @ FIRST_LOCAL_ID.., ClientAction::Close | ClientAction::Abort) => {
                self.local_clients.close(client, &mut self.node)
            }
            Output::Client(client, ClientAction::Reply(bytes)) => {
                self.has_been_busy = true;
                self.clients.update(client, |connection| connection.push(bytes));
            }
            Output::Client(client, ClientAction::Resume) => self.clients.update(client, Connection::resume),
            Output::Client(client, ClientAction::Close) => self.clients.update(client, Connection::close),
            Output::Client(client, ClientAction::Abort) => self.clients.abort(client),
            Output::WriteLog(batch) => {
                self.has_been_busy = true;
                self.log.submit(batch, self.now_ms);
            }
            Output::ReleaseLog(segment) => self.log.release_before(segment),
            Output::Job(job) => self.jobs.start(job),
            Output::Answer { request, result } => {
                if let Some(responder) = self.responders.remove(&request) {
                    // The asker may have left.
                    let _ = responder.send(result);
                }
            }
        }
    }

    /// Gives the users to the HTTP API. Must precede the heartbeat which tells peers that this node enforces them.
    fn publish_users(&mut self) {
        let users = self.node.users();
        let seen_version = std::mem::replace(&mut self.topology_version, self.node.topology_version());
        if std::mem::replace(&mut self.users_revision, users.revision()) != users.revision() {
            // A revision is the version of the topology that made it.
            self.handle.set_users(users, users.revision() != seen_version + 1);
        }
    }

    fn watch_disk(&mut self) {
        self.node.set_log_stuck(self.log.is_writing() && self.handle.is_append_stuck());
        self.node.set_free_bytes(self.free_space.bytes());
        let is_full = self.log.is_disk_full() || self.stores.is_disk_full();
        let can_apply = !(self.stores.is_disk_full() && self.stores.is_backlogged());
        self.node.set_reserve(is_full && can_apply && self.log.has_reserve());
        if is_full != std::mem::replace(&mut self.is_disk_full, is_full) {
            self.node.set_disk_full(is_full);
        }
    }

    /// Gives back the memory that a burst of work left behind.
    fn release_memory(&mut self) {
        let is_idle = !std::mem::take(&mut self.has_been_busy);
        if is_idle {
            self.peers.trim();
            self.outputs.shrink_to_fit();
        }
        self.size_limits.retain_peers(|peer| self.node.knows(peer));
        memory::return_free(is_idle);
        self.release_memory_at_ms = self.now_ms + RELEASE_MEMORY_INTERVAL_MS;
    }
}
