//! The data lane, as an event loop drives it.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use framing::{Framing, discard};
use mio::event::Event;
use mio::{Registry, Token};
use tokio::sync::oneshot;
use verbs::Watch;

use crate::rdma::{RdmaWire, Upgrade};
use crate::stream::{Stream, closed};
use crate::wire::{TcpWire, Wire};
use crate::{Cipher, Meter, Transport};

/// A few round trips of an RDMA fabric. Whatever else the loop serves waits this long at worst.
const POLL_TIME: Duration = Duration::from_micros(30);

/// An ordered, reliable stream of messages to and from one peer, over TCP or RDMA. No method blocks.
///
/// After any error the link is over: drop it.
pub struct DataLink {
    wire: Box<dyn Wire>,
    tls: Option<Cipher>,
    framing: Framing,
    /// The start of a frame that is not whole yet.
    inbox: Vec<u8>,
    /// What is sent before the outbox. None is empty.
    pieces: VecDeque<Bytes>,
    outbox: Vec<u8>,
    /// How much of the outbox is sent.
    sent_bytes: usize,
    meter: Arc<Meter>,
    _alive: oneshot::Sender<()>,
}

impl DataLink {
    pub(crate) fn new(
        stream: Stream,
        upgrade: Option<Upgrade>,
        max_payload_bytes: usize,
    ) -> io::Result<(Self, Tether)> {
        let framing = Framing { max_payload_bytes, ..stream.framing() };
        let (socket, tls) = stream.into_parts()?;
        let tls = tls.filter(|_| upgrade.as_ref().is_none_or(|upgrade| upgrade.keeps_tls));
        let (socket, mut tls, mut inbox) = (Arc::new(socket), tls.map(Cipher::new), Vec::new());
        if let Some(tls) = &mut tls {
            // The first messages may have come in one read with the end of the handshake.
            decrypt(tls, &[], &mut inbox)?;
        }
        let (_alive, dropped) = oneshot::channel();
        let mut tether = Tether { socket: Arc::downgrade(&socket), dropped, rdma_events: None };
        let transport = if upgrade.is_some() { Transport::Rdma } else { Transport::Tcp };
        let meter = Arc::new(Meter::new(transport, tls.is_some()));
        let wire: Box<dyn Wire> = match upgrade {
            None => Box::new(TcpWire::new(socket)),
            Some(Upgrade { channel, .. }) => {
                tether.rdma_events = Some(Watch::new(channel.connection.event_fd())?);
                Box::new(RdmaWire::new(channel, socket, meter.clone()))
            }
        };
        Ok((
            Self {
                wire,
                tls,
                framing,
                inbox,
                pieces: VecDeque::new(),
                outbox: Vec::new(),
                sent_bytes: 0,
                meter,
                _alive,
            },
            tether,
        ))
    }

    pub fn meter(&self) -> &Arc<Meter> {
        &self.meter
    }

    /// Asks for edge-triggered events. Give each to `note`, and call [`poll_before_sleep`] before waiting.
    pub fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        self.wire.register(registry, token)
    }

    pub fn note(&mut self, event: &Event) {
        self.wire.note(event);
    }

    /// Whether `receive` has something to do, of which no further event will tell.
    pub fn is_readable(&self) -> bool {
        self.wire.is_readable()
    }

    /// Whether `flush` can make progress.
    pub fn is_writable(&self) -> bool {
        self.wire.is_writable()
    }

    /// Queues the message that `write` appends to the buffer that it is given.
    pub fn queue(&mut self, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        // Moving the rest only once it is the smaller part keeps a long queue linear.
        if 2 * self.sent_bytes >= self.outbox.len() {
            self.drop_sent();
        }
        self.framing.encode(&mut self.outbox, write)
    }

    /// Queues one message without copying it.
    pub fn queue_pieces(&mut self, pieces: Vec<Bytes>) -> io::Result<()> {
        self.framing.encode_header(&mut self.outbox, &pieces)?;
        let earlier =
            Bytes::from(std::mem::take(&mut self.outbox)).slice(std::mem::take(&mut self.sent_bytes)..);
        self.pieces.extend([earlier].into_iter().chain(pieces).filter(|piece| !piece.is_empty()));
        Ok(())
    }

    fn drop_sent(&mut self) {
        discard(&mut self.outbox, std::mem::take(&mut self.sent_bytes));
    }

    pub fn queued_bytes(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum::<usize>() + self.outbox.len() - self.sent_bytes
    }

    /// Sends what is queued. False means that some is left: call again when the link is writable.
    pub fn flush(&mut self) -> io::Result<bool> {
        let is_done = match self.write_all() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
            outcome => outcome.map(|()| true)?,
        };
        self.wire.flush()?;
        if self.queued_bytes() == 0 {
            self.drop_sent();
        }
        Ok(is_done)
    }

    fn write_all(&mut self) -> io::Result<()> {
        loop {
            let unsent = self.pieces.front().map_or(&self.outbox[self.sent_bytes..], |piece| piece);
            if unsent.is_empty() {
                return self.tls.as_mut().map_or(Ok(()), |tls| tls.flush(&mut self.wire));
            }
            let bytes = match &mut self.tls {
                Some(tls) => tls.write(&[IoSlice::new(unsent)], &mut self.wire)?,
                None => self.wire.write(unsent)?,
            };
            match self.pieces.front_mut() {
                Some(piece) if bytes < piece.len() => piece.advance(bytes),
                Some(_) => drop(self.pieces.pop_front()),
                None => self.sent_bytes += bytes,
            }
            self.meter.sent_bytes.add(bytes);
        }
    }

    /// Reads about as much as `scratch` holds, and gives each message that is now whole to `deliver`.
    /// It makes no system call if nothing has arrived.
    pub fn receive(
        &mut self,
        scratch: &mut [u8],
        mut deliver: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let Self { wire, tls, framing, inbox, meter, .. } = self;
        wire.read(scratch, &mut |fresh| {
            meter.received_bytes.add(fresh.len());
            let Some(tls) = tls else {
                meter.copied_bytes.add(framing.split(fresh, inbox, &mut deliver)?);
                return Ok(());
            };
            decrypt(tls, fresh, inbox)?;
            let mut rest = &inbox[..];
            while let Some(message) = framing.decode(&mut rest)? {
                deliver(message)?;
            }
            let used_bytes = inbox.len() - rest.len();
            discard(inbox, used_bytes);
            Ok(())
        })
    }

    /// Frees the buffers that are empty.
    pub fn trim(&mut self) {
        [&mut self.inbox, &mut self.outbox]
            .into_iter()
            .filter(|buffer| buffer.is_empty())
            .for_each(Vec::shrink_to_fit);
    }
}

/// Call this before a loop sleeps. If it returns false, a link has news and the loop must not sleep.
///
/// RDMA links that were busy since the last sleep are polled for a moment, which saves an interrupt if the
/// answer is near. Idle ones are not, and with TCP alone this does nothing.
#[must_use]
pub fn poll_before_sleep<T>(owners: &mut [T], link_of: impl Fn(&mut T) -> &mut DataLink) -> bool {
    if owners.iter_mut().any(|owner| link_of(owner).wire.is_worth_polling()) {
        let start = Instant::now();
        while start.elapsed() < POLL_TIME {
            if owners.iter_mut().any(|owner| link_of(owner).wire.poll()) {
                return false;
            }
            std::hint::spin_loop();
        }
    }
    owners.iter_mut().map(link_of).all(|link| {
        link.wire.prepare_to_sleep();
        !link.wire.poll()
    })
}

fn decrypt(tls: &mut Cipher, ciphertext: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    if tls.decrypt(ciphertext, out)? { Err(closed()) } else { Ok(()) }
}

/// The mesh's hold on a link that it gave away. Dropping this makes the link fail.
pub(crate) struct Tether {
    socket: Weak<TcpStream>,
    dropped: oneshot::Receiver<()>,
    /// Every event of an established RDMA connection is its end. Watching here spares the loop a system call.
    rdma_events: Option<Watch>,
}

impl Tether {
    /// Returns when the link is dropped or must fail.
    pub async fn hold(mut self) {
        let rdma_event = async {
            match &self.rdma_events {
                Some(events) => drop(events.changed().await),
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = &mut self.dropped => {}
            () = rdma_event => {}
        }
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        if let Some(socket) = self.socket.upgrade() {
            // This fails only if the connection is over already.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}
