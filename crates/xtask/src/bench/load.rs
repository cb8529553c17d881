//! The load generator: one thread, closed loop, the same for every store.
//!
//! Each connection sends a batch of `depth` requests and waits for all the replies before the next.

use std::fmt;
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use testbed::PATIENCE;

use super::drivers::{Driver, Operation, Protocol};

pub const KEY_BYTES: usize = 16;
pub const VALUE_BYTES: usize = 256;

const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub connections: usize,
    pub depth: usize,
}

impl Shape {
    pub const SINGLE: Self = Self { connections: 1, depth: 1 };
    pub const CONCURRENT: Self = Self { connections: 64, depth: 1 };
    pub const PIPELINED: Self = Self { connections: 64, depth: 16 };
}

impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (connections, depth) = text.split_once('x').context("expected a shape such as 64x16")?;
        let shape = Self { connections: connections.parse()?, depth: depth.parse()? };
        ensure!(shape.connections > 0 && shape.depth > 0, "both numbers must be at least 1");
        Ok(shape)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} x {}", self.connections, self.depth)
    }
}

/// Maps distinct numbers to distinct numbers in no useful order.
pub fn scatter(number: u64) -> u64 {
    let product = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 32)
}

pub fn key_name(key: u64) -> [u8; KEY_BYTES] {
    std::array::from_fn(|digit| b"0123456789abcdef"[(key >> (60 - 4 * digit)) as usize & 15])
}

/// Endless keys out of the first `count`.
pub fn random_keys(count: u64) -> impl Iterator<Item = u64> {
    let mut rng = fastrand::Rng::new();
    std::iter::repeat_with(move || rng.u64(..count))
}

pub struct Load<'a> {
    /// Connections are spread over these.
    pub addrs: &'a [SocketAddr],
    pub protocol: Protocol,
    pub operation: Operation,
    pub shape: Shape,
    /// Batches that are unanswered after this long are abandoned, because the last `WAIT` that Kvrocks
    /// gets may never return.
    pub duration: Duration,
}

pub struct Outcome {
    pub operations: u64,
    pub elapsed: Duration,
    /// Of whole batches, rising.
    latencies: Vec<Duration>,
    /// How many of the operations ended in the last quarter of the duration.
    late_operations: u64,
    late_elapsed: Duration,
}

impl Outcome {
    pub fn per_second(&self) -> f64 {
        self.operations as f64 / self.elapsed.as_secs_f64()
    }

    pub fn per_second_in_last_quarter(&self) -> f64 {
        self.late_operations as f64 / self.late_elapsed.as_secs_f64()
    }

    pub fn percentile(&self, percent: usize) -> Duration {
        let rank = (self.latencies.len() * percent).div_ceil(100);
        self.latencies.get(rank.saturating_sub(1)).copied().unwrap_or_default()
    }
}

impl Load<'_> {
    /// Runs until the keys or the time are used up. Any unexpected reply is an error.
    pub fn run(&self, mut keys: impl Iterator<Item = u64>) -> Result<Outcome> {
        let mut pool = Pool::connect(self)?;
        let mut rng = fastrand::Rng::new();
        let (mut operations, mut late_operations, mut latencies) = (0, 0, Vec::new());
        let late_from = self.duration / 4 * 3;
        let start = Instant::now();
        pool.drive(self.duration, |connection| {
            if let Some(batch) = connection.batch.take() {
                ensure!(batch.missing_tags == 0, "a read returned the value of another key");
                let now = Instant::now();
                latencies.push(now - batch.sent);
                operations += batch.operations;
                late_operations += if now - start >= late_from { batch.operations } else { 0 };
            }
            connection.send_batch(self.operation, keys.by_ref().take(self.shape.depth), &mut rng)
        })?;
        let elapsed = start.elapsed();
        latencies.sort_unstable();
        // A batch that is stuck at the end must not vanish from the tail.
        let slowest = latencies.last().copied().unwrap_or_default();
        let unanswered = pool.connections.iter().filter_map(|connection| connection.batch.as_ref());
        latencies.extend(unanswered.map(|batch| batch.sent.elapsed()).filter(|age| *age > slowest));
        latencies.sort_unstable();
        let late_elapsed = elapsed.saturating_sub(late_from);
        Ok(Outcome { operations, elapsed, latencies, late_operations, late_elapsed })
    }
}

struct Pool {
    poll: Poll,
    connections: Vec<Connection>,
}

impl Pool {
    /// Connects and completes the handshakes, so that neither is timed.
    fn connect(load: &Load) -> Result<Self> {
        let mut pool = Self { poll: Poll::new()?, connections: Vec::new() };
        for (index, &addr) in load.addrs.iter().cycle().take(load.shape.connections).enumerate() {
            let mut connection = Connection::open(addr, load)?;
            let interest = Interest::READABLE | Interest::WRITABLE;
            pool.poll.registry().register(&mut connection.stream, Token(index), interest)?;
            pool.connections.push(connection);
        }
        pool.drive(Duration::MAX, |_| Ok(()))?;
        Ok(pool)
    }

    /// Offers each connection to `on_idle` whenever it awaits no reply, until all stay idle or time is up.
    fn drive(
        &mut self,
        limit: Duration,
        mut on_idle: impl FnMut(&mut Connection) -> Result<()>,
    ) -> Result<()> {
        let start = Instant::now();
        let mut busy = 0;
        for connection in &mut self.connections {
            if connection.driver.is_idle() {
                on_idle(connection)?;
            }
            busy += usize::from(!connection.driver.is_idle());
        }
        let mut events = Events::with_capacity(self.connections.len());
        let mut scratch = vec![0; READ_BYTES];
        while let Some(left) = limit.checked_sub(start.elapsed()).filter(|_| busy > 0) {
            match self.poll.poll(&mut events, Some(left.min(PATIENCE))) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            ensure!(!events.is_empty() || left < PATIENCE, "no reply for {PATIENCE:?}");
            for event in &events {
                let connection = &mut self.connections[event.token().0];
                let was_busy = !connection.driver.is_idle();
                if event.is_readable() {
                    connection.receive(&mut scratch)?;
                }
                if was_busy && connection.driver.is_idle() {
                    on_idle(connection)?;
                    busy -= usize::from(connection.driver.is_idle());
                }
                connection.flush()?;
            }
        }
        Ok(())
    }
}

struct Batch {
    sent: Instant,
    operations: u64,
    /// Every value starts with a tag made from its key. This is the sum of those yet to be read,
    /// which checks the replies in whatever order they come.
    missing_tags: u64,
}

struct Connection {
    stream: TcpStream,
    driver: Box<dyn Driver>,
    input: Vec<u8>,
    output: Vec<u8>,
    batch: Option<Batch>,
}

impl Connection {
    fn open(addr: SocketAddr, load: &Load) -> Result<Self> {
        let stream =
            std::net::TcpStream::connect(addr).with_context(|| format!("cannot connect to {addr}"))?;
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let mut output = Vec::new();
        let driver = load.protocol.driver(load.operation, load.shape.depth, &mut output)?;
        let mut connection =
            Self { stream: TcpStream::from_std(stream), driver, input: Vec::new(), output, batch: None };
        connection.flush()?;
        Ok(connection)
    }

    fn send_batch(
        &mut self,
        operation: Operation,
        keys: impl Iterator<Item = u64>,
        rng: &mut fastrand::Rng,
    ) -> Result<()> {
        let (mut operations, mut missing_tags) = (0, 0_u64);
        let mut value = [0; VALUE_BYTES];
        for key in keys {
            if operation == Operation::Get {
                missing_tags = missing_tags.wrapping_add(scatter(key));
            } else {
                value[..8].copy_from_slice(&scatter(key).to_le_bytes());
                rng.fill(&mut value[8..]);
            }
            self.driver.request(&key_name(key), &value, &mut self.output);
            operations += 1;
        }
        if operations > 0 {
            self.driver.end_batch(&mut self.output);
            self.batch = Some(Batch { sent: Instant::now(), operations, missing_tags });
        }
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        while !self.output.is_empty() {
            match self.stream.write(&self.output) {
                Ok(bytes) => drop(self.output.drain(..bytes)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn receive(&mut self, scratch: &mut [u8]) -> Result<()> {
        loop {
            let bytes = match self.stream.read(scratch) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                read => read?,
            };
            ensure!(bytes > 0, "the server closed the connection");
            self.input.extend_from_slice(&scratch[..bytes]);
            self.check_replies()?;
            // A short read drained the socket, so another would only cost a system call.
            if bytes < scratch.len() {
                return Ok(());
            }
        }
    }

    fn check_replies(&mut self) -> Result<()> {
        let mut rest = &self.input[..];
        while let Some(message) = self.driver.receive(rest, &mut self.output)? {
            rest = &rest[message.bytes..];
            if let (Some(value), Some(batch)) = (message.value, &mut self.batch) {
                ensure!(value.len() == VALUE_BYTES, "a read returned {} bytes", value.len());
                batch.missing_tags =
                    batch.missing_tags.wrapping_sub(u64::from_le_bytes(value[..8].try_into()?));
            }
        }
        self.input.drain(..self.input.len() - rest.len());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;
    use crate::bench::drivers::Wait;

    /// Runs one operation on key 7 against a server that gives `reply`.
    fn run_against(operation: Operation, wait: Wait, reply: Vec<u8>) -> Result<u64> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let addrs = [listener.local_addr()?];
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept()?;
            stream.read_exact(&mut [0])?;
            stream.write_all(&reply)?;
            std::io::copy(&mut stream, &mut std::io::sink())
        });
        let protocol = Protocol::Resp(wait);
        let load = Load { addrs: &addrs, protocol, operation, shape: Shape::SINGLE, duration: Duration::MAX };
        Ok(load.run([7].into_iter())?.operations)
    }

    fn value_of(key: u64) -> Vec<u8> {
        [b"$256\r\n", &scatter(key).to_le_bytes()[..], &[0; 248], b"\r\n"].concat()
    }

    #[test]
    fn right_replies_are_counted() {
        assert_eq!(run_against(Operation::Get, Wait::Never, value_of(7)).unwrap(), 1);
        assert_eq!(run_against(Operation::Update, Wait::Pipelined, b"+OK\r\n:2\r\n".into()).unwrap(), 1);
    }

    #[test]
    fn wrong_replies_fail_the_run() {
        for (operation, wait, reply, complaint) in [
            (Operation::Get, Wait::Never, value_of(8), "another key"),
            (Operation::Get, Wait::Never, b"$-1\r\n".into(), "Null"),
            (Operation::Update, Wait::Never, b"-CLUSTERDOWN no quorum\r\n".into(), "CLUSTERDOWN"),
            (Operation::Update, Wait::Pipelined, b"+OK\r\n:0\r\n".into(), "Integer(0)"),
        ] {
            let error = run_against(operation, wait, reply).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
