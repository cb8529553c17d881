//! The threads that keep slow work off the event loop. They sleep until they are given some.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use crate::Result;
use crate::disk::{Session, Version};
use crate::fetch::FetchProgress;

pub const MERGE_THREADS: usize = 2;
const TICK_DELAY: Duration = Duration::from_secs(1);

pub type Wake = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone, Copy)]
pub enum Work {
    Flush,
    /// On the merge thread of this number.
    Merge(usize),
}

pub enum Event {
    Finished { session: Session, work: Work, outcome: Result<Arc<Version>> },
    Tick,
}

/// An event loop, as other threads reach it.
pub struct EventLoop {
    events: Sender<Event>,
    pub wake: Wake,
    pub fetches: FetchProgress,
    /// Whether the background work of one of its stores has changed since its last poll.
    pub has_work_changed: AtomicBool,
}

impl EventLoop {
    fn report(&self, event: Event) {
        if self.events.send(event).is_ok() {
            (self.wake)();
        }
    }
}

type EventLoops = Arc<RwLock<Vec<Arc<EventLoop>>>>;

enum Task {
    Run(Box<dyn FnOnce() + Send>),
    TickSoon,
    Stop,
}

/// Drops things that take long to free or that delete files.
#[derive(Clone)]
pub struct Janitor(Sender<Task>);

impl Janitor {
    pub fn discard(&self, garbage: impl Send + 'static) {
        // After the thread has stopped, the garbage is dropped here.
        self.run(move || drop(garbage));
    }

    pub fn run(&self, task: impl FnOnce() + Send + 'static) {
        let _ = self.0.send(Task::Run(Box::new(task)));
    }
}

struct Worker {
    tasks: Sender<Task>,
    thread: JoinHandle<()>,
}

impl Worker {
    fn spawn(name: &str, niceness: i32, loops: &EventLoops) -> io::Result<Self> {
        let (tasks, queue) = channel();
        let loops = loops.clone();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            lower_priority(niceness);
            serve(&queue, &loops);
        })?;
        Ok(Self { tasks, thread })
    }
}

/// Only Linux has a priority for each thread.
fn lower_priority(niceness: i32) {
    if cfg!(target_os = "linux")
        && let Err(error) = rustix::process::nice(niceness)
    {
        tracing::debug!(%error, "cannot lower the priority of a storage thread");
    }
}

fn serve(queue: &Receiver<Task>, loops: &EventLoops) {
    let mut tick_at: Option<Instant> = None;
    loop {
        if tick_at.take_if(|at| *at <= Instant::now()).is_some() {
            loops.read().iter().for_each(|event_loop| event_loop.report(Event::Tick));
        }
        let task = match tick_at {
            Some(at) => queue.recv_timeout(at.saturating_duration_since(Instant::now())),
            None => queue.recv().map_err(RecvTimeoutError::from),
        };
        match task {
            Ok(Task::Run(task)) => task(),
            Ok(Task::TickSoon) => tick_at = tick_at.or(Some(Instant::now() + TICK_DELAY)),
            Ok(Task::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

/// Hands work to the threads.
pub struct Background {
    flushes: Sender<Task>,
    merges: [Sender<Task>; MERGE_THREADS],
    pub janitor: Janitor,
    loops: EventLoops,
}

/// Waits for the threads to end when it is dropped.
pub struct Threads(Vec<Worker>);

impl Background {
    pub fn start() -> io::Result<(Self, Threads)> {
        let loops = EventLoops::default();
        let mut threads = Threads(Vec::new());
        let mut spawn = |name, niceness| {
            let worker = Worker::spawn(name, niceness, &loops)?;
            let tasks = worker.tasks.clone();
            threads.0.push(worker);
            io::Result::Ok(tasks)
        };
        // Writers wait for these threads, so other processes must not be able to starve them.
        let flushes = spawn("store-flush", 0)?;
        let merges = [spawn("store-merge-1", 5)?, spawn("store-merge-2", 5)?];
        let janitor = Janitor(spawn("store-janitor", 5)?);
        Ok((Self { flushes, merges, janitor, loops }, threads))
    }

    pub fn add_loop(&self, wake: Wake) -> (Arc<EventLoop>, Receiver<Event>) {
        let (events, inbox) = channel();
        let (fetches, has_work_changed) = Default::default();
        let event_loop = Arc::new(EventLoop { events, wake, fetches, has_work_changed });
        self.loops.write().push(event_loop.clone());
        (event_loop, inbox)
    }

    pub fn wake_others(&self, awake: &Arc<EventLoop>) {
        self.loops.read().iter().filter(|other| !Arc::ptr_eq(other, awake)).for_each(|other| (other.wake)());
    }

    /// Runs `job`, and reports its outcome to `owner` unless the session ended first.
    pub fn submit(
        &self,
        session: &Session,
        owner: &Arc<EventLoop>,
        work: Work,
        job: impl FnOnce(&Session) -> Result<Option<Arc<Version>>> + Send + 'static,
    ) {
        let (session, owner) = (session.clone(), owner.clone());
        let task = move || {
            if !session.is_over()
                && let Some(outcome) = job(&session).transpose()
            {
                owner.report(Event::Finished { session, work, outcome });
            }
        };
        let queue = match work {
            Work::Flush => &self.flushes,
            Work::Merge(thread) => &self.merges[thread],
        };
        // The threads stop only after every session has ended.
        let _ = queue.send(Task::Run(Box::new(task)));
    }

    /// Asks for one [`Event::Tick`] on every loop within about a second.
    pub fn tick_soon(&self) {
        let _ = self.janitor.0.send(Task::TickSoon);
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        for worker in self.0.drain(..) {
            let _ = worker.tasks.send(Task::Stop);
            if worker.thread.join().is_err() {
                tracing::error!("a storage thread panicked");
            }
        }
    }
}
