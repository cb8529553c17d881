//! A target and its transports, on the caller's event loop.

use std::io;
use std::net::TcpListener;

use mio::event::Event;
use mio::{Registry, Token};

use crate::poller::{Poller, Source};
use crate::target::Action;
use crate::{Target, rdma, tcp};

pub struct Listeners {
    /// It must not block.
    pub tcp: TcpListener,
    pub rdma: Option<verbs::Listener>,
}

/// In each step of the loop: [`Self::note`] its events, [`Self::receive`], serve the target's I/O, and
/// [`Self::send`].
pub struct Server {
    pub target: Target,
    poller: Poller,
    tcp: tcp::Port,
    rdma: Option<rdma::Port>,
}

impl Server {
    /// `token_of` makes a token of each number that [`Self::note`] is to get back.
    pub fn new(
        listeners: Listeners,
        max_queues: usize,
        registry: &Registry,
        token_of: fn(u64) -> Token,
    ) -> io::Result<Self> {
        let poller = Poller { registry: registry.try_clone()?, token_of };
        let tcp = tcp::Port::new(listeners.tcp, &poller)?;
        let rdma = listeners.rdma.map(|listener| rdma::Port::new(listener, &poller)).transpose()?;
        Ok(Self { target: Target::with_max_queues(max_queues), poller, tcp, rdma })
    }

    pub fn note(&mut self, number: u64, event: &Event) {
        match (Source::of(number), &mut self.rdma) {
            (Source::TcpListener, _) => self.tcp.note_listener(),
            (Source::Socket(queue), _) => self.tcp.note(queue, event),
            (_, None) => {}
            (Source::RdmaListener, Some(rdma)) => rdma.note_listener(),
            (Source::RdmaEvents(queue), Some(rdma)) => rdma.note_events(queue, &mut self.target),
            (Source::RdmaCompletions(queue), Some(rdma)) => rdma.note_completions(queue),
        }
    }

    /// When there is something to receive without a further event.
    pub fn due_ms(&self) -> Option<u64> {
        self.tcp.due_ms()
    }

    pub fn receive(&mut self, scratch: &mut [u8], now_ms: u64) {
        self.tcp.accept(&self.poller, &mut self.target, now_ms);
        self.tcp.read(scratch, &mut self.target);
        if let Some(rdma) = &mut self.rdma {
            rdma.read(&self.poller, &mut self.target, now_ms);
        }
    }

    pub fn send(&mut self) {
        self.take_actions();
        self.tcp.write(&mut self.target);
        if let Some(rdma) = &mut self.rdma {
            rdma.write(&mut self.target);
        }
        // A failed write closes its queue, which may close others.
        if self.take_actions() {
            self.send();
        }
    }

    /// Returns whether there were any.
    fn take_actions(&mut self) -> bool {
        let mut found = false;
        while let Some(action) = self.target.next_action() {
            found = true;
            match (action, &mut self.rdma) {
                (Action::Respond { queue, completion, data }, Some(rdma)) if rdma.has(queue) => {
                    rdma.respond(queue, completion, data)
                }
                (Action::Respond { queue, completion, data }, _) => self.tcp.respond(queue, completion, data),
                (Action::Close(queue), Some(rdma)) if rdma.has(queue) => rdma.close(queue),
                (Action::Close(queue), _) => self.tcp.close(queue),
            }
        }
        found
    }
}
