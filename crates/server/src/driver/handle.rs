//! How other threads reach the event loops, and the loops each other.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use api::{LocalInput, NodeHandle, Responder, UsersListener};
use commands::acl::Users;
use mio::net::TcpStream;
use mio::{Poll, Waker};
use process::memory;
use protocol::{ClientId, MAIN_WORKER, NodeId, Now, Readiness, Request, Unready, worker_of_client};
use transport::{Event, Host};
use wal::Position;
use worker::{Done, Post};

use super::doorbell::Doorbell;
use super::local_clients::FIRST_LOCAL_ID;
use super::token::Source;

/// For any event loop.
pub enum Input {
    Post(Post),
    Client(ClientId, TcpStream, SocketAddr),
    Local(ClientId, LocalInput),
    JobDone(Done),
    LogSynced(Position, u32),
    /// Never for the main loop.
    Nvme(nvme::ToRelay),
    Main(MainInput),
}

pub enum MainInput {
    Mesh(Event<NodeId>),
    Request(Request, Responder),
    Nvme(nvme::FromRelay),
    /// Another thread has met an error that ends the node.
    Failure(anyhow::Error),
    Stop,
}

/// What others see of one event loop. It has cache lines of its own.
#[repr(align(128))]
pub(super) struct LoopState {
    inputs: Sender<Input>,
    waker: Waker,
    pub doorbell: Doorbell,
    pub last_turn_ms: AtomicU64,
    pub busy_percent: AtomicU8,
    /// With the sockets that are on their way to it.
    pub connections: AtomicUsize,
    /// While the node stops: whether it has nothing left to do.
    pub is_done: AtomicBool,
}

/// What an event loop waits on.
pub struct Inbox {
    pub(super) index: usize,
    pub(super) poll: Poll,
    pub(super) inputs: Receiver<Input>,
}

const NOT_APPENDING: u64 = u64::MAX;

struct Shared {
    loops: Vec<LoopState>,
    /// Once the main loop has ended, the others send nothing more.
    has_ended: AtomicBool,
    origin: Instant,
    stuck_after_ms: u64,
    append_start_ms: AtomicU64,
    readiness: Mutex<Readiness>,
    users: Mutex<Arc<Users>>,
    users_listener: OnceLock<UsersListener>,
    next_local_id: AtomicU64,
}

#[derive(Clone)]
pub struct Handle(Arc<Shared>);

impl Handle {
    /// The main loop's inbox comes first.
    pub fn new(workers: usize, stuck_after: Duration) -> io::Result<(Self, Vec<Inbox>)> {
        let (mut loops, mut inboxes) = (Vec::new(), Vec::new());
        for index in 0..workers {
            let (poll, (sender, inputs)) = (Poll::new()?, mpsc::channel());
            let waker = Waker::new(poll.registry(), Source::Waker.token())?;
            let (doorbell, last_turn_ms, busy_percent, connections, is_done) = Default::default();
            loops.push(LoopState {
                inputs: sender,
                waker,
                doorbell,
                last_turn_ms,
                busy_percent,
                connections,
                is_done,
            });
            inboxes.push(Inbox { index, poll, inputs });
        }
        let shared = Shared {
            loops,
            has_ended: AtomicBool::new(false),
            origin: Instant::now(),
            stuck_after_ms: stuck_after.as_millis() as u64,
            append_start_ms: AtomicU64::new(NOT_APPENDING),
            readiness: Mutex::default(),
            users: Mutex::new(Arc::new(Users::initial().clone())),
            users_listener: OnceLock::new(),
            next_local_id: AtomicU64::new(FIRST_LOCAL_ID),
        };
        Ok((Self(Arc::new(shared)), inboxes))
    }

    pub fn send(&self, input: MainInput) {
        self.send_to(MAIN_WORKER, Input::Main(input));
    }

    pub(super) fn send_to(&self, worker: usize, input: Input) {
        // A heartbeat only has to be in before the next turn.
        let can_wait = matches!(input, Input::Main(MainInput::Mesh(Event::Heartbeat { .. })));
        // A loop is gone only while the process exits.
        if self.0.loops[worker].inputs.send(input).is_ok() && !can_wait {
            self.wake(worker);
        }
    }

    pub(super) fn wake(&self, worker: usize) {
        let LoopState { doorbell, waker, .. } = &self.0.loops[worker];
        if doorbell.ring() {
            waker.wake().expect("the waker is open");
        }
    }

    /// Has that worker take a turn whenever it is called.
    pub fn waker(&self, worker: usize) -> impl Fn() + Send + Sync + use<> {
        let handle = self.clone();
        move || handle.wake(worker)
    }

    pub(super) fn loops(&self) -> &[LoopState] {
        &self.0.loops
    }

    pub(super) fn end(&self) {
        self.0.has_ended.store(true, SeqCst);
    }

    pub(super) fn has_ended(&self) -> bool {
        self.0.has_ended.load(SeqCst)
    }

    pub(super) fn set_users(&self, users: &Users, has_gap: bool) {
        *self.0.users.lock().expect("a panic ends the process") = Arc::new(users.clone());
        if let Some(listener) = self.0.users_listener.get() {
            listener(users, has_gap);
        }
    }

    pub fn steady_ms(&self) -> u64 {
        self.0.origin.elapsed().as_millis() as u64
    }

    pub(super) fn publish_readiness(&self, readiness: &Readiness) {
        let mut shown = self.0.readiness.lock().expect("a panic ends the process");
        if *shown != *readiness {
            *shown = readiness.clone();
        }
    }

    /// The node counts as stuck if `append` takes too long.
    pub(super) fn watch_append<T>(&self, append: impl FnOnce() -> T) -> T {
        self.0.append_start_ms.store(self.steady_ms(), Relaxed);
        let outcome = append();
        self.0.append_start_ms.store(NOT_APPENDING, Relaxed);
        outcome
    }

    pub(super) fn is_append_stuck(&self) -> bool {
        self.0.append_start_ms.load(Relaxed) != NOT_APPENDING && self.is_long_ago(&self.0.append_start_ms)
    }

    fn is_long_ago(&self, time_ms: &AtomicU64) -> bool {
        self.steady_ms().saturating_sub(time_ms.load(Relaxed)) > self.0.stuck_after_ms
    }
}

impl NodeHandle for Handle {
    fn request(&self, request: Request, responder: Responder) {
        self.send(MainInput::Request(request, responder));
    }

    fn next_local_id(&self) -> ClientId {
        self.0.next_local_id.fetch_add(1, Relaxed)
    }

    fn send_local(&self, client: ClientId, input: LocalInput) {
        self.send_to(worker_of_client(client, self.0.loops.len()), Input::Local(client, input));
    }

    fn readiness(&self) -> Readiness {
        let latest = self.0.readiness.lock().expect("a panic ends the process").clone();
        if NodeHandle::is_stuck(self) {
            Readiness { unready: Some(Unready::Stuck), ..latest }
        } else {
            latest
        }
    }

    fn is_stuck(&self) -> bool {
        self.0.loops.iter().any(|state| self.is_long_ago(&state.last_turn_ms)) || self.is_append_stuck()
    }

    fn users(&self) -> Arc<Users> {
        self.0.users.lock().expect("a panic ends the process").clone()
    }

    fn on_users_change(&self, listener: UsersListener) {
        assert!(self.0.users_listener.set(listener).is_ok(), "there is only one listener");
    }

    fn now(&self) -> Now {
        let wall_us = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        Now { steady_ms: self.steady_ms(), wall_us }
    }

    fn resident_bytes(&self) -> Option<u64> {
        memory::resident_bytes()
    }
}

impl Host<NodeId> for Handle {
    fn deliver(&self, event: Event<NodeId>) {
        self.send(MainInput::Mesh(event));
    }

    fn is_stuck(&self) -> bool {
        NodeHandle::is_stuck(self)
    }
}
