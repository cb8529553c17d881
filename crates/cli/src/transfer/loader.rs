//! Sends packed rows and commands to a cluster, for `restore` and `import`.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use api::bodies::{Compared, LOAD_MARK, LoadState, NewLoad};
use commands::packed;
use commands::rows::{self, RowKey};
use protocol::ProtocolVersion;
use ring::{GroupId, Ring};
use serde::de::DeserializeOwned;
use ureq::http::Method;

use crate::client::{Client, MAX_CALLS_AT_ONCE, json};
use crate::options::Options;
use crate::wait::Waiter;

/// A batch is one step of its leader's loop, which other clients wait for.
pub const BATCH_BYTES: usize = 256 << 10;
const BATCH_ITEMS: usize = 2048;

/// Longer than a node waits for a leader, so that the node's own error arrives first.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(90);

/// The cluster that is written to.
pub struct Target {
    pub client: Client,
    pub cluster_version: ProtocolVersion,
    ring: Ring,
}

impl Target {
    pub fn connect(options: &Options) -> Result<Self> {
        let client = options.client()?;
        let status = Waiter::new(options.timeout).until_ready(&client)?;
        let virtual_nodes: Vec<_> = status.ring.iter().map(|node| (node.point, node.group)).collect();
        let ring = virtual_nodes.try_into().ok().context("the node's ring is invalid")?;
        let cluster_version =
            status.cluster_version.context("the node runs version 0.1.0: use that version's binary")?;
        Ok(Self { client, cluster_version, ring })
    }

    pub fn state(&self) -> Result<LoadState> {
        self.call(Method::GET, "load", Vec::new())
    }

    /// Marks the cluster as being loaded from `source`, does `work`, and removes the mark.
    pub fn load(&self, source: String, found: LoadState, work: impl FnOnce() -> Result<()>) -> Result<()> {
        self.call::<()>(Method::PUT, "load", json(&NewLoad { source, replaces: found.unfinished }))?;
        work()
            .and_then(|()| self.call(Method::DELETE, "load", Vec::new()))
            .context("only a part is loaded; run the same command again to finish")
    }

    /// Returns once all rows that `produce` adds are written, in any order.
    pub fn write_rows(&self, produce: impl FnOnce(&mut RowBatcher) -> Result<()>) -> Result<()> {
        self.send_all(produce, |rows| self.call(Method::POST, "load/rows", rows).map(|()| 0)).map(drop)
    }

    pub fn commands(&self, db: u8) -> CommandBatcher<'_> {
        CommandBatcher { target: self, db, open: BTreeMap::new() }
    }

    /// How many of the keys that `produce` adds are in the cluster already, unchanged.
    pub fn count_equal(&self, produce: impl FnOnce(&mut RowBatcher) -> Result<()>) -> Result<u64> {
        self.send_all(produce, |rows| Ok(self.call::<Compared>(Method::POST, "load/compare", rows)?.equal))
    }

    /// Returns the sum of what `send` returns.
    fn send_all(
        &self,
        produce: impl FnOnce(&mut RowBatcher) -> Result<()>,
        send: impl Fn(Vec<u8>) -> Result<u64> + Sync,
    ) -> Result<u64> {
        let (batches, queue) = sync_channel(0);
        let queue = Mutex::new(Some(queue));
        thread::scope(|scope| {
            let spawn = |_| scope.spawn(|| send_from(&queue, &send));
            let senders: Vec<_> = (0..MAX_CALLS_AT_ONCE).map(spawn).collect();
            let mut batcher = RowBatcher {
                ring: &self.ring,
                mark_row: rows::key_row(0, LOAD_MARK),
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
pub struct RowBatcher<'a> {
    ring: &'a Ring,
    /// The source's own mark must not replace that of this load.
    mark_row: RowKey,
    open: BTreeMap<GroupId, Batch>,
    batches: SyncSender<Vec<u8>>,
}

#[derive(Default)]
struct Batch {
    bytes: Vec<u8>,
    items: usize,
}

impl RowBatcher<'_> {
    /// Waits while too many batches are in flight.
    pub fn add(&mut self, rows: &[u8]) -> Result<()> {
        self.add_some(rows, |_| true)
    }

    pub fn add_some(&mut self, rows: &[u8], is_wanted: impl Fn(&packed::Row) -> bool) -> Result<()> {
        for row in packed::unpack(rows) {
            let row = row.ok().context("a row is malformed")?;
            if !is_wanted(&row) {
                continue;
            }
            if *row.key == *self.mark_row {
                eprintln!(
                    "warning: the source was itself only partly loaded, by a restore or import that had not ended"
                );
                continue;
            }
            let batch = self.open.entry(self.ring.owner(row.point)).or_default();
            packed::push(row.key, row.value, &mut batch.bytes);
            batch.items += 1;
            if batch.is_full() {
                batch.send(&self.batches)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.open.values_mut().filter(|batch| batch.items > 0).try_for_each(|batch| batch.send(&self.batches))
    }
}

/// Sends commands in batches of one group each. One batch is in flight at a time, so a key's commands keep
/// their order.
pub struct CommandBatcher<'a> {
    target: &'a Target,
    db: u8,
    open: BTreeMap<GroupId, Batch>,
}

impl CommandBatcher<'_> {
    pub fn add(&mut self, key: &[u8], command: &[&[u8]]) -> Result<()> {
        let group = self.target.ring.owner(ring::point_of(key));
        let batch = self.open.entry(group).or_default();
        batch.bytes.extend_from_slice(&resp::encode_request(command));
        batch.items += 1;
        if batch.is_full() { self.send(group) } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<()> {
        while let Some(&group) = self.open.keys().next() {
            self.send(group)?;
        }
        Ok(())
    }

    fn send(&mut self, group: GroupId) -> Result<()> {
        let batch = self.open.remove(&group).unwrap_or_default();
        self.target.call(Method::POST, &format!("load/commands?db={}", self.db), batch.bytes)
    }
}

impl Batch {
    fn is_full(&self) -> bool {
        self.items >= BATCH_ITEMS || self.bytes.len() >= BATCH_BYTES
    }

    fn send(&mut self, batches: &SyncSender<Vec<u8>>) -> Result<()> {
        batches.send(std::mem::take(self).bytes).map_err(|_| anyhow!("the cluster took no more rows"))
    }
}
