//! What every event loop does for its worker: waiting, its clients' sockets, its batches of the log, and its jobs.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use anyhow::Result;
use bytes::Bytes;
use mio::event::Event;
use process::memory;
use protocol::{ClientAction, MAIN_WORKER};
use storage::Pressure;
use transport::Certificate;
use worker::{Output, Worker};

use super::clients::Clients;
use super::connection::Connection;
use super::handle::{Inbox, LoopState};
use super::jobs::Jobs;
use super::local_clients::{FIRST_LOCAL_ID, LocalClients};
use super::log::Log;
use super::poller::Poller;
use super::token::Source;
use super::{Handle, Input};

const READ_BYTES: usize = 256 << 10;
/// Also the longest that a loop sleeps, which keeps it from seeming stuck.
const UPKEEP_INTERVAL_MS: u64 = 1000;

/// What the loops of a node have in common.
#[derive(Clone)]
pub struct Services {
    pub handle: Handle,
    pub log: Arc<Log>,
    pub jobs: Arc<Jobs>,
    pub stores: Pressure,
    pub certificate: Option<Certificate>,
    pub may_spin: bool,
}

pub struct EventLoop {
    index: usize,
    pub services: Services,
    pub poller: Poller,
    pub inputs: Receiver<Input>,
    clients: Clients,
    local_clients: LocalClients,
    unwritten_batch: Option<Vec<Bytes>>,
    /// Every read goes through this one buffer.
    pub scratch: Box<[u8]>,
    /// The time of the latest turn.
    pub now_ms: u64,
    /// Whether the worker was told something since its last turn.
    needs_turn: bool,
    has_been_busy: bool,
    /// When the last upkeep was, and how long the loop has waited for events since.
    upkeep_ms: u64,
    waited: Duration,
}

impl EventLoop {
    pub fn new(Inbox { index, poll, inputs }: Inbox, services: Services) -> Self {
        Self {
            index,
            poller: Poller::new(poll, services.may_spin),
            inputs,
            clients: Clients::new(services.certificate.clone()),
            local_clients: LocalClients::default(),
            unwritten_batch: None,
            scratch: vec![0; READ_BYTES].into(),
            now_ms: 0,
            needs_turn: false,
            has_been_busy: false,
            upkeep_ms: services.handle.steady_ms(),
            waited: Duration::ZERO,
            services,
        }
    }

    /// How long the loop may wait, if the caller has nothing to do before `due_ms`.
    pub fn timeout(&self, due_ms: u64) -> Duration {
        let own = [(self.needs_turn || self.unwritten_batch.is_some()).then_some(0), self.clients.due_ms()];
        let due_ms =
            own.into_iter().flatten().fold(due_ms.min(self.upkeep_ms + UPKEEP_INTERVAL_MS), u64::min);
        let timeout = Duration::from_millis(due_ms.saturating_sub(self.services.handle.steady_ms()));
        let pause =
            self.services.stores.paused_until().map(|until| until.saturating_duration_since(Instant::now()));
        pause.map_or(timeout, |pause| timeout.min(Duration::from_millis(pause.as_millis() as u64)))
    }

    /// Takes the events of clients, and gives the others to the caller.
    pub fn wait(
        &mut self,
        timeout: Duration,
        worker: &mut Worker,
        mut on_event: impl FnMut(Source, &Event),
    ) -> io::Result<()> {
        match self.poller.wait(timeout, &self.services.handle.loops()[self.index].doorbell) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(()),
            waited => self.waited += waited?,
        }
        for event in &self.poller.events {
            match Source::of(event.token()) {
                Source::Waker => {}
                Source::Client(id) => self.clients.on_event(id, event, worker),
                source => on_event(source, event),
            }
        }
        Ok(())
    }

    pub fn read_clients(&mut self, worker: &mut Worker) {
        self.clients.read(&mut self.scratch, worker);
        self.publish_ended_connections();
    }

    pub fn take(&mut self, input: Input, worker: &mut Worker) -> Result<()> {
        match input {
            Input::Post(post) => worker.receive_post(post)?,
            Input::Client(id, socket, address) => {
                self.clients.admit(id, socket, address, self.poller.registry(), worker)
            }
            Input::Local(id, input) => self.local_clients.on_input(id, input, worker),
            Input::JobDone(done) => worker.job_done(done)?,
            Input::LogSynced(position, offset) => worker.log_synced(position, offset),
            Input::Main(_) | Input::Nvme(_) => unreachable!("the caller takes these itself"),
        }
        Ok(())
    }

    pub fn perform(&mut self, output: Output, worker: &mut Worker) {
        match output {
            Output::Client(client @ FIRST_LOCAL_ID.., ClientAction::Reply(bytes)) => {
                self.local_clients.reply(client, bytes, worker)
            }
            Output::Client(client @ FIRST_LOCAL_ID.., ClientAction::Close | ClientAction::Abort) => {
                self.local_clients.close(client, worker)
            }
            Output::Client(client, ClientAction::Reply(bytes)) => {
                self.has_been_busy = true;
                self.clients.update(client, |connection| connection.push(bytes));
            }
            Output::Client(client, ClientAction::Resume) => self.clients.update(client, Connection::resume),
            Output::Client(client, ClientAction::Close) => self.clients.update(client, Connection::close),
            Output::Client(client, ClientAction::Abort) => self.clients.abort(client),
            Output::Post(to, post) => self.services.handle.send_to(to, Input::Post(post)),
            Output::WriteLog(batch) => {
                self.has_been_busy = true;
                assert!(
                    self.unwritten_batch.replace(batch).is_none(),
                    "a worker has one batch out at a time"
                );
            }
            Output::Job(job) => self.services.jobs.start(self.index, job),
            _ => unreachable!("the main loop performs these itself"),
        }
    }

    /// Call last in every turn.
    pub fn write_clients(&mut self, worker: &mut Worker) {
        self.needs_turn = self.clients.write(worker, self.now_ms);
        self.publish_ended_connections();
        self.state().last_turn_ms.store(self.now_ms, Relaxed);
    }

    /// Returns whether the batch is synced already, so that another turn should follow at once.
    pub fn write_log(&mut self, worker: &mut Worker) -> Result<bool> {
        let Some(batch) = self.unwritten_batch.take() else { return Ok(false) };
        let position = self.services.log.write(self.index, batch, || worker.has_work_beside_syncs())?;
        Ok(position.inspect(|&position| worker.log_synced(position, 0)).is_some())
    }

    /// Tells the main loop when a node that is stopping has nothing left to do here.
    pub fn publish_done(&self, worker: &Worker) {
        let is_done = worker.can_stop() && !self.clients.has_unsent_replies();
        if self.state().is_done.load(Relaxed) != is_done {
            self.state().is_done.store(is_done, Relaxed);
            self.services.handle.wake(MAIN_WORKER);
        }
    }

    /// Now and then, measures how busy the loop is and gives back the memory that a burst of work left behind.
    ///
    /// If it did, returns whether the loop has been idle.
    pub fn keep_up(&mut self) -> Option<bool> {
        let elapsed_ms = self.now_ms.saturating_sub(self.upkeep_ms);
        (elapsed_ms >= UPKEEP_INTERVAL_MS).then(|| {
            let waited_percent = std::mem::take(&mut self.waited).as_micros() as u64 / 10 / elapsed_ms;
            self.state().busy_percent.store(99u64.saturating_sub(waited_percent) as u8, Relaxed);
            self.upkeep_ms = self.now_ms;
            let is_idle = !std::mem::take(&mut self.has_been_busy);
            memory::return_free(is_idle);
            is_idle
        })
    }

    fn publish_ended_connections(&mut self) {
        if let ended @ 1.. = self.clients.take_ended() {
            self.state().connections.fetch_sub(ended, Relaxed);
        }
    }

    fn state(&self) -> &LoopState {
        &self.services.handle.loops()[self.index]
    }
}
