//! The load generator: one thread, closed loop, the same for every store.
//!
//! Each connection sends a batch of `depth` requests and waits for all the replies before the next.

mod connection;
mod keys;
mod outcome;
mod work;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::{Events, Poll, Token};
use rustls::ClientConfig;
use testbed::PATIENCE;

use connection::{Connection, Values};
pub use keys::{KEY_BYTES, Pick, key_name, random_keys, random_or_skewed_keys, scatter, skewed_keys};
pub use outcome::Outcome;
pub use work::{Shape, VALUE_BYTES, Work};

const READ_BYTES: usize = 256 << 10;

pub struct Load<'a> {
    /// Connections are spread over these.
    pub addrs: &'a [SocketAddr],
    pub tls: Option<&'a Arc<ClientConfig>>,
    pub work: Work,
    /// Batches that are unanswered after this long are abandoned, because the last `WAIT` that Kvrocks
    /// gets may never return.
    pub duration: Duration,
}

impl<'a> Load<'a> {
    pub fn new(addrs: &'a [SocketAddr], work: Work, duration: Duration) -> Self {
        Self { addrs, tls: None, work, duration }
    }

    /// Runs until the keys or the time are used up. Any unexpected reply is an error.
    pub fn run(&self, keys: impl Iterator<Item = impl Pick>) -> Result<Outcome> {
        let mut pool = Pool::connect(self)?;
        let (mut values, mut outcome) = (Values::new(self.work.value_bytes), Outcome::default());
        let mut picks = keys.map(|key| key.or(self.work.operation));
        let start = Instant::now();
        pool.drive(self.duration, |connection| {
            if let Some(batch) = connection.batch.take() {
                ensure!(batch.missing_tags == 0, "a read returned the value of another key");
                let now = Instant::now();
                outcome.record(batch.operations, now - batch.sent, now - start);
            }
            connection.send_batch(picks.by_ref().take(self.work.shape.depth), &mut values)
        })?;
        let unanswered = pool.connections.iter().filter_map(|connection| connection.batch.as_ref());
        outcome.end(start.elapsed(), unanswered.map(|batch| batch.sent.elapsed()));
        Ok(outcome)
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
        for (index, &addr) in load.addrs.iter().cycle().take(load.work.shape.connections).enumerate() {
            pool.connections.push(Connection::open(addr, load, pool.poll.registry(), Token(index))?);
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

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpListener;

    use super::*;
    use crate::bench::drivers::{Operation, Protocol, Wait};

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
        let work = Work { protocol: Protocol::Resp(wait), ..Work::new(operation, Shape::SINGLE) };
        Ok(Load::new(&addrs, work, Duration::MAX).run([7].into_iter())?.operations)
    }

    fn value_of(key: u64) -> Vec<u8> {
        [b"$256\r\n", &scatter(key).to_le_bytes()[..], &[0; 248], b"\r\n"].concat()
    }

    #[test]
    fn right_replies_are_counted() {
        assert_eq!(run_against(Operation::Get, Wait::Never, value_of(7)).unwrap(), 1);
        assert_eq!(run_against(Operation::Update, Wait::Pipelined, b"+OK\r\n:2\r\n".into()).unwrap(), 1);
        let nested = b"*2\r\n*2\r\n$-1\r\n:1\r\n*0\r\n+OK\r\n";
        assert_eq!(run_against(Operation::reads("A ; B"), Wait::Pipelined, nested.into()).unwrap(), 1);
    }

    #[test]
    fn wrong_replies_fail_the_run() {
        for (operation, wait, reply, complaint) in [
            (Operation::Get, Wait::Never, value_of(8), "another key"),
            (Operation::Get, Wait::Never, b"$-1\r\n".into(), "Null"),
            (Operation::Update, Wait::Never, b"-CLUSTERDOWN no quorum\r\n".into(), "CLUSTERDOWN"),
            (Operation::Update, Wait::Pipelined, b"+OK\r\n:0\r\n".into(), "Integer(0)"),
            (Operation::writes("LPOP list"), Wait::Never, b"$-1\r\n".into(), "Null"),
            (Operation::writes("EXEC"), Wait::Never, b"*2\r\n:1\r\n-WRONGTYPE\r\n".into(), "WRONGTYPE"),
        ] {
            let error = run_against(operation, wait, reply).unwrap_err().to_string();
            assert!(error.contains(complaint), "{error}");
        }
    }
}
