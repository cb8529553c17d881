//! One connection of the generator.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use rustls::{ClientConnection, StreamOwned};

use super::{Load, scatter};
use crate::bench::drivers::{Driver, Operation, Request};

/// So that values differ, and do not compress.
const NOISE_BYTES: usize = 4 << 20;

/// Makes values. Each starts with a tag made from its key.
pub struct Values {
    noise: Vec<u8>,
    offset: usize,
    value_bytes: usize,
}

impl Values {
    pub fn new(value_bytes: usize) -> Self {
        let mut noise = vec![0; NOISE_BYTES + value_bytes];
        fastrand::fill(&mut noise);
        Self { noise, offset: 0, value_bytes }
    }

    fn next(&mut self, key: u64) -> &[u8] {
        self.offset = (self.offset + self.value_bytes + 1) % NOISE_BYTES;
        let value = &mut self.noise[self.offset..][..self.value_bytes];
        value[..8].copy_from_slice(&scatter(key).to_le_bytes());
        value
    }
}

pub struct Batch {
    pub sent: Instant,
    pub operations: u64,
    /// The sum of the tags yet to be read, which checks the replies in whatever order they come.
    pub missing_tags: u64,
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub struct Connection {
    stream: Box<dyn Stream>,
    is_encrypted: bool,
    pub driver: Box<dyn Driver>,
    value_bytes: usize,
    input: Vec<u8>,
    output: Vec<u8>,
    sent_bytes: usize,
    pub batch: Option<Batch>,
}

impl Connection {
    pub fn open(addr: SocketAddr, load: &Load, registry: &Registry, token: Token) -> Result<Self> {
        let mut socket =
            std::net::TcpStream::connect(addr).with_context(|| format!("cannot connect to {addr}"))?;
        socket.set_nodelay(true)?;
        let mut tls = load.tls.map(|tls| ClientConnection::new(tls.clone(), addr.ip().into())).transpose()?;
        tls.as_mut().map(|tls| tls.complete_io(&mut socket)).transpose()?;
        socket.set_nonblocking(true)?;
        let mut socket = TcpStream::from_std(socket);
        registry.register(&mut socket, token, Interest::READABLE | Interest::WRITABLE)?;
        let mut output = Vec::new();
        let mut connection = Self {
            is_encrypted: tls.is_some(),
            stream: match tls {
                Some(tls) => Box::new(StreamOwned::new(tls, socket)),
                None => Box::new(socket),
            },
            driver: load.work.protocol.driver(load.work, &mut output)?,
            value_bytes: load.work.value_bytes,
            input: Vec::new(),
            output,
            sent_bytes: 0,
            batch: None,
        };
        connection.flush()?;
        Ok(connection)
    }

    pub fn send_batch(
        &mut self,
        picks: impl Iterator<Item = (Operation, u64)>,
        values: &mut Values,
    ) -> Result<()> {
        let (mut operations, mut missing_tags) = (0, 0_u64);
        for (operation, key) in picks {
            if operation == Operation::Get {
                missing_tags = missing_tags.wrapping_add(scatter(key));
            }
            let value = if operation.is_write() { values.next(key) } else { &[] };
            self.driver.request(Request { operation, key, value }, &mut self.output);
            operations += 1;
        }
        if operations > 0 {
            self.driver.end_batch(&mut self.output);
            self.batch = Some(Batch { sent: Instant::now(), operations, missing_tags });
        }
        self.flush()
    }

    pub fn flush(&mut self) -> Result<()> {
        match self.write_all() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
            written => Ok(written?),
        }
    }

    fn write_all(&mut self) -> io::Result<()> {
        while self.sent_bytes < self.output.len() {
            self.sent_bytes += self.stream.write(&self.output[self.sent_bytes..])?;
        }
        self.output.clear();
        self.sent_bytes = 0;
        self.stream.flush()
    }

    pub fn receive(&mut self, scratch: &mut [u8]) -> Result<()> {
        loop {
            let bytes = match self.stream.read(scratch) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                read => read?,
            };
            ensure!(bytes > 0, "the server closed the connection");
            self.input.extend_from_slice(&scratch[..bytes]);
            self.check_replies()?;
            // Another read would only cost a system call. With TLS, a short one need not have drained the socket.
            let is_drained = if self.is_encrypted { self.driver.is_idle() } else { bytes < scratch.len() };
            if is_drained {
                return Ok(());
            }
        }
    }

    fn check_replies(&mut self) -> Result<()> {
        let mut rest = &self.input[..];
        while let Some(message) = self.driver.receive(rest, &mut self.output)? {
            rest = &rest[message.bytes..];
            if let (Some(value), Some(batch)) = (message.value, &mut self.batch) {
                ensure!(value.len() == self.value_bytes, "a read returned {} bytes", value.len());
                batch.missing_tags =
                    batch.missing_tags.wrapping_sub(u64::from_le_bytes(value[..8].try_into()?));
            }
        }
        self.input.drain(..self.input.len() - rest.len());
        Ok(())
    }
}
