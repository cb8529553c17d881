//! Reads the log back on a thread, so that an event loop does not wait for the disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::mpsc::{self, Receiver, Sender};

use bytes::Bytes;
use storage::Result;

use crate::reader::MAX_CACHED_BATCH_BYTES;
use crate::{LogReader, Position, ReadLog};

/// A fetch ends with the batch that takes it past this.
const FETCH_BYTES: usize = 1 << 20;
const FETCH_BATCHES: usize = 512;

/// `None` for a batch that could not be read. Reading it again gives the cause.
type Fetched = BTreeMap<Position, Option<Bytes>>;

pub struct BackgroundReader {
    direct: LogReader,
    requests: Sender<Vec<Position>>,
    results: Receiver<Fetched>,
    /// The first position of each request that is under way.
    requested: BTreeSet<Position>,
    /// The two latest results, the newer first.
    fetched: [Fetched; 2],
    was_read: bool,
    last_read: Option<Position>,
}

impl BackgroundReader {
    pub fn start(log: &LogReader, wake: impl Fn() + Send + 'static) -> io::Result<Self> {
        // The thread waits while its last result is not taken, which bounds the memory.
        let ((requests, queue), (sender, results)) =
            (mpsc::channel::<Vec<Position>>(), mpsc::sync_channel(1));
        let mut reader = log.another();
        std::thread::Builder::new().name("log-reader".into()).spawn(move || {
            for positions in queue {
                if sender.send(read_some(&mut reader, positions)).is_err() {
                    return;
                }
                wake();
            }
        })?;
        let (requested, fetched, was_read, last_read) = Default::default();
        Ok(Self { direct: log.another(), requests, results, requested, fetched, was_read, last_read })
    }

    fn has(&self, position: Position) -> bool {
        self.fetched.iter().any(|fetched| fetched.contains_key(&position))
    }

    fn take_result(&mut self) {
        if let Ok(result) = self.results.try_recv() {
            self.requested.remove(result.keys().next().expect("a request names a batch"));
            let newer = std::mem::replace(&mut self.fetched[0], result);
            if !newer.is_empty() {
                self.fetched[1] = newer;
            }
        }
    }
}

fn read_some(reader: &mut LogReader, positions: Vec<Position>) -> Fetched {
    let mut bytes = 0;
    let read = |position| {
        let batch = (bytes < FETCH_BYTES).then(|| reader.read(position).ok())?;
        bytes += batch.as_ref().map_or(FETCH_BYTES, Bytes::len);
        Some((position, batch))
    };
    positions.into_iter().map_while(read).collect()
}

impl ReadLog for BackgroundReader {
    fn read(&mut self, position: Position) -> Result<Bytes> {
        (self.was_read, self.last_read) = (true, Some(position));
        for fetched in &mut self.fetched {
            if let Some(batch) = fetched.get(&position).cloned().flatten() {
                if batch.len() > MAX_CACHED_BATCH_BYTES {
                    fetched.remove(&position);
                }
                return Ok(batch);
            }
        }
        self.direct.read(position)
    }

    fn fetch(&mut self, positions: &mut dyn Iterator<Item = Position>) -> bool {
        let Some(first) = positions.next().filter(|&first| !self.has(first)) else { return true };
        self.take_result();
        if self.has(first) {
            return true;
        }
        if self.requested.insert(first) {
            // A result that was just read to its end makes room for the next.
            let last_read = self.last_read.take();
            let spent =
                self.fetched.iter_mut().filter(|fetched| fetched.keys().next_back() == last_read.as_ref());
            spent.for_each(Fetched::clear);
            let mut positions: Vec<_> = std::iter::once(first).chain(positions).take(FETCH_BATCHES).collect();
            positions.dedup();
            self.requests.send(positions).expect("the thread runs as long as the reader");
        }
        false
    }

    fn forget_unread(&mut self) {
        if !std::mem::take(&mut self.was_read) {
            self.fetched[1] = std::mem::take(&mut self.fetched[0]);
            self.take_result();
        }
    }
}
