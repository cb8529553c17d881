//! How other threads reach the event loop.

use std::io;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use api::{LocalInput, NodeHandle, Responder, UsersListener};
use commands::acl::Users;
use mio::{Poll, Waker};
use process::memory;
use protocol::{ClientId, NodeId, Now, Readiness, Request, Unready};
use transport::{Event, Host};
use worker::Done;

use super::local_clients::FIRST_LOCAL_ID;
use super::log::Returned;
use super::token::Source;

pub enum Input {
    Mesh(Event<NodeId>),
    Request(Request, Responder),
    Local(ClientId, LocalInput),
    JobDone(Done),
    LogReturned(Box<Returned>),
    Stop,
}

const NOT_APPENDING: u64 = u64::MAX;

struct Shared {
    inputs: Sender<Input>,
    waker: Waker,
    /// Whether the loop was woken and has yet to look at its inputs. More wake-ups would only cost system calls.
    is_woken: AtomicBool,
    origin: Instant,
    stuck_after_ms: u64,
    last_turn_ms: AtomicU64,
    append_start_ms: AtomicU64,
    readiness: Mutex<Readiness>,
    users: Mutex<Arc<Users>>,
    users_listener: OnceLock<UsersListener>,
    next_local_id: AtomicU64,
}

#[derive(Clone)]
pub struct Handle(Arc<Shared>);

impl Handle {
    pub fn new(poll: &Poll, stuck_after: Duration) -> io::Result<(Self, Receiver<Input>)> {
        let (inputs, receiver) = mpsc::channel();
        let shared = Shared {
            inputs,
            waker: Waker::new(poll.registry(), Source::Waker.token())?,
            is_woken: AtomicBool::new(false),
            origin: Instant::now(),
            stuck_after_ms: stuck_after.as_millis() as u64,
            last_turn_ms: AtomicU64::new(0),
            append_start_ms: AtomicU64::new(NOT_APPENDING),
            readiness: Mutex::default(),
            users: Mutex::new(Arc::new(Users::initial().clone())),
            users_listener: OnceLock::new(),
            next_local_id: AtomicU64::new(FIRST_LOCAL_ID),
        };
        Ok((Self(Arc::new(shared)), receiver))
    }

    pub fn send(&self, input: Input) {
        // A heartbeat only has to be in before the next turn.
        let can_wait = matches!(input, Input::Mesh(Event::Heartbeat { .. }));
        // The loop is gone only while the process exits.
        if self.0.inputs.send(input).is_ok() && !can_wait {
            self.wake();
        }
    }

    pub fn wake(&self) {
        if !self.0.is_woken.swap(true, AcqRel) {
            self.0.waker.wake().expect("the waker is open");
        }
    }

    /// Call before reading the inputs, so that a later input wakes the loop again.
    pub(super) fn clear_wake_up(&self) {
        self.0.is_woken.swap(false, AcqRel);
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

    pub(super) fn publish_turn(&self, now_ms: u64, readiness: &Readiness) {
        self.0.last_turn_ms.store(now_ms, Relaxed);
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
        self.is_long_ago(&self.0.append_start_ms)
    }

    fn is_long_ago(&self, time_ms: &AtomicU64) -> bool {
        self.steady_ms().saturating_sub(time_ms.load(Relaxed)) > self.0.stuck_after_ms
    }
}

impl NodeHandle for Handle {
    fn request(&self, request: Request, responder: Responder) {
        self.send(Input::Request(request, responder));
    }

    fn next_local_id(&self) -> ClientId {
        self.0.next_local_id.fetch_add(1, Relaxed)
    }

    fn send_local(&self, client: ClientId, input: LocalInput) {
        self.send(Input::Local(client, input));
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
        self.is_long_ago(&self.0.last_turn_ms) || self.is_append_stuck()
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
        self.send(Input::Mesh(event));
    }

    fn is_stuck(&self) -> bool {
        NodeHandle::is_stuck(self)
    }
}
