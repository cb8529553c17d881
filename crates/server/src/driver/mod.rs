//! The event loops. Each owns a worker and its clients' sockets. This one, the main loop, also owns the rest of the
//! node, the NVMe target and the peers' data links.
//!
//! A *turn* is one call of `Node::turn`, in which the node acts on all that it was given. Each step polls, reads
//! what is ready, runs a turn, sends what that produced, writes the log, and runs another turn.
//! Sending comes before the log, so that a leader's sync overlaps its followers'.

mod clients;
mod connection;
mod doorbell;
mod event_loop;
mod free_space;
mod handle;
mod jobs;
mod listener;
mod local_clients;
mod log;
mod peers;
mod poller;
mod size_limits;
mod token;
mod volumes;
mod worker_thread;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, bail};
use api::{NodeHandle, Responder};
use foldhash::HashMap;
use protocol::{NodeId, RequestId};
use storage::Pressure;
use transport::{Certificate, Event, Mesh};
use worker::{Node, Output};

use event_loop::{EventLoop, Services};
pub use free_space::FreeSpace;
pub use handle::{Handle, MainInput};
use handle::{Inbox, Input};
use jobs::Jobs;
use listener::Listener;
use log::Log;
use peers::Peers;
pub use size_limits::Introduction;
use size_limits::SizeLimits;
use token::Source;
use volumes::Volumes;
pub use worker_thread::WorkerParts;

use crate::limits::Capacity;

const MAX_STOP_WAIT_MS: u64 = 2000;

pub struct Parts {
    pub node: Node,
    pub inbox: Inbox,
    pub other_workers: Vec<WorkerParts>,
    pub handle: Handle,
    pub mesh: Arc<Mesh<NodeId>>,
    pub log: wal::LogWriter,
    pub stores: Pressure,
    pub free_space: FreeSpace,
    pub clients: std::net::TcpListener,
    pub capacity: Capacity,
    pub certificate: Option<Certificate>,
    pub nvme: Option<nvme::Listeners>,
}

pub struct Driver {
    node: Node,
    event_loop: EventLoop,
    handle: Handle,
    outputs: Vec<Output>,
    mesh: Arc<Mesh<NodeId>>,
    peers: Peers,
    size_limits: SizeLimits,
    listener: Listener,
    volumes: Volumes,
    free_space: FreeSpace,
    responders: HashMap<RequestId, Responder>,
    last_request: RequestId,
    /// Of the users that the HTTP API was last given.
    users_revision: u64,
    /// As of the latest turn.
    topology_version: u64,
    stop_by_ms: Option<u64>,
}

impl Driver {
    /// Starts the other workers, and takes the node's first turn.
    pub fn new(parts: Parts) -> Result<Self> {
        let Parts {
            node,
            inbox,
            other_workers,
            handle,
            mesh,
            log,
            stores,
            free_space,
            clients,
            capacity,
            certificate,
            nvme,
        } = parts;
        let size_limits = SizeLimits::new(capacity.halvings);
        let services = Services {
            handle: handle.clone(),
            log: Log::start(log, handle.clone())?,
            jobs: Arc::new(Jobs::new(handle.clone(), capacity.job_threads)?),
            stores,
            certificate,
            may_spin: capacity.may_spin,
        };
        other_workers.into_iter().try_for_each(|parts| worker_thread::start(parts, services.clone()))?;
        let event_loop = EventLoop::new(inbox, services);
        let mut driver = Self {
            listener: Listener::new(clients, capacity.clients, event_loop.poller.registry())?,
            volumes: Volumes::new(
                nvme,
                capacity.nvme_queues,
                capacity.workers,
                event_loop.poller.registry(),
            )?,
            node,
            event_loop,
            size_limits,
            handle,
            outputs: Vec::new(),
            mesh,
            peers: Peers::default(),
            free_space,
            responders: HashMap::default(),
            last_request: 0,
            users_revision: 0,
            topology_version: 0,
            stop_by_ms: None,
        };
        driver.turn()?;
        Ok(driver)
    }

    /// Runs until the node has stopped or failed. The process must exit then.
    pub fn run(self) -> Result<()> {
        // Dropping the node would wait for jobs and compactions, which may hang on the very disk that failed.
        let (mut driver, mut outcome) = (std::mem::ManuallyDrop::new(self), Ok(()));
        while outcome.is_ok() && !driver.has_stopped() {
            outcome = driver.step();
        }
        driver.handle.end();
        if outcome.is_ok() {
            driver.peers.flush(u64::MAX);
        }
        let closed = driver.event_loop.services.log.close(outcome.is_ok());
        outcome.and_then(|()| Ok(closed?))
    }

    fn has_stopped(&self) -> bool {
        let is_done = || {
            self.handle.loops().iter().all(|state| state.is_done.load(Relaxed))
                && !self.event_loop.services.log.is_writing()
        };
        self.stop_by_ms.is_some_and(|by_ms| by_ms <= self.event_loop.now_ms || is_done())
    }

    fn step(&mut self) -> Result<()> {
        self.wait()?;
        let Self { node, event_loop, handle, .. } = self;
        self.peers.read(&mut event_loop.scratch, node)?;
        event_loop.read_clients(&mut node.worker);
        self.listener.accept(node.worker_loads(), handle, event_loop.now_ms);
        self.volumes.read(&mut event_loop.scratch, node, || handle.steady_ms());
        self.turn()?;
        if self.event_loop.write_log(&mut self.node.worker)? {
            self.turn()?;
        }
        self.event_loop.publish_done(&self.node.worker);
        if let Some(is_idle) = self.event_loop.keep_up() {
            self.keep_up(is_idle);
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let due = [self.peers.due_ms(), self.listener.due_ms(), self.volumes.due_ms(), self.stop_by_ms];
        let mut timeout =
            self.event_loop.timeout(due.into_iter().flatten().fold(self.node.next_turn_ms(), u64::min));
        if !timeout.is_zero() && !self.peers.may_sleep() {
            timeout = Duration::ZERO;
        }
        Ok(self.event_loop.wait(timeout, &mut self.node.worker, |source, event| match source {
            Source::Listener => self.listener.on_event(),
            Source::Peer(serial) => self.peers.on_event(serial, event),
            Source::Nvme(number) => self.volumes.on_event(number, event),
            Source::Waker | Source::Client(_) => {}
        })?)
    }

    fn turn(&mut self) -> Result<()> {
        // Before every turn: without the heartbeats that came during a slow sync, peers would seem dead.
        while let Ok(input) = self.event_loop.inputs.try_recv() {
            match input {
                Input::Main(input) => self.on_input(input)?,
                Input::Post(post) => self.node.receive_post(post)?,
                input => self.event_loop.take(input, &mut self.node.worker)?,
            }
        }
        self.watch_disk();
        self.node
            .note_unlinked_seeds(|| self.mesh.unlinked_seeds().into_iter().map(|(seed, _)| seed).collect());
        let now = self.handle.now();
        self.event_loop.now_ms = now.steady_ms;
        let mut outputs = std::mem::take(&mut self.outputs);
        self.node.turn(now, &mut outputs)?;
        self.publish_users();
        outputs.drain(..).for_each(|output| self.perform(output));
        self.outputs = outputs;
        self.peers.flush(now.steady_ms);
        self.event_loop.write_clients(&mut self.node.worker);
        self.volumes.write(&mut self.node, &self.handle, now.steady_ms);
        self.handle.publish_readiness(self.node.readiness());
        Ok(())
    }

    fn on_input(&mut self, input: MainInput) -> Result<()> {
        match input {
            MainInput::Mesh(event) => self.on_mesh_event(event)?,
            MainInput::Request(request, responder) => {
                self.last_request += 1;
                self.responders.insert(self.last_request, responder);
                self.node.request(self.last_request, request);
            }
            MainInput::Nvme(relayed) => self.volumes.on_relayed(relayed),
            MainInput::Failure(failure) => return Err(failure),
            MainInput::Stop if self.stop_by_ms.is_some() => {}
            MainInput::Stop => {
                tracing::info!("stopping");
                self.stop_by_ms = Some(self.handle.steady_ms() + MAX_STOP_WAIT_MS);
                self.listener.stop();
                self.volumes.stop(&self.handle);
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
                    self.peers.add(member, versions, link, self.event_loop.poller.registry(), &mut self.node)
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
            Output::Send { to, message, urgent } => {
                self.peers.queue(to, &message, urgent, self.event_loop.now_ms)
            }
            Output::Heartbeat(heartbeat) => self.mesh.set_heartbeat(heartbeat),
            Output::Dial(addresses) => self.mesh.set_addresses(addresses),
            Output::Joined(cluster, version) => {
                self.mesh.set_cluster(cluster);
                self.mesh.set_cluster_version(version);
            }
            Output::ReleaseLog(segment) => self.event_loop.services.log.release_before(segment),
            Output::Answer { request, result } => {
                if let Some(responder) = self.responders.remove(&request) {
                    // The asker may have left.
                    let _ = responder.send(result);
                }
            }
            output => self.event_loop.perform(output, &mut self.node.worker),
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
        let Services { log, stores, .. } = &self.event_loop.services;
        self.node.set_log_stuck(self.handle.is_append_stuck());
        self.node.set_free_bytes(self.free_space.bytes());
        let (is_log_full, has_log_reserve) = log.room();
        let is_full = is_log_full || stores.is_disk_full();
        let can_apply = !(stores.is_disk_full() && stores.is_backlogged());
        self.node.set_reserve(is_full && can_apply && has_log_reserve);
        self.node.set_disk_full(is_full);
    }

    fn keep_up(&mut self, is_idle: bool) {
        if is_idle {
            self.peers.trim();
            self.outputs.shrink_to_fit();
        }
        self.size_limits.retain_peers(|peer| self.node.knows(peer));
        self.node
            .set_busy(self.handle.loops().iter().map(|state| state.busy_percent.load(Relaxed)).collect());
    }
}
