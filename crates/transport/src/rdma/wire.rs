//! A stream of bytes over RDMA sends and receives.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use framing::invalid;
use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use verbs::{Buffer, Completion, Connection, Operation, Options, Watch, Work};

use super::credits::{Credits, RECEIVE_BUFFERS};
use crate::Meter;
use crate::stream::closed;
use crate::wire::{Sink, Wire, is_hang_up};

const BUFFER_BYTES: usize = 32 << 10;
/// Each message starts with the number of credits that it returns.
const HEADER_BYTES: usize = size_of::<u32>();
const SEND_BUFFERS: usize = 32;
const BUFFERS: usize = SEND_BUFFERS + RECEIVE_BUFFERS as usize;

/// The buffers, and a generous allowance for the queues that the driver locks.
pub const LOCKED_BYTES_PER_LINK: usize = BUFFERS * BUFFER_BYTES + (128 << 10);

/// No send asks for a completion, so the connection signals one in sixteen.
pub const OPTIONS: Options = Options {
    send_depth: SEND_BUFFERS as u16,
    receive_depth: RECEIVE_BUFFERS as u16,
    peer_retries_when_not_ready: false,
};

/// A connection with its pool of buffers.
pub struct Channel {
    pub connection: Connection,
    free: Vec<Buffer>,
}

impl Channel {
    pub fn new(mut connection: Connection) -> io::Result<Self> {
        let mut free = connection.allocate(BUFFERS, BUFFER_BYTES)?;
        free.drain(SEND_BUFFERS..).for_each(|buffer| connection.receive(buffer));
        Ok(Self { connection, free })
    }

    /// Exchanges one full send each way, because a path can pass the small packets that make a connection
    /// and drop large ones. The side that called must go first, as iWARP demands.
    pub async fn try_out(&mut self, goes_first: bool) -> io::Result<()> {
        let completions = Watch::new(self.connection.completion_fd())?;
        let (mut has_sent, mut has_received) = (false, false);
        if goes_first {
            self.send_trial()?;
        }
        while !(has_sent && has_received) {
            self.connection.arm()?;
            match self.connection.poll()? {
                None => completions.changed().await?,
                Some(Completion::Finished(work)) => {
                    self.free.push(work.buffer);
                    has_sent = true;
                }
                Some(Completion::Received { buffer, bytes: BUFFER_BYTES }) if !has_received => {
                    self.connection.receive(buffer);
                    has_received = true;
                    if !goes_first {
                        self.send_trial()?;
                    }
                }
                Some(Completion::Received { .. }) => return Err(invalid("the peer sent something else")),
            }
        }
        self.connection.post()
    }

    fn send_trial(&mut self) -> io::Result<()> {
        let (buffer, range) = (self.free.pop().expect("a new channel has buffers"), 0..BUFFER_BYTES);
        self.connection.queue(Work { operation: Operation::Send, buffer, range, is_signalled: true, tag: 0 });
        self.connection.post()
    }
}

/// A buffer, and how much of it is in use, with the header.
type Message = (Buffer, usize);

pub struct RdmaWire {
    connection: Connection,
    free: Vec<Buffer>,
    /// Being filled. A credit is at hand for it.
    open: Option<Message>,
    arrived: VecDeque<Message>,
    credits: Credits,
    /// The handshake's connection stays open and silent. It closes when either side ends or dies.
    lifeline: Arc<TcpStream>,
    has_hung_up: bool,
    /// Reported once all that arrived before it is read.
    failure: Option<io::Error>,
    is_armed: bool,
    was_busy: bool,
    meter: Arc<Meter>,
}

impl RdmaWire {
    pub fn new(Channel { connection, free }: Channel, lifeline: Arc<TcpStream>, meter: Arc<Meter>) -> Self {
        Self {
            connection,
            free,
            open: None,
            arrived: VecDeque::new(),
            credits: Credits::new(),
            lifeline,
            has_hung_up: false,
            failure: None,
            is_armed: false,
            was_busy: false,
            meter,
        }
    }

    fn take_in(&mut self, completion: Completion) -> io::Result<()> {
        match completion {
            Completion::Finished(work) => self.free.push(work.buffer),
            Completion::Received { buffer, bytes } => {
                let header =
                    buffer[..bytes].first_chunk().ok_or_else(|| invalid("a message has no header"))?;
                let has_data = bytes > HEADER_BYTES;
                self.credits.receive(u32::from_le_bytes(*header), has_data)?;
                if has_data {
                    self.arrived.push_back((buffer, bytes));
                } else {
                    self.connection.receive(buffer);
                }
            }
        }
        Ok(())
    }

    fn queue(&mut self, (mut buffer, bytes): Message) {
        buffer[..HEADER_BYTES].copy_from_slice(&self.credits.send(bytes > HEADER_BYTES).to_le_bytes());
        let work = Work { operation: Operation::Send, buffer, range: 0..bytes, is_signalled: false, tag: 0 };
        self.connection.queue(work);
        self.was_busy = true;
    }

    /// Emptied buffers return to the device only here, in one batch ahead of the sends that announce them.
    fn post(&mut self) -> io::Result<()> {
        self.connection.post()?;
        let counters = self.connection.counters();
        self.meter.work_requests.set(counters.send_requests);
        self.meter.doorbells.set(counters.doorbells);
        Ok(())
    }

    fn can_send_bare(&self) -> bool {
        self.credits.should_send_bare() && !self.free.is_empty()
    }

    /// The connection manager knows best, as when the device was removed.
    fn cause_of_end(&mut self) -> io::Error {
        self.connection.next_event().err().or(self.failure.take()).unwrap_or_else(closed)
    }
}

impl Wire for RdmaWire {
    fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        [self.connection.completion_fd().as_raw_fd(), self.lifeline.as_raw_fd()]
            .iter()
            .try_for_each(|fd| registry.register(&mut SourceFd(fd), token, Interest::READABLE))
    }

    fn note(&mut self, event: &Event) {
        self.has_hung_up |= is_hang_up(event);
        self.is_armed = false;
    }

    fn is_readable(&self) -> bool {
        !self.arrived.is_empty() || self.can_send_bare() || self.has_hung_up || self.failure.is_some()
    }

    fn is_writable(&self) -> bool {
        self.credits.can_send_data() && !self.free.is_empty()
    }

    /// The sink reads straight from the registered buffers.
    fn read(&mut self, scratch: &mut [u8], sink: Sink) -> io::Result<()> {
        self.poll();
        if self.arrived.is_empty() && (self.has_hung_up || self.failure.is_some()) {
            return Err(self.cause_of_end());
        }
        let mut read_bytes = 0;
        while read_bytes < scratch.len()
            && let Some((buffer, bytes)) = self.arrived.pop_front()
        {
            sink(&buffer[HEADER_BYTES..bytes])?;
            read_bytes += bytes;
            self.connection.receive(buffer);
            self.credits.emptied();
        }
        if self.can_send_bare()
            && let Some(buffer) = self.free.pop()
        {
            self.queue((buffer, HEADER_BYTES));
            self.failure = self.failure.take().or_else(|| self.post().err());
        }
        Ok(())
    }

    fn is_worth_polling(&self) -> bool {
        self.was_busy
    }

    fn poll(&mut self) -> bool {
        let mut has_news = false;
        while self.failure.is_none()
            && let Some(completion) = self.connection.poll().transpose()
        {
            self.failure = completion.and_then(|completion| self.take_in(completion)).err();
            has_news = true;
        }
        self.was_busy |= has_news;
        has_news || self.failure.is_some()
    }

    fn prepare_to_sleep(&mut self) {
        self.was_busy = false;
        if !std::mem::replace(&mut self.is_armed, true) && self.failure.is_none() {
            self.failure = self.connection.arm().err();
        }
    }
}

impl Write for RdmaWire {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if data.is_empty() {
            return Ok(0);
        }
        if self.open.is_none() && self.credits.can_send_data() {
            self.open = self.free.pop().map(|buffer| (buffer, HEADER_BYTES));
        }
        let (mut buffer, filled_bytes) = self.open.take().ok_or(io::ErrorKind::WouldBlock)?;
        let bytes = (&mut buffer[filled_bytes..]).write(data)?;
        self.meter.copied_bytes.add(bytes);
        match filled_bytes + bytes {
            BUFFER_BYTES => self.queue((buffer, BUFFER_BYTES)),
            filled_bytes => self.open = Some((buffer, filled_bytes)),
        }
        Ok(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(message) = self.open.take() {
            self.queue(message);
        }
        self.post()
    }
}
