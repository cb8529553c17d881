//! What carries a data link's bytes. Framing and encryption lie above it, and are the same for every kind.

use std::io::{self, IoSlice, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use crate::stream::closed;

/// Takes bytes that have arrived.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

/// A non-blocking stream of bytes. Written bytes may wait for `flush`.
pub trait Wire: Write + Send {
    fn register(&self, registry: &Registry, token: Token) -> io::Result<()>;

    fn note(&mut self, event: &Event);

    /// Whether `read` has bytes or an error, as far as is known.
    fn is_readable(&self) -> bool;

    fn is_writable(&self) -> bool;

    /// Gives `sink` up to about as many bytes as `scratch` holds.
    fn read(&mut self, scratch: &mut [u8], sink: Sink) -> io::Result<()>;

    /// Whether polling is likely to find something soon.
    fn is_worth_polling(&self) -> bool {
        false
    }

    /// Looks for news without a system call, and says whether there was any.
    fn poll(&mut self) -> bool {
        false
    }

    /// Makes sure that any news from now on causes an event.
    fn prepare_to_sleep(&mut self) {}
}

pub struct TcpWire {
    socket: Arc<TcpStream>,
    is_readable: bool,
    is_writable: bool,
    /// The end of the stream may hide behind a short read, and gets no event of its own.
    has_hung_up: bool,
}

impl TcpWire {
    pub fn new(socket: Arc<TcpStream>) -> Self {
        Self { socket, is_readable: true, is_writable: true, has_hung_up: false }
    }
}

pub fn is_hang_up(event: &Event) -> bool {
    event.is_read_closed() || event.is_error()
}

impl Wire for TcpWire {
    fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(
            &mut SourceFd(&self.socket.as_raw_fd()),
            token,
            Interest::READABLE | Interest::WRITABLE,
        )
    }

    fn note(&mut self, event: &Event) {
        self.has_hung_up |= is_hang_up(event);
        self.is_readable |= event.is_readable() || self.has_hung_up;
        self.is_writable |= event.is_writable();
    }

    fn is_readable(&self) -> bool {
        self.is_readable
    }

    fn is_writable(&self) -> bool {
        self.is_writable
    }

    fn read(&mut self, scratch: &mut [u8], sink: Sink) -> io::Result<()> {
        if !self.is_readable {
            return Ok(());
        }
        let read_bytes = match (&*self.socket).read(scratch) {
            Ok(0) => return Err(closed()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            outcome => outcome?,
        };
        self.is_readable = read_bytes == scratch.len() || self.has_hung_up;
        sink(&scratch[..read_bytes])
    }
}

impl Write for TcpWire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.socket).write(bytes).inspect_err(|_| self.is_writable = false)
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        (&*self.socket).write_vectored(slices).inspect_err(|_| self.is_writable = false)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
