//! The threads of the workers besides the main one.

use std::sync::mpsc;

use anyhow::{Context, Result};
use api::NodeHandle;
use nvme::Relay;
use process::threads;
use storage::LsmStores;
use wal::BackgroundReader;
use worker::{Output, Worker, WorkerSeed};

use super::event_loop::{EventLoop, Services};
use super::handle::Inbox;
use super::token::Source;
use super::{Input, MainInput};

pub struct WorkerParts {
    pub seed: WorkerSeed,
    pub inbox: Inbox,
    pub log_reader: BackgroundReader,
    pub stores: LsmStores,
}

/// Returns once the worker has opened its replicas.
pub fn start(parts: WorkerParts, services: Services) -> Result<()> {
    let (WorkerParts { seed, inbox, log_reader, stores }, (started, outcome)) = (parts, mpsc::channel());
    let relay = Relay::new(inbox.poll.registry(), |number| Source::Nvme(number).token())?;
    threads::spawn_event_loop(&format!("worker-{}", inbox.index), move || {
        let worker = match Worker::start(seed, Box::new(log_reader), Box::new(stores)) {
            Ok(worker) => worker,
            Err(fault) => return drop(started.send(Err(fault))),
        };
        drop(started.send(Ok(())));
        // Dropping the worker would wait for background work, which may hang on the very disk that failed.
        let thread = Box::leak(Box::new(WorkerThread {
            worker,
            event_loop: EventLoop::new(inbox, services),
            relay,
            outputs: Vec::new(),
        }));
        if let Err(failure) = thread.run() {
            thread.event_loop.services.handle.send(MainInput::Failure(failure));
        }
    })?;
    Ok(outcome.recv().context("a worker's thread has ended")??)
}

struct WorkerThread {
    worker: Worker,
    event_loop: EventLoop,
    relay: Relay,
    outputs: Vec<Output>,
}

impl WorkerThread {
    fn run(&mut self) -> Result<()> {
        while !self.event_loop.services.handle.has_ended() {
            let Self { worker, event_loop, relay, .. } = self;
            let due_ms = if relay.has_work() { 0 } else { worker.next_turn_ms() };
            event_loop.wait(event_loop.timeout(due_ms), worker, |source, event| {
                if let Source::Nvme(number) = source {
                    relay.note(number, event);
                }
            })?;
            event_loop.read_clients(worker);
            self.turn()?;
            if self.event_loop.write_log(&mut self.worker)? {
                self.turn()?;
            }
            self.event_loop.publish_done(&self.worker);
            if self.event_loop.keep_up() == Some(true) {
                self.outputs.shrink_to_fit();
            }
        }
        Ok(())
    }

    fn turn(&mut self) -> Result<()> {
        let Self { worker, event_loop, relay, outputs } = self;
        while let Ok(input) = event_loop.inputs.try_recv() {
            match input {
                Input::Nvme(batch) => relay.take(batch),
                input => event_loop.take(input, worker)?,
            }
        }
        if let Some(relayed) = relay.serve(&mut event_loop.scratch) {
            event_loop.services.handle.send(MainInput::Nvme(relayed));
        }
        let now = event_loop.services.handle.now();
        event_loop.now_ms = now.steady_ms;
        worker.turn(now, outputs)?;
        if !event_loop.services.handle.has_ended() {
            outputs.drain(..).for_each(|output| event_loop.perform(output, worker));
            event_loop.write_clients(worker);
        }
        Ok(())
    }
}
