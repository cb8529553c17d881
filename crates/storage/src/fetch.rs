//! The threads that read from the disk for the event loops. They put no rows into a memtable, so they race no write.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::JoinHandle;

use foldhash::HashSet;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::Fetches;
use crate::background::EventLoop;
use crate::fetched_rows::FetchedRows;

/// Threads are started as they are needed.
const MOST_THREADS: usize = 32;
/// Hints are dropped while this many fetches are under way, because the reads that a client waits for queue behind them.
const MOST_HINTS: u64 = 128;

/// The fetches of one event loop.
#[derive(Default)]
pub struct FetchProgress {
    begun: AtomicU64,
    done: AtomicU64,
    under_way: Mutex<UnderWay>,
}

#[derive(Default)]
struct UnderWay {
    /// Each one's subject, by its number.
    by_number: BTreeMap<u64, u64>,
    subjects: HashSet<u64>,
}

impl FetchProgress {
    pub fn get(&self) -> Fetches {
        Fetches { begun: self.begun.load(Relaxed), done: self.done.load(Acquire) }
    }

    /// `None` if one with this subject is under way.
    fn begin(&self, subject: u64) -> Option<u64> {
        let mut under_way = self.under_way.lock();
        under_way.subjects.insert(subject).then(|| {
            let number = self.begun.fetch_add(1, Relaxed) + 1;
            under_way.by_number.insert(number, subject);
            number
        })
    }

    /// Returns whether `done` has risen.
    fn end(&self, number: u64) -> bool {
        let UnderWay { by_number, subjects } = &mut *self.under_way.lock();
        subjects.remove(&by_number.remove(&number).expect("it was begun"));
        let done = by_number.keys().next().map_or(self.begun.load(Relaxed), |oldest| oldest - 1);
        self.done.swap(done, Release) < done
    }
}

struct Fetch {
    asker: Arc<EventLoop>,
    number: u64,
    read: Box<dyn FnOnce() + Send>,
}

#[derive(Default)]
struct Queue {
    fetches: VecDeque<Fetch>,
    threads: Vec<JoinHandle<()>>,
    /// Whether a thread is on its way to the queue. It calls the next, which spares the loop most system calls.
    is_thread_coming: bool,
    is_stopped: bool,
}

#[derive(Default)]
pub struct Fetchers {
    queue: Mutex<Queue>,
    has_work: Condvar,
    under_way: AtomicU64,
    pub rows: Mutex<FetchedRows>,
}

impl Fetchers {
    /// With its first thread, so that a limit on threads can't leave it without any.
    pub fn start() -> io::Result<Arc<Self>> {
        let fetchers = Arc::new(Self::default());
        fetchers.add_thread(&mut fetchers.queue.lock())?;
        Ok(fetchers)
    }

    pub fn takes_hints(&self) -> bool {
        self.under_way.load(Relaxed) < MOST_HINTS
    }

    /// `subject` is a hash of what is read.
    pub fn fetch(
        self: &Arc<Self>,
        asker: &Arc<EventLoop>,
        subject: u64,
        read: impl FnOnce() + Send + 'static,
    ) {
        let Some(number) = asker.fetches.begin(subject) else { return };
        self.under_way.fetch_add(1, Relaxed);
        let mut queue = self.queue.lock();
        queue.fetches.push_back(Fetch { asker: asker.clone(), number, read: Box::new(read) });
        self.call_thread(&mut queue);
    }

    /// Waits for the threads to end.
    pub fn stop(&self) {
        let stopped =
            std::mem::replace(&mut *self.queue.lock(), Queue { is_stopped: true, ..Queue::default() });
        self.has_work.notify_all();
        for thread in stopped.threads {
            if thread.join().is_err() {
                tracing::error!("a storage thread panicked");
            }
        }
    }

    fn call_thread(self: &Arc<Self>, queue: &mut Queue) {
        if !queue.is_thread_coming && !queue.fetches.is_empty() && !queue.is_stopped {
            // Without another thread, a busy one comes back.
            queue.is_thread_coming = self.has_work.notify_one()
                || (queue.threads.len() < MOST_THREADS && self.add_thread(queue).is_ok());
        }
    }

    fn add_thread(self: &Arc<Self>, queue: &mut Queue) -> io::Result<()> {
        let fetchers = self.clone();
        let thread = std::thread::Builder::new().name("store-fetch".into()).stack_size(256 << 10);
        queue.threads.push(thread.spawn(move || fetchers.serve())?);
        Ok(())
    }

    fn serve(self: &Arc<Self>) {
        let mut queue = self.queue.lock();
        queue.is_thread_coming = false;
        while !queue.is_stopped {
            let Some(Fetch { asker, number, read }) = queue.fetches.pop_front() else {
                self.has_work.wait(&mut queue);
                queue.is_thread_coming = false;
                continue;
            };
            self.call_thread(&mut queue);
            MutexGuard::unlocked(&mut queue, || {
                read();
                self.under_way.fetch_sub(1, Relaxed);
                if asker.fetches.end(number) {
                    (asker.wake)();
                }
            });
        }
    }
}
