//! The driver of one node: it hands inputs in, runs turns, and carries outputs out.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::channel::{mpsc, oneshot};
use protocol::{Answer, ClientAction, ClientId, ClusterId, Refusal, Request, RequestId, VersionRange};
use volume::{Catalog, Io, IoResult, VolumeKey};
use worker::{Fault, Node, Output};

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

type Input = Box<dyn FnOnce(&mut Node) -> Result<(), Fault>>;

pub(super) struct Process {
    pub node: Node,
    incarnation: u64,
    pub paused: bool,
    pub stopping: bool,
    /// The batch that is being synced.
    pub writing: Option<Bytes>,
    /// How it ends in its next sync of the log.
    pub doom: Option<Crash>,
    pub heartbeat: Bytes,
    pub cluster: Option<ClusterId>,
    /// What it offers in a handshake: those of its build, from the cluster version on.
    pub versions: VersionRange,
    pub dialled: BTreeSet<MachineId>,
    pub links: BTreeMap<MachineId, LinkId>,
    pub inbox: Vec<Input>,
    next_turn_us: Option<u64>,
    /// When the last turn ran, and how many ran then.
    turns: (u64, u32),
    clients: BTreeMap<ClientId, mpsc::UnboundedSender<Bytes>>,
    requests: BTreeMap<RequestId, oneshot::Sender<Result<Answer, Refusal>>>,
    block_io: BTreeMap<u64, oneshot::Sender<IoResult>>,
}

impl Process {
    pub fn new(node: Node, incarnation: u64, versions: VersionRange) -> Self {
        Self {
            node,
            incarnation,
            paused: false,
            stopping: false,
            writing: None,
            doom: None,
            heartbeat: Bytes::new(),
            cluster: None,
            versions,
            dialled: BTreeSet::new(),
            links: BTreeMap::new(),
            inbox: Vec::new(),
            next_turn_us: None,
            turns: (0, 0),
            clients: BTreeMap::new(),
            requests: BTreeMap::new(),
            block_io: BTreeMap::new(),
        }
    }
}

impl World {
    /// `None` while the machine is down.
    pub fn readiness(&self, id: MachineId) -> Option<protocol::Readiness> {
        Some(self.machines[id].process.as_ref()?.node.readiness().clone())
    }

    /// The stream of replies ends when the node closes the connection or dies.
    pub(crate) fn open_client(&mut self, id: MachineId) -> (ClientId, mpsc::UnboundedReceiver<Bytes>) {
        let (client, (sender, replies)) = (self.serial(), mpsc::unbounded());
        if let Some(process) = &mut self.machines[id].process {
            process.clients.insert(client, sender);
            self.tell(id, move |node| node.client_opened(client, "client:1".into(), "node:1".into()));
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
        if let Some(process) = &mut self.machines[id].process {
            process.inbox.push(Box::new(input));
            let delay_us = self.rng.u64(1..=WAKE_US);
            self.wake(id, delay_us);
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

    pub(super) fn wake(&mut self, id: MachineId, delay_us: u64) {
        let at_us = self.now_us + delay_us;
        let Some(process) = &mut self.machines[id].process else { return };
        if process.next_turn_us.is_none_or(|next_us| at_us < next_us) {
            process.next_turn_us = Some(at_us);
            self.after_in_process(id, delay_us, move |world| world.turn(id));
        }
    }

    pub(super) fn process(&mut self, id: MachineId) -> &mut Process {
        self.machines[id].process.as_mut().expect("the machine runs")
    }

    fn incarnation(&self, id: MachineId) -> Option<u64> {
        self.machines[id].process.as_ref().map(|process| process.incarnation)
    }

    fn turn(&mut self, id: MachineId) {
        let (now_us, now) = (self.now_us, self.machines[id].now(self.now_us));
        self.machines[id].shelf.set_time(now_us);
        let (was_damaged, shelf) = (self.machines[id].was_damaged, self.machines[id].shelf.clone());
        let process = self.process(id);
        if process.next_turn_us.take_if(|at_us| *at_us == now_us).is_none() || process.paused {
            return;
        }
        process.turns = (now_us, if process.turns.0 == now_us { process.turns.1 + 1 } else { 1 });
        assert!(process.turns.1 <= MAX_TURNS_AT_ONCE, "n{id} is in a busy loop at {now_us} µs");
        let span = tracing::info_span!("node", n = id, ms = now.steady_ms).entered();
        let (node, mut outputs) = (&mut process.node, Vec::new());
        let worked = process.inbox.drain(..).try_for_each(|input| input(node));
        worked
            .and_then(|()| node.turn(now, &mut outputs))
            .unwrap_or_else(|fault| panic!("n{id} stopped: {fault}"));
        let is_excused = was_damaged || shelf.has_reopened_destroyed();
        assert!(is_excused || node.damage_count() == 0, "n{id} finds damage on a sound disk");
        for (tag, result) in node.take_finished_io() {
            drop(process.block_io.remove(&tag).expect("one result per I/O").send(result));
        }
        let (due_us, stops) = (node.next_turn_ms() * 1000, process.stopping && node.can_stop());
        drop(span);
        outputs.into_iter().for_each(|output| self.carry_out(id, output));
        if stops {
            return self.crash(id, Crash::Kill);
        }
        let work_us = if lua::is_busy() { SCRIPT_SLICE_US } else { 0 };
        self.wake(id, due_us.saturating_sub(now_us).max(work_us));
    }

    fn carry_out(&mut self, id: MachineId, output: Output) {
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
            Output::WriteLog(pieces) => self.write_log(id, pieces.concat().into()),
            Output::ReleaseLog(segment) => self.machines[id].log.release_before(segment),
            Output::Job(job) => {
                let delay_us = self.draw(|tuning| &tuning.job_us);
                self.after_in_process(id, delay_us, move |world| {
                    let done = job();
                    world.try_tell(id, |node| node.job_done(done));
                });
            }
            Output::Answer { request, result } => {
                let asker = self.process(id).requests.remove(&request).expect("one answer per request");
                drop(asker.send(result));
            }
        }
    }

    fn write_log(&mut self, id: MachineId, batch: Bytes) {
        self.absorb(&batch);
        assert!(self.process(id).writing.replace(batch).is_none(), "n{id} writes two batches at once");
        let delay_us = self.draw(|tuning| &tuning.sync_us);
        self.after_in_process(id, delay_us, move |world| world.finish_sync(id));
    }

    fn finish_sync(&mut self, id: MachineId) {
        if self.machines[id].log_stalled {
            return self.after_in_process(id, STALLED_SYNC_RETRY_US, move |world| world.finish_sync(id));
        }
        if let Some(crash) = self.process(id).doom {
            return self.crash(id, crash);
        }
        let batch = self.process(id).writing.take().expect("a batch is being written");
        let position = self.machines[id].log.append(batch, self.tuning.segment_bytes);
        self.tell(id, move |node| node.log_synced(position));
    }
}
