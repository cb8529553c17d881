//! Joins the NVMe target to the node.

use std::io;

use mio::Registry;
use mio::event::Event;
use nvme::{FromRelay, Listeners, Server};
use protocol::MAIN_WORKER;
use worker::Node;

use super::token::Source;
use super::{Handle, Input};

/// Does nothing without `--nvme-listen`, and once the node is stopping.
pub struct Volumes(Option<Server>);

impl Volumes {
    pub fn new(
        listeners: Option<Listeners>,
        max_queues: usize,
        workers: usize,
        registry: &Registry,
    ) -> io::Result<Self> {
        let serve = |listeners| {
            Server::new(listeners, max_queues, workers - 1, registry, |number| Source::Nvme(number).token())
        };
        listeners.map(serve).transpose().map(Self)
    }

    /// Closes every connection, which sends hosts to their other paths at once.
    pub fn stop(&mut self, handle: &Handle) {
        if let Some(mut server) = self.0.take() {
            server.close_relayed();
            send_to_relays(&mut server, handle);
        }
    }

    pub fn on_relayed(&mut self, relayed: FromRelay) {
        if let Some(server) = &mut self.0 {
            server.note_relayed(relayed);
        }
    }

    pub fn on_event(&mut self, number: u64, event: &Event) {
        self.0.iter_mut().for_each(|server| server.note(number, event));
    }

    pub fn due_ms(&self) -> Option<u64> {
        self.0.as_ref()?.due_ms()
    }

    /// Call before a turn.
    pub fn read(&mut self, scratch: &mut [u8], node: &mut Node, now_ms: impl FnOnce() -> u64) {
        if let Some(server) = &mut self.0 {
            let now_ms = now_ms();
            // Timeouts come first: after a long pause, a waiting write may be from a host that has since been
            // replaced.
            advance(server, node, now_ms);
            server.receive(scratch, now_ms);
            submit_io(server, node);
        }
    }

    /// Call after a turn. What it gives the node makes another turn due.
    pub fn write(&mut self, node: &mut Node, handle: &Handle, now_ms: u64) {
        let Some(server) = &mut self.0 else { return node.take_finished_io().for_each(drop) };
        if let Some(catalog) = node.catalog_after(server.target.catalog_version()) {
            server.target.set_catalog(catalog);
        }
        advance(server, node, now_ms);
        node.take_finished_io().for_each(|(tag, result)| server.target.complete(tag, result));
        server.send();
        send_to_relays(server, handle);
        submit_io(server, node);
    }
}

/// Each worker but the main one has a relay.
fn send_to_relays(server: &mut Server, handle: &Handle) {
    server
        .take_for_relays()
        .for_each(|(relay, batch)| handle.send_to(MAIN_WORKER + 1 + relay, Input::Nvme(batch)));
}

fn advance(server: &mut Server, node: &Node, now_ms: u64) {
    server.target.advance(now_ms, || node.serves_every_key());
    server.target.trust_catalog_if(|version| {
        node.serves_every_key() && node.has_latest_catalog() && node.catalog_after(version).is_none()
    });
}

fn submit_io(server: &mut Server, node: &mut Node) {
    server.target.take_io().for_each(|(tag, volume, io)| node.start_io(tag, volume, io));
    if let abandoned @ [_, ..] = &server.target.take_abandoned_io()[..] {
        node.cancel_io(abandoned);
    }
    if let Some(attached) = server.target.take_attachments() {
        node.set_attached(attached);
    }
}
