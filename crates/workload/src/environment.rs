//! All that the clients need of the world, be it simulated or real.

use std::pin::pin;

use fastrand::Rng;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::{Either, LocalBoxFuture, select};
use resp::Value;

/// How long a cluster without faults may take over anything.
pub const PATIENCE_MS: u64 = 120_000;

/// How hard a run is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Weather {
    /// One fault at a time, and only such as leave every group a majority. No client may see an error.
    Gentle,
    /// Faults overlap, and may hit every node.
    Stormy,
}

/// A cluster, a clock and one thread to run tasks on.
pub trait Environment {
    fn now_ms(&self) -> u64;

    /// A generator of its own for one client.
    fn rng(&self) -> Rng;

    /// A number greater than any before it.
    fn stamp(&self) -> u64;

    fn sleep_ms(&self, duration_ms: u64) -> LocalBoxFuture<'_, ()>;

    /// A client's random pause between requests. Stretching it lightens the load.
    fn rest(&self, longest_ms: u64) -> LocalBoxFuture<'_, ()>;

    fn detach(&self, task: LocalBoxFuture<'static, ()>);

    /// Picks a node at random. As behind a load balancer, it gets clients only once it has joined.
    fn connect(&self) -> LocalBoxFuture<'_, Option<Box<dyn Connection>>>;

    /// Waits until every group has a leader and no change of the cluster is under way.
    fn until_settled(&self) -> LocalBoxFuture<'_, ()>;
}

/// Dropping it hangs up.
pub trait Connection {
    /// Commands are written as words with spaces between them.
    fn send(&mut self, commands: &[String]);

    /// The next reply, or `None` once the connection is closed.
    fn receive(&mut self) -> LocalBoxFuture<'_, Option<Value>>;
}

impl dyn Environment {
    /// Runs `task` beside the caller. Dropping the returned future does not stop it.
    pub fn spawn<T: 'static, F: Future<Output = T> + 'static>(&self, task: F) -> oneshot::Receiver<T> {
        let (sender, result) = oneshot::channel();
        self.detach(task.map(|value| drop(sender.send(value))).boxed_local());
        result
    }

    /// `None` if `task` takes longer than `limit_ms`.
    pub async fn within<T>(&self, limit_ms: u64, task: impl Future<Output = T>) -> Option<T> {
        match select(pin!(task), self.sleep_ms(limit_ms)).await {
            Either::Left((value, _)) => Some(value),
            Either::Right(_) => None,
        }
    }

    /// Tries `attempt` until it succeeds. Panics with its last complaint if that takes too long.
    pub async fn eventually<T>(&self, mut attempt: impl AsyncFnMut() -> Result<T, String>) -> T {
        let started_ms = self.now_ms();
        loop {
            let result = attempt().await;
            let waited_ms = self.now_ms() - started_ms;
            match result {
                Ok(value) => return value,
                Err(complaint) => assert!(waited_ms < PATIENCE_MS, "no progress: {complaint}"),
            }
            self.sleep_ms(1 + waited_ms / 20).await;
        }
    }
}

/// The bytes of a pipeline, for [`Connection::send`].
pub fn encode(commands: &[impl AsRef<str>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for command in commands {
        let words: Vec<_> = command.as_ref().split(' ').map(str::as_bytes).collect();
        bytes.extend_from_slice(&resp::encode_request(&words));
    }
    bytes
}
