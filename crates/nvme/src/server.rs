//! A target and its transports, on the caller's event loop.

use std::io;
use std::net::TcpListener;

use foldhash::HashMap;
use mio::event::Event;
use mio::{Registry, Token};

use crate::poller::{Poller, Source};
use crate::target::{Action, Intake, QueueId};
use crate::{FromRelay, Target, ToRelay, rdma, tcp};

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
    listener: tcp::Listener,
    tcp: tcp::Sockets,
    rdma: Option<rdma::Port>,
    /// For the open I/O queues over TCP: which relay has each, if any.
    relay_of: HashMap<QueueId, Option<usize>>,
    to_relays: Vec<ToRelay>,
    from_relays: Vec<FromRelay>,
}

impl Server {
    /// `token_of` makes a token of each number that [`Self::note`] is to get back.
    pub fn new(
        listeners: Listeners,
        max_queues: usize,
        relays: usize,
        registry: &Registry,
        token_of: fn(u64) -> Token,
    ) -> io::Result<Self> {
        let poller = Poller { registry: registry.try_clone()?, token_of };
        let listener = tcp::Listener::new(listeners.tcp, &poller)?;
        let rdma = listeners.rdma.map(|listener| rdma::Port::new(listener, &poller)).transpose()?;
        let (target, to_relays) =
            (Target::with_max_queues(max_queues), (0..relays).map(|_| ToRelay::default()).collect());
        let (tcp, relay_of, from_relays) = Default::default();
        Ok(Self { target, poller, listener, tcp, rdma, relay_of, to_relays, from_relays })
    }

    pub fn note(&mut self, number: u64, event: &Event) {
        match (Source::of(number), &mut self.rdma) {
            (Source::TcpListener, _) => self.listener.note(),
            (Source::Socket(queue), _) => self.tcp.note(queue, event),
            (_, None) => {}
            (Source::RdmaListener, Some(rdma)) => rdma.note_listener(),
            (Source::RdmaEvents(queue), Some(rdma)) => rdma.note_events(queue, &mut self.target),
            (Source::RdmaCompletions(queue), Some(rdma)) => rdma.note_completions(queue),
        }
    }

    /// When there is something to receive without a further event.
    pub fn due_ms(&self) -> Option<u64> {
        if self.tcp.has_unread() || !self.from_relays.is_empty() {
            Some(0)
        } else {
            self.listener.accept_at_ms
        }
    }

    /// It waits for [`Self::receive`], as it would in a socket.
    pub fn note_relayed(&mut self, relayed: FromRelay) {
        self.from_relays.push(relayed);
    }

    /// Call after [`Self::send`]. Each comes with its relay's index.
    pub fn take_for_relays(&mut self) -> impl Iterator<Item = (usize, ToRelay)> {
        let is_due =
            |(_, batch): &(_, &mut ToRelay)| !batch.connections.is_empty() || !batch.actions.is_empty();
        self.to_relays
            .iter_mut()
            .enumerate()
            .filter(is_due)
            .map(|(relay, batch)| (relay, std::mem::take(batch)))
    }

    /// Closes the connections that relays have. Follow with [`Self::take_for_relays`].
    pub fn close_relayed(&mut self) {
        for (queue, relay) in self.relay_of.drain() {
            relay.inspect(|&relay| self.to_relays[relay].actions.push(Action::Close(queue)));
        }
    }

    pub fn receive(&mut self, scratch: &mut [u8], now_ms: u64) {
        self.listener.accept(&mut self.tcp, &self.poller, &mut self.target, now_ms);
        self.tcp.read(scratch, &mut self.target);
        while let Some(queue) = self.tcp.admitted.pop() {
            self.place(queue);
        }
        for FromRelay { commands, closed } in self.from_relays.drain(..) {
            commands.into_iter().for_each(|(queue, command, data)| self.target.submit(queue, &command, data));
            closed.into_iter().for_each(|queue| self.target.close(queue));
        }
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

    /// Gives an I/O queue to the event loop that has the fewest. A lone one is quickest here.
    fn place(&mut self, queue: QueueId) {
        if self.target.carries_io(queue) {
            let count =
                |place: &Option<usize>| self.relay_of.values().filter(|other| *other == place).count();
            let emptiest =
                [None].into_iter().chain((0..self.to_relays.len()).map(Some)).min_by_key(count).flatten();
            let relay = emptiest.and_then(|relay| {
                self.to_relays[relay].connections.push((queue, self.tcp.take(queue, &self.poller)?));
                Some(relay)
            });
            self.relay_of.insert(queue, relay);
        }
    }

    /// Returns whether there were any.
    fn take_actions(&mut self) -> bool {
        let mut found = false;
        while let Some(action) = self.target.next_action() {
            found = true;
            let relay = match action {
                Action::Respond { queue, .. } => self.relay_of.get(&queue).copied(),
                Action::Close(queue) => self.relay_of.remove(&queue),
            };
            if let Some(Some(relay)) = relay {
                self.to_relays[relay].actions.push(action);
                continue;
            }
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
