//! The data lane, as an event loop drives it.

use std::io::{self, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use tokio::sync::oneshot;

use crate::Cipher;
use crate::frame::Framing;
use crate::stream::{Stream, closed};

/// An emptied buffer that is larger than this is freed.
const KEPT_BUFFER_BYTES: usize = 1 << 20;

/// An ordered, reliable stream of messages to and from one peer. No method blocks.
///
/// After any error the link is over: drop it.
pub struct DataLink {
    socket: Arc<TcpStream>,
    tls: Option<Cipher>,
    framing: Framing,
    /// The start of a frame that is not whole yet.
    inbox: Vec<u8>,
    outbox: Vec<u8>,
    /// How much of the outbox is sent.
    sent_bytes: usize,
    _alive: oneshot::Sender<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Received {
    /// Wait for the next event, unless the last one said that the peer has closed.
    All,
    /// More may be waiting, and no event will say so.
    Part,
}

impl DataLink {
    pub(crate) fn new(stream: Stream, max_payload_bytes: usize) -> io::Result<(Self, Tether)> {
        let framing = Framing { max_payload_bytes, ..stream.framing() };
        let (socket, tls) = stream.into_parts()?;
        let (socket, mut tls, mut inbox) = (Arc::new(socket), tls.map(Cipher::new), Vec::new());
        if let Some(tls) = &mut tls {
            // The first messages may have come in one read with the end of the handshake.
            decrypt(tls, &[], &mut inbox)?;
        }
        let (_alive, dropped) = oneshot::channel();
        let tether = Tether { socket: Arc::downgrade(&socket), dropped };
        Ok((Self { socket, tls, framing, inbox, outbox: Vec::new(), sent_bytes: 0, _alive }, tether))
    }

    /// Asks for edge-triggered events in both directions. Call `receive` once without waiting for one.
    pub fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(
            &mut SourceFd(&self.socket.as_raw_fd()),
            token,
            Interest::READABLE | Interest::WRITABLE,
        )
    }

    /// Queues the message that `write` appends to the buffer that it is given.
    pub fn queue(&mut self, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        self.framing.encode(&mut self.outbox, write)
    }

    pub fn queued_bytes(&self) -> usize {
        self.outbox.len() - self.sent_bytes
    }

    /// Sends what is queued. False means that some is left: call again after a writable event.
    pub fn flush(&mut self) -> io::Result<bool> {
        let is_done = match self.write_all() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => false,
            outcome => outcome.map(|()| true)?,
        };
        // Moving the rest only once it is the smaller part keeps a long queue linear.
        if self.sent_bytes >= self.queued_bytes() {
            discard(&mut self.outbox, std::mem::take(&mut self.sent_bytes));
        }
        Ok(is_done)
    }

    fn write_all(&mut self) -> io::Result<()> {
        let mut socket = &*self.socket;
        loop {
            let unsent = &self.outbox[self.sent_bytes..];
            if unsent.is_empty() {
                return self.tls.as_mut().map_or(Ok(()), |tls| tls.flush(&mut socket));
            }
            self.sent_bytes += match &mut self.tls {
                Some(tls) => tls.write(&[IoSlice::new(unsent)], &mut socket)?,
                None => socket.write(unsent)?,
            };
        }
    }

    /// Reads once, through `scratch`, and gives each message that is now whole to `deliver`.
    pub fn receive(
        &mut self,
        scratch: &mut [u8],
        mut deliver: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<Received> {
        let read_bytes = match (&*self.socket).read(scratch) {
            Ok(0) => return Err(closed()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            outcome => outcome?,
        };
        let mut fresh = &scratch[..read_bytes];
        if self.tls.is_none() && self.inbox.is_empty() {
            while let Some(message) = self.framing.decode(&mut fresh)? {
                deliver(message)?;
            }
        }
        match &mut self.tls {
            Some(tls) => decrypt(tls, fresh, &mut self.inbox)?,
            None => self.inbox.extend_from_slice(fresh),
        }
        let mut rest = &self.inbox[..];
        while let Some(message) = self.framing.decode(&mut rest)? {
            deliver(message)?;
        }
        let used_bytes = self.inbox.len() - rest.len();
        discard(&mut self.inbox, used_bytes);
        Ok(if read_bytes == scratch.len() { Received::Part } else { Received::All })
    }

    /// Frees the buffers that are empty.
    pub fn trim(&mut self) {
        [&mut self.inbox, &mut self.outbox]
            .into_iter()
            .filter(|buffer| buffer.is_empty())
            .for_each(Vec::shrink_to_fit);
    }
}

fn discard(buffer: &mut Vec<u8>, bytes: usize) {
    if bytes > 0 {
        buffer.drain(..bytes);
        if buffer.capacity() > KEPT_BUFFER_BYTES.max(buffer.len() * 4) {
            buffer.shrink_to_fit();
        }
    }
}

fn decrypt(tls: &mut Cipher, ciphertext: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    if tls.decrypt(ciphertext, out)? { Err(closed()) } else { Ok(()) }
}

/// The mesh's hold on a link that it gave away. Dropping this makes the link fail.
pub(crate) struct Tether {
    socket: Weak<TcpStream>,
    dropped: oneshot::Receiver<()>,
}

impl Tether {
    pub async fn link_dropped(&mut self) {
        let _ = (&mut self.dropped).await;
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
