//! The driver of one node: it hands inputs in, runs turns, and carries outputs out.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::channel::{mpsc, oneshot};
use protocol::{
    Answer, ClientAction, ClientId, ClusterId, MAIN_WORKER, Refusal, Request, RequestId, VersionRange,
    worker_of_client,
};
use volume::{Catalog, Io, IoResult, VolumeKey};
use worker::{Fault, Node, Output, Post, Worker};

use super::network::LinkId;
use super::{Crash, MachineId, World, machine_named};

/// More turns than this at one instant are a busy loop. A transaction among one node's groups takes two for
/// each row that it fetches.
const MAX_TURNS_AT_ONCE: u32 = 5_000;
/// Inputs that come within this time may share a turn.
const WAKE_US: u64 = 60;
/// Other work takes no time, but an endless script must let the clock move.
const SCRIPT_SLICE_US: u64 = 125;
const STALLED_SYNC_RETRY_US: u64 = 5_000;

type Input = Box<dyn FnOnce(&mut Process) -> Result<(), Fault>>;

/// The event loop of one worker.
#[derive(Default)]
pub(super) struct EventLoop {
    pub inbox: Vec<Input>,
    next_turn_us: Option<u64>,
    /// When the last turn ran, and how many ran then.
    turns: (u64, u32),
    /// When its last post to each other worker arrives.
    posted_us: BTreeMap<usize, u64>,
}

pub(super) struct Process {
    pub node: Node,
    other_workers: Vec<Worker>,
    pub loops: Vec<EventLoop>,
    incarnation: u64,
    pub paused: bool,
    pub stopping: bool,
    /// The batch that is being synced, and those that wait to be joined for the next sync, each with its worker.
    pub writing: Option<Bytes>,
    unwritten: Vec<(usize, Bytes)>,
    /// How it ends in its next sync of the log.
    pub doom: Option<Crash>,
    pub heartbeat: Bytes,
    pub cluster: Option<ClusterId>,
    /// What it offers in a handshake: those of its build, from the cluster version on.
    pub versions: VersionRange,
    pub dialled: BTreeSet<MachineId>,
    pub links: BTreeMap<MachineId, LinkId>,
    clients: BTreeMap<ClientId, mpsc::UnboundedSender<Bytes>>,
    requests: BTreeMap<RequestId, oneshot::Sender<Result<Answer, Refusal>>>,
    block_io: BTreeMap<u64, oneshot::Sender<IoResult>>,
}

impl Process {
    pub fn new(node: Node, other_workers: Vec<Worker>, incarnation: u64, versions: VersionRange) -> Self {
        Self {
            node,
            loops: (0..=other_workers.len()).map(|_| EventLoop::default()).collect(),
            other_workers,
            incarnation,
            paused: false,
            stopping: false,
            writing: None,
            unwritten: Vec::new(),
            doom: None,
            heartbeat: Bytes::new(),
            cluster: None,
            versions,
            dialled: BTreeSet::new(),
            links: BTreeMap::new(),
            clients: BTreeMap::new(),
            requests: BTreeMap::new(),
            block_io: BTreeMap::new(),
        }
    }

    fn worker(&mut self, index: usize) -> &mut Worker {
        if index == MAIN_WORKER { &mut self.node.worker } else { &mut self.other_workers[index - 1] }
    }

    /// Returns when the next turn is due.
    fn turn(&mut self, index: usize, now: protocol::Now, outputs: &mut Vec<Output>) -> Result<u64, Fault> {
        std::mem::take(&mut self.loops[index].inbox).into_iter().try_for_each(|input| input(self))?;
        if index != MAIN_WORKER {
            let worker = self.worker(index);
            return worker.turn(now, outputs).map(|()| worker.next_turn_ms());
        }
        self.node.turn(now, outputs)?;
        for (tag, result) in self.node.take_finished_io() {
            drop(self.block_io.remove(&tag).expect("one result per I/O").send(result));
        }
        Ok(self.node.next_turn_ms())
    }
}

impl World {
    /// `None` while the machine is down.
    pub fn readiness(&self, id: MachineId) -> Option<protocol::Readiness> {
        Some(self.machines[id].process.as_ref()?.node.readiness().clone())
    }

    /// The stream of replies ends when the node closes the connection or dies.
    pub(crate) fn open_client(&mut self, id: MachineId) -> (ClientId, mpsc::UnboundedReceiver<Bytes>) {
        // Ids that rise by chance go to any worker.
        let (client, (sender, replies)) = (self.serial() * 12 + self.rng.u64(..12), mpsc::unbounded());
        if let Some(process) = &mut self.machines[id].process {
            process.clients.insert(client, sender);
            self.tell_worker_of(id, client, move |worker| {
                worker.client_opened(client, "client:1".into(), "node:1".into())
            });
        }
        (client, replies)
    }

    pub(crate) fn request(
        &mut self,
        id: MachineId,
        request: Request,
    ) -> oneshot::Receiver<Result<Answer, Refusal>> {
        let (request_id, (sender, answer)) = (self.serial(), oneshot::channel());
        if let Some(process) = &mut self.machines[id].process {
            process.requests.insert(request_id, sender);
            self.tell(id, move |node| node.request(request_id, request));
        }
        answer
    }

    /// What the machine's NVMe target would serve.
    pub(crate) fn catalog(&self, id: MachineId) -> Option<Catalog> {
        self.machines[id].process.as_ref()?.node.catalog_after(0)
    }

    pub(crate) fn start_io(
        &mut self,
        id: MachineId,
        volume: VolumeKey,
        io: Io,
    ) -> oneshot::Receiver<IoResult> {
        let (tag, (sender, result)) = (self.serial(), oneshot::channel());
        if let Some(process) = &mut self.machines[id].process {
            process.block_io.insert(tag, sender);
            self.tell(id, move |node| node.start_io(tag, volume, io));
        }
        result
    }

    /// Gives the node an input before its next turn, if it runs.
    pub(crate) fn tell(&mut self, id: MachineId, input: impl FnOnce(&mut Node) + 'static) {
        self.try_tell(id, |node| {
            input(node);
            Ok(())
        });
    }

    pub(super) fn try_tell(
        &mut self,
        id: MachineId,
        input: impl FnOnce(&mut Node) -> Result<(), Fault> + 'static,
    ) {
        self.give(id, MAIN_WORKER, Box::new(|process| input(&mut process.node)));
    }

    pub(crate) fn tell_worker_of(
        &mut self,
        id: MachineId,
        client: ClientId,
        input: impl FnOnce(&mut Worker) + 'static,
    ) {
        // The process that had the client may have ended. Its successor ignores what concerns an unknown one.
        let Some(process) = &self.machines[id].process else { return };
        let index = worker_of_client(client, process.loops.len());
        self.give(
            id,
            index,
            Box::new(move |process| {
                input(process.worker(index));
                Ok(())
            }),
        );
    }

    fn give(&mut self, id: MachineId, index: usize, input: Input) {
        if let Some(process) = &mut self.machines[id].process {
            process.loops[index].inbox.push(input);
            let delay_us = self.rng.u64(1..=WAKE_US);
            self.wake(id, index, delay_us);
        }
    }

    /// Schedules an event that lapses if the machine's present process ends first.
    pub(super) fn after_in_process(
        &mut self,
        id: MachineId,
        delay_us: u64,
        event: impl FnOnce(&mut World) + 'static,
    ) {
        let incarnation = self.incarnation(id);
        self.after(delay_us, move |world| {
            if incarnation.is_some() && world.incarnation(id) == incarnation {
                event(world);
            }
        });
    }

    pub(super) fn wake_all(&mut self, id: MachineId) {
        let workers = self.machines[id].process.as_ref().map_or(0, |process| process.loops.len());
        (0..workers).for_each(|index| self.wake(id, index, 0));
    }

    fn wake(&mut self, id: MachineId, index: usize, delay_us: u64) {
        let at_us = self.now_us + delay_us;
        let next_turn_us = &mut self.process(id).loops[index].next_turn_us;
        if next_turn_us.is_none_or(|next_us| at_us < next_us) {
            *next_turn_us = Some(at_us);
            self.after_in_process(id, delay_us, move |world| world.turn(id, index));
        }
    }

    pub(super) fn process(&mut self, id: MachineId) -> &mut Process {
        self.machines[id].process.as_mut().expect("the machine runs")
    }

    fn incarnation(&self, id: MachineId) -> Option<u64> {
        self.machines[id].process.as_ref().map(|process| process.incarnation)
    }

    fn turn(&mut self, id: MachineId, index: usize) {
        let (now_us, now) = (self.now_us, self.machines[id].now(self.now_us));
        let (was_damaged, shelf) = (self.machines[id].was_damaged, self.machines[id].shelf.clone());
        let process = self.process(id);
        let EventLoop { next_turn_us, turns, .. } = &mut process.loops[index];
        if next_turn_us.take_if(|at_us| *at_us == now_us).is_none() || process.paused {
            return;
        }
        shelf.set_time(now_us);
        *turns = (now_us, if turns.0 == now_us { turns.1 + 1 } else { 1 });
        assert!(turns.1 <= MAX_TURNS_AT_ONCE, "worker {index} of n{id} is in a busy loop at {now_us} µs");
        let span = tracing::info_span!("node", n = id, worker = index, ms = now.steady_ms).entered();
        let mut outputs = Vec::new();
        let due_ms =
            process.turn(index, now, &mut outputs).unwrap_or_else(|fault| panic!("n{id} stopped: {fault}"));
        let is_excused = was_damaged || shelf.has_reopened_destroyed();
        assert!(is_excused || process.node.damage_count() == 0, "n{id} finds damage on a sound disk");
        let stops =
            process.stopping && (0..process.loops.len()).all(|index| process.worker(index).can_stop());
        drop(span);
        outputs.into_iter().for_each(|output| self.carry_out(id, index, output));
        if stops {
            return self.crash(id, Crash::Kill);
        }
        let due_us = shelf.next_fetch_us(index).into_iter().fold(due_ms * 1000, u64::min);
        let work_us = if lua::is_busy() { SCRIPT_SLICE_US } else { 0 };
        self.wake(id, index, due_us.saturating_sub(now_us).max(work_us));
    }

    fn carry_out(&mut self, id: MachineId, index: usize, output: Output) {
        match output {
            Output::Send { to, message, urgent } => self.send(id, to, &message, urgent),
            Output::Heartbeat(heartbeat) => {
                self.process(id).heartbeat = heartbeat;
                self.send_heartbeats(id);
            }
            Output::Dial(addresses) => {
                self.process(id).dialled = addresses.iter().map(|address| machine_named(address)).collect();
            }
            Output::Joined(cluster, version) => {
                let process = self.process(id);
                (process.cluster, process.versions.oldest) = (Some(cluster), version);
            }
            Output::Client(client, ClientAction::Reply(bytes)) => {
                self.absorb(&bytes);
                self.note(format_args!(
                    "n{id} > client {client}: {}",
                    bytes[..bytes.len().min(200)].escape_ascii()
                ));
                self.process(id).clients.get(&client).map(|replies| replies.unbounded_send(bytes));
            }
            // Clients here send too little at a time to be paused.
            Output::Client(_, ClientAction::Resume) => {}
            Output::Client(client, ClientAction::Close | ClientAction::Abort) => {
                drop(self.process(id).clients.remove(&client))
            }
            Output::WriteLog(pieces) => self.write_log(id, index, pieces.concat().into()),
            Output::Post(to, post) => self.post(id, index, to, post),
            Output::ReleaseLog(segment) => self.machines[id].log.release_before(segment),
            Output::Job(job) => {
                let delay_us = self.draw(|tuning| &tuning.job_us);
                self.after_in_process(id, delay_us, move |world| {
                    let done = job();
                    world.give(id, index, Box::new(move |process| process.worker(index).job_done(done)));
                });
            }
            Output::Answer { request, result } => {
                let asker = self.process(id).requests.remove(&request).expect("one answer per request");
                drop(asker.send(result));
            }
        }
    }

    fn post(&mut self, id: MachineId, from: usize, to: usize, post: Post) {
        let (now_us, delay_us) = (self.now_us, self.draw(|tuning| &tuning.post_us));
        let at_us = self.process(id).loops[from].posted_us.entry(to).or_default();
        *at_us = (now_us + delay_us).max(*at_us);
        let delay_us = *at_us - now_us;
        let input: Input = Box::new(move |process| match to {
            MAIN_WORKER => process.node.receive_post(post),
            _ => process.worker(to).receive_post(post),
        });
        self.after_in_process(id, delay_us, move |world| world.give(id, to, input));
    }

    fn write_log(&mut self, id: MachineId, index: usize, batch: Bytes) {
        self.absorb(&batch);
        let unwritten = &mut self.process(id).unwritten;
        assert!(unwritten.iter().all(|(worker, _)| *worker != index), "n{id} writes two batches at once");
        unwritten.push((index, batch));
        self.start_sync(id);
    }

    fn start_sync(&mut self, id: MachineId) {
        let process = self.process(id);
        if process.writing.is_some() || process.unwritten.is_empty() {
            return;
        }
        let (mut joined, mut parts) = (Vec::new(), Vec::new());
        for (index, batch) in process.unwritten.drain(..) {
            parts.push((index, joined.len() as u32));
            joined.extend_from_slice(&batch);
        }
        process.writing = Some(joined.into());
        let delay_us = self.draw(|tuning| &tuning.sync_us);
        self.after_in_process(id, delay_us, move |world| world.finish_sync(id, parts));
    }

    fn finish_sync(&mut self, id: MachineId, parts: Vec<(usize, u32)>) {
        if self.machines[id].log_stalled {
            return self
                .after_in_process(id, STALLED_SYNC_RETRY_US, move |world| world.finish_sync(id, parts));
        }
        if let Some(crash) = self.process(id).doom {
            return self.crash(id, crash);
        }
        let batch = self.process(id).writing.take().expect("a batch is being written");
        let position = self.machines[id].log.append(batch, self.tuning.segment_bytes);
        for (index, offset) in parts {
            self.give(
                id,
                index,
                Box::new(move |process| {
                    process.worker(index).log_synced(position, offset);
                    Ok(())
                }),
            );
        }
        self.start_sync(id);
    }
}
