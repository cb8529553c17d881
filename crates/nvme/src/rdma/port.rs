//! The listener, and its connections.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use bytes::Bytes;
use foldhash::HashMap;
use mio::unix::SourceFd;
use verbs::{Event, Listener, Request};

use super::session::Session;
use super::{Rejection, parse_request};
use crate::command::Completion;
use crate::poller::{Poller, Source};
use crate::target::QueueId;
use crate::{Target, Transport};

/// How long a closed queue's last responses may take. Without them, Linux waits out a timeout of its own.
const LINGER_MS: u64 = 2000;

pub(crate) struct Port {
    listener: Listener,
    sessions: HashMap<QueueId, Session>,
    has_requests: bool,
    to_read: Vec<QueueId>,
    /// A session may be listed twice, or be gone.
    to_write: Vec<QueueId>,
    /// With the time at which each is dropped, earliest first.
    lingering: VecDeque<(u64, QueueId)>,
    now_ms: u64,
}

impl Port {
    pub fn new(listener: Listener, poller: &Poller) -> io::Result<Self> {
        watch(poller, listener.as_fd(), Source::RdmaListener)?;
        Ok(Self {
            listener,
            sessions: HashMap::default(),
            has_requests: false,
            to_read: Vec::new(),
            to_write: Vec::new(),
            lingering: VecDeque::new(),
            now_ms: 0,
        })
    }

    pub fn note_listener(&mut self) {
        self.has_requests = true;
    }

    pub fn note_completions(&mut self, queue: QueueId) {
        self.to_read.push(queue);
    }

    pub fn note_events(&mut self, queue: QueueId, target: &mut Target) {
        self.with_session(queue, target, |session, _| {
            while let Some(event) = session.connection.next_event()? {
                if !matches!(event, Event::Established { .. }) {
                    return Err(io::Error::other("the host disconnected"));
                }
            }
            Ok(())
        });
    }

    pub fn read(&mut self, poller: &Poller, target: &mut Target, now_ms: u64) {
        self.now_ms = now_ms;
        while self.has_requests {
            match self.listener.next_request() {
                Ok(Some(request)) => self.admit(request, poller, target),
                Ok(None) => self.has_requests = false,
                Err(error) => {
                    tracing::warn!("cannot take an NVMe/RDMA connection: {error}");
                    self.has_requests = false;
                }
            }
        }
        while let Some(queue) = self.to_read.pop() {
            self.with_session(queue, target, Session::receive);
            self.to_write.push(queue);
        }
        while let Some((_, queue)) = self.lingering.pop_front_if(|&mut (at_ms, _)| at_ms <= now_ms) {
            self.sessions.remove(&queue);
        }
    }

    pub fn has(&self, queue: QueueId) -> bool {
        self.sessions.contains_key(&queue)
    }

    pub fn respond(&mut self, queue: QueueId, completion: Completion, data: Vec<Bytes>) {
        if let Some(session) = self.sessions.get_mut(&queue) {
            session.respond(completion, data);
            self.to_write.push(queue);
        }
    }

    pub fn close(&mut self, queue: QueueId) {
        match self.sessions.get(&queue) {
            Some(session) if !session.is_flushed() => {
                self.lingering.push_back((self.now_ms + LINGER_MS, queue))
            }
            _ => drop(self.sessions.remove(&queue)),
        }
    }

    pub fn write(&mut self, target: &mut Target) {
        self.to_write.sort_unstable();
        self.to_write.dedup();
        while let Some(queue) = self.to_write.pop() {
            self.with_session(queue, target, |session, _| session.send());
        }
    }

    fn admit(&mut self, request: Request, poller: &Poller, target: &mut Target) {
        let checked = parse_request(request.private_data());
        let opened = checked
            .and_then(|entries| Ok((entries, target.open(Transport::Rdma).ok_or(Rejection::NO_ROOM)?)));
        let (entries, queue) = match opened {
            Ok(opened) => opened,
            Err(rejection) => return drop(request.reject(&rejection.encode())),
        };
        let accepted = Session::accept(request, queue, entries).and_then(|session| {
            watch(poller, session.connection.event_fd(), Source::RdmaEvents(queue))?;
            watch(poller, session.connection.completion_fd(), Source::RdmaCompletions(queue))?;
            Ok(session)
        });
        match accepted {
            Ok(session) => drop(self.sessions.insert(queue, session)),
            Err(error) => {
                tracing::warn!("cannot accept an NVMe/RDMA connection: {error}");
                target.close(queue);
            }
        }
    }

    /// An error ends the session.
    fn with_session(
        &mut self,
        queue: QueueId,
        target: &mut Target,
        action: impl FnOnce(&mut Session, &mut Target) -> io::Result<()>,
    ) {
        let Some(Err(error)) = self.sessions.get_mut(&queue).map(|session| action(session, target)) else {
            return;
        };
        match error.kind() {
            io::ErrorKind::OutOfMemory => tracing::warn!("an NVMe/RDMA connection ends: {error}"),
            _ => tracing::debug!("an NVMe/RDMA connection ends: {error}"),
        }
        self.sessions.remove(&queue);
        target.close(queue);
    }
}

fn watch(poller: &Poller, file: BorrowedFd, source: Source) -> io::Result<()> {
    poller.watch(&mut SourceFd(&file.as_raw_fd()), source)
}
