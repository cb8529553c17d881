//! The data links to other nodes.

use std::io;

use mio::Registry;
use mio::event::Event;
use protocol::{Member, NodeId, VersionRange};
use transport::{DataLink, poll_before_sleep};
use worker::{Fault, Node, PeerMessage};

use super::token::Source;

/// Messages that are not urgent wait this long, or until there are this many bytes, to share a packet.
const MAX_DELAY_MS: u64 = 4;
const MAX_DELAYED_BYTES: usize = 256 << 10;

/// Bounds what one peer can add to a turn.
const MAX_READS_PER_TURN: usize = 8;

struct Peer {
    id: NodeId,
    name: String,
    serial: u64,
    link: DataLink,
    /// When what is queued must be sent.
    send_at_ms: Option<u64>,
    failure: Option<io::Error>,
}

#[derive(Default)]
pub struct Peers {
    peers: Vec<Peer>,
    next_serial: u64,
}

impl Peers {
    pub fn add(
        &mut self,
        member: Member,
        versions: VersionRange,
        link: DataLink,
        registry: &Registry,
        node: &mut Node,
    ) {
        self.next_serial += 1;
        let (id, name, serial) = (member.id, member.name.escape_debug().to_string(), self.next_serial);
        self.peers.retain(|peer| peer.id != id);
        let failure = link.register(registry, Source::Peer(serial).token()).err();
        tracing::info!("linked to node {name} over {}", link.meter().transport);
        self.peers.push(Peer { id, name, serial, link, send_at_ms: None, failure });
        node.link_up(member, versions);
    }

    pub fn on_event(&mut self, serial: u64, event: &Event) {
        if let Some(peer) = self.peers.iter_mut().find(|peer| peer.serial == serial) {
            peer.link.note(event);
        }
    }

    pub fn read(&mut self, scratch: &mut [u8], node: &mut Node) -> Result<(), Fault> {
        for peer in &mut self.peers {
            for _ in 0..MAX_READS_PER_TURN {
                if peer.failure.is_none() {
                    peer.read(scratch, node)?;
                }
                if !peer.link.is_readable() {
                    break;
                }
            }
        }
        self.peers.retain(|peer| {
            let Some(failure) = &peer.failure else { return true };
            tracing::info!("lost the link to node {}: {failure}", peer.name);
            node.link_down(peer.id);
            false
        });
        Ok(())
    }

    pub fn queue(&mut self, to: NodeId, message: &PeerMessage, is_urgent: bool, now_ms: u64) {
        // Nothing may follow a message that was lost.
        let Some(peer) = self.peers.iter_mut().find(|peer| peer.id == to && peer.failure.is_none()) else {
            return;
        };
        let queued = match message.pieces() {
            Some(pieces) => peer.link.queue_pieces(pieces),
            None => peer.link.queue(|out| postcard::to_io(message, out).map(drop).map_err(io::Error::other)),
        };
        peer.failure = queued.err();
        if is_urgent || peer.link.queued_bytes() >= MAX_DELAYED_BYTES {
            peer.send_at_ms = Some(0);
        } else {
            peer.send_at_ms.get_or_insert(now_ms + MAX_DELAY_MS);
        }
    }

    /// Sends what is due by `now_ms`.
    pub fn flush(&mut self, now_ms: u64) {
        for peer in &mut self.peers {
            if peer.link.is_writable()
                && peer.failure.is_none()
                && peer.send_at_ms.is_some_and(|at_ms| at_ms <= now_ms)
            {
                match peer.link.flush() {
                    Ok(true) => peer.send_at_ms = None,
                    Ok(false) => {}
                    Err(error) => peer.failure = Some(error),
                }
            }
        }
    }

    /// When `read` or `flush` has something to do without a further event.
    pub fn due_ms(&self) -> Option<u64> {
        let due_ms = |peer: &Peer| match peer.link.is_readable() || peer.failure.is_some() {
            true => Some(0),
            false => peer.send_at_ms.filter(|_| peer.link.is_writable()),
        };
        self.peers.iter().filter_map(due_ms).min()
    }

    /// Must precede every sleep. False means that a link has something to read or send already.
    pub fn may_sleep(&mut self) -> bool {
        poll_before_sleep(&mut self.peers, |peer| &mut peer.link)
    }

    pub fn trim(&mut self) {
        self.peers.iter_mut().for_each(|peer| peer.link.trim());
    }
}

impl Peer {
    fn read(&mut self, scratch: &mut [u8], node: &mut Node) -> Result<(), Fault> {
        let mut fault = None;
        let received = self.link.receive(scratch, |bytes| {
            let message = postcard::from_bytes(bytes).map_err(io::Error::other)?;
            node.receive(self.id, message).map_err(|cause| io::Error::other(fault.insert(cause).clone()))
        });
        self.failure = received.err();
        fault.map_or(Ok(()), Err)
    }
}
