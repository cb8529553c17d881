//! Sends packed rows to a cluster, for `restore` and `import`.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use commands::packed;
use commands::rows::{self, RowKey};
use ring::{GroupId, Ring};
use serde::de::DeserializeOwned;
use ureq::http::Method;

use crate::admin::client::{MAX_CALLS_AT_ONCE, json};
use crate::admin::{Client, Options, Waiter};
use crate::http::load::{Compared, LoadState, MARK, NewLoad};

/// A batch is one step of its leader's loop, which other clients wait for.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_ROWS: usize = 2048;

/// Longer than a node waits for a leader, so that the node's own error arrives first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(90);

/// The cluster that is written to.
pub struct Target {
    pub client: Client,
    ring: Ring,
}

impl Target {
    pub fn connect(options: &Options) -> Result<Self> {
        let client = options.client()?;
        let status = Waiter::new(options.timeout).until_ready(&client)?;
        let virtual_nodes: Vec<_> = status.ring.iter().map(|node| (node.point, node.group)).collect();
        Ok(Self { client, ring: virtual_nodes.try_into().ok().context("the node's ring is invalid")? })
    }

    pub fn state(&self) -> Result<LoadState> {
        self.call(Method::GET, "load", Vec::new())
    }

    /// Marks the cluster as being loaded from `source`, loads what `produce` adds, calls `finish`, and removes the mark.
    pub fn load(
        &self,
        source: String,
        found: LoadState,
        produce: impl FnOnce(&mut Batcher) -> Result<()>,
        finish: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.call::<()>(Method::PUT, "load", json(&NewLoad { source, replaces: found.unfinished }))?;
        self.send_all(produce, |rows| self.call(Method::POST, "load/rows", rows).map(|()| 0))
            .and_then(|_| finish())
            .and_then(|()| self.call(Method::DELETE, "load", Vec::new()))
            .context("only a part is loaded; run the same command again to finish")
    }

    /// How many of the keys that `produce` adds are in the cluster already, unchanged.
    pub fn count_equal(&self, produce: impl FnOnce(&mut Batcher) -> Result<()>) -> Result<u64> {
        self.send_all(produce, |rows| Ok(self.call::<Compared>(Method::POST, "load/compare", rows)?.equal))
    }

    /// Returns the sum of what `send` returns.
    fn send_all(
        &self,
        produce: impl FnOnce(&mut Batcher) -> Result<()>,
        send: impl Fn(Vec<u8>) -> Result<u64> + Sync,
    ) -> Result<u64> {
        let (batches, queue) = sync_channel(0);
        let queue = Mutex::new(Some(queue));
        thread::scope(|scope| {
            let spawn = |_| scope.spawn(|| send_from(&queue, &send));
            let senders: Vec<_> = (0..MAX_CALLS_AT_ONCE).map(spawn).collect();
            let mut batcher = Batcher {
                ring: &self.ring,
                mark_row: rows::key_row(0, MARK),
                open: BTreeMap::new(),
                batches,
            };
            let produced = produce(&mut batcher).and_then(|()| batcher.flush());
            drop(batcher);
            let sent = senders.into_iter().map(|sender| sender.join().expect("a panic ends the process"));
            // A sender's error comes first, because it is also what stops the producer.
            sent.sum::<Result<u64>>().and_then(|sum| produced.map(|()| sum))
        })
    }

    fn call<T: DeserializeOwned>(&self, method: Method, path: &str, body: Vec<u8>) -> Result<T> {
        Ok(self.client.call(method, path, body, Some(ANSWER_TIMEOUT))?)
    }
}

/// An error closes the queue, which stops the producer and the other senders.
fn send_from(queue: &Mutex<Option<Receiver<Vec<u8>>>>, send: impl Fn(Vec<u8>) -> Result<u64>) -> Result<u64> {
    let lock = || queue.lock().expect("a panic ends the process");
    let batches = std::iter::from_fn(|| lock().as_ref()?.recv().ok());
    batches.map(send).sum::<Result<u64>>().inspect_err(|_| *lock() = None)
}

/// Sorts rows into batches of one group each, which need no transaction.
///
/// If the ring has changed since, the cluster runs a batch as a transaction, and the result is the same.
pub struct Batcher<'a> {
    ring: &'a Ring,
    /// The source's own mark must not replace that of this load.
    mark_row: RowKey,
    open: BTreeMap<GroupId, Batch>,
    batches: SyncSender<Vec<u8>>,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    rows: usize,
}

impl Batcher<'_> {
    /// Waits while too many batches are in flight.
    pub fn add(&mut self, rows: &[u8]) -> Result<()> {
        for row in packed::unpack(rows) {
            let row = row.ok().context("a row is malformed")?;
            if *row.key == *self.mark_row {
                eprintln!(
                    "warning: the source was itself only partly loaded, by a restore or import that had not ended"
                );
                continue;
            }
            let batch = self.open.entry(self.ring.owner(row.point)).or_default();
            packed::push(row.key, row.value, &mut batch.bytes);
            batch.rows += 1;
            if batch.rows >= BATCH_ROWS || batch.bytes.len() >= BATCH_BYTES {
                batch.send(&self.batches)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.open.values_mut().filter(|batch| batch.rows > 0).try_for_each(|batch| batch.send(&self.batches))
    }
}

impl Batch {
    fn send(&mut self, batches: &SyncSender<Vec<u8>>) -> Result<()> {
        batches.send(std::mem::take(self).bytes).map_err(|_| anyhow!("the cluster took no more rows"))
    }
}
