//! Lets the clients of `workload` run against real nodes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::{Buf, BytesMut};
use fastrand::Rng;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::LocalBoxFuture;
use resp::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{self, LocalSet};
use workload::{Connection, Environment};

use crate::admin::{Admin, PASSWORD};
use crate::network::{CLIENT_PORT, address};

/// A node that takes longer to greet is passed over, or soon all clients would wait for a paused one.
const GREETING_MS: u64 = 300;
const READ_BYTES: usize = 16 << 10;

/// The one thread of all clients. They work only during its calls.
pub struct Executor {
    tasks: LocalSet,
    runtime: Runtime,
}

impl Executor {
    pub fn new() -> Result<Self> {
        Ok(Self { tasks: LocalSet::new(), runtime: Builder::new_current_thread().enable_all().build()? })
    }

    pub fn run<T>(&self, task: impl Future<Output = T>) -> T {
        self.tasks.block_on(&self.runtime, task)
    }

    /// Lets the clients go on while another thread does work that blocks.
    pub fn beside<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let (sender, outcome) = oneshot::channel();
        thread::scope(|scope| {
            scope.spawn(|| drop(sender.send(work())));
            self.run(outcome).expect("a panic ends the process")
        })
    }
}

#[derive(Clone)]
pub struct RealWorld {
    admin: Admin,
    /// Clients rest this many times as long as in the simulation.
    slowdown: u64,
    greeting: Vec<String>,
    start: Instant,
    rng: Rc<RefCell<Rng>>,
    last_stamp: Rc<Cell<u64>>,
}

impl RealWorld {
    /// Empties the cluster, which must be settled.
    pub fn new(admin: &Admin, slowdown: u64, rng: Rng) -> Result<Self> {
        let token = testbed::retry("an empty cluster", || {
            let mut client = admin.client(0)?;
            client.run(&["FLUSHALL"])?;
            client.sync()?;
            match client.call(&["RL.TOKEN"])? {
                Value::Bulk(token) => Ok(String::from_utf8(token.into())?),
                other => anyhow::bail!("RL.TOKEN got {other:?}"),
            }
        })?;
        // The token hides earlier rounds from local reads, and a node that has not joined refuses it.
        let greeting = vec![format!("AUTH {PASSWORD}"), format!("RL.AFTER {token}")];
        let (admin, start, rng) = (admin.clone(), Instant::now(), Rc::new(RefCell::new(rng)));
        Ok(Self { admin, slowdown, greeting, start, rng, last_stamp: Rc::default() })
    }

    async fn greet(&self, node: usize) -> Option<Box<dyn Connection>> {
        let stream = TcpStream::connect((address(node), CLIENT_PORT)).await.ok()?;
        stream.set_nodelay(true).ok()?;
        let mut socket = Socket { stream, unsent: Vec::new(), unparsed: BytesMut::new() };
        socket.send(&self.greeting);
        for _ in &self.greeting {
            matches!(socket.receive().await?, Value::Simple(_)).then_some(())?;
        }
        Some(Box::new(socket))
    }
}

impl Environment for RealWorld {
    fn now_ms(&self) -> u64 {
        self.start.elapsed().as_millis() as u64
    }

    fn rng(&self) -> Rng {
        self.rng.borrow_mut().fork()
    }

    fn stamp(&self) -> u64 {
        self.last_stamp.update(|stamp| stamp + 1);
        self.last_stamp.get()
    }

    fn sleep_ms(&self, duration_ms: u64) -> LocalBoxFuture<'_, ()> {
        tokio::time::sleep(Duration::from_millis(duration_ms)).boxed_local()
    }

    fn rest(&self, longest_ms: u64) -> LocalBoxFuture<'_, ()> {
        self.sleep_ms(self.rng().u64(..=longest_ms * self.slowdown))
    }

    fn detach(&self, task: LocalBoxFuture<'static, ()>) {
        task::spawn_local(task);
    }

    fn connect(&self) -> LocalBoxFuture<'_, Option<Box<dyn Connection>>> {
        let node = self.rng().usize(..self.admin.nodes);
        <dyn Environment>::within(self, GREETING_MS, self.greet(node)).map(Option::flatten).boxed_local()
    }

    fn until_settled(&self) -> LocalBoxFuture<'_, ()> {
        let admin = self.admin.clone();
        let wait = move || testbed::retry("the cluster to settle", || admin.check_settled());
        task::spawn_blocking(wait)
            .map(|ended| ended.expect("a panic ends the process").expect("no progress"))
            .boxed_local()
    }
}

struct Socket {
    stream: TcpStream,
    unsent: Vec<u8>,
    unparsed: BytesMut,
}

impl Connection for Socket {
    fn send(&mut self, commands: &[String]) {
        self.unsent.extend(workload::encode(commands));
    }

    fn receive(&mut self) -> LocalBoxFuture<'_, Option<Value>> {
        Box::pin(async {
            self.stream.write_all(&std::mem::take(&mut self.unsent)).await.ok()?;
            loop {
                if let Some((value, length)) = resp::parse_reply(&self.unparsed).expect("a well-formed reply")
                {
                    self.unparsed.advance(length);
                    return Some(value);
                }
                self.unparsed.reserve(READ_BYTES);
                self.stream.read_buf(&mut self.unparsed).await.ok().filter(|&bytes| bytes > 0)?;
            }
        })
    }
}
