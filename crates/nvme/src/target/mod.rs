//! Every controller of a node, whatever the transport.
//!
//! A queue is one connection. It belongs to a controller once it has sent Connect and has authenticated;
//! until then nothing that it does touches one of another queue.

mod admin;
mod claim;
mod controller;
mod fabrics;
mod io;
mod outputs;

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashMap;
use volume::{Catalog, Io, IoResult, MAX_TRANSFER_BYTES, VolumeId, VolumeKey};

use self::controller::Controller;
pub use self::outputs::{Action, IoTag};
use self::outputs::{Errand, Outputs, Reply, Slot};
use crate::auth::Exchange;
use crate::command::Command;
use crate::pages::Event;
use crate::{Status, Transport};

/// Never reused. A controller goes by the id of its admin queue.
pub type QueueId = u64;

/// Past this, a new queue pushes out one that uses no volume, or is turned away.
pub const MAX_QUEUES: usize = 1024;
/// Each locks memory that admitted hosts need.
const MAX_RDMA_STRANGERS: usize = 128;
/// The most data of a command that is no I/O.
const MAX_ADMIN_DATA_BYTES: usize = 8 << 10;
const ADMISSION_PATIENCE_MS: u64 = 30_000;
/// An election is over before hosts hear of it.
const INACCESSIBLE_AFTER_MS: u64 = 3_000;
const TICK_MS: u64 = 100;

struct Queue {
    transport: Transport,
    opened_ms: u64,
    /// What it connected as, and to which controller. Its size is 1 before that.
    number: u16,
    entries: usize,
    controller: Option<QueueId>,
    is_admitted: bool,
    exchange: Exchange,
    commands: usize,
}

/// What a connection needs of the [`Target`], which may be on another event loop.
pub trait Intake {
    fn serves_volume(&self, id: QueueId) -> bool;
    fn check_fetch(&self, id: QueueId, command: &Command) -> Result<(), Status>;
    fn submit(&mut self, id: QueueId, command: &Command, data: Result<Bytes, Status>);
    fn close(&mut self, id: QueueId);
}

#[derive(Default)]
pub struct Target {
    catalog: Catalog,
    /// Until then no host may connect: one that is told an old size shrinks its device, on all of its paths.
    is_catalog_trusted: bool,
    queues: HashMap<QueueId, Queue>,
    controllers: HashMap<QueueId, Controller>,
    /// Of [`MAX_QUEUES`], those that the node has no files or memory for. They count as in use.
    withheld_queues: usize,
    last_queue: QueueId,
    controllers_made: usize,
    outputs: Outputs,
    now_ms: u64,
    next_tick_ms: u64,
    unserved_since_ms: Option<u64>,
    /// What the caller was last told.
    attached: BTreeMap<VolumeId, u32>,
    may_attachments_differ: bool,
}

impl Target {
    pub fn with_max_queues(max_queues: usize) -> Self {
        Self { withheld_queues: MAX_QUEUES.saturating_sub(max_queues), ..Self::default() }
    }

    /// Ends the controllers of volumes that are gone, and tells the other hosts what has changed.
    pub fn set_catalog(&mut self, catalog: Catalog) {
        let old = std::mem::replace(&mut self.catalog, catalog);
        let new = &self.catalog;
        let mut ended = Vec::new();
        for (&id, controller) in &mut self.controllers {
            let Some((key, held)) = &mut controller.volume else {
                if (&old.volumes, &old.paths) != (&new.volumes, &new.paths) {
                    controller.announce(Event::DiscoveryChanged, &mut self.outputs);
                }
                continue;
            };
            match new.volumes.iter().find(|(known, _)| known == key && new.own_number == old.own_number) {
                None => ended.push(id),
                Some((_, volume)) if volume.blocks != held.blocks => {
                    held.blocks = volume.blocks;
                    controller.is_resized = true;
                    controller.announce(Event::Resized, &mut self.outputs);
                }
                Some(_) => {}
            }
        }
        ended.into_iter().for_each(|id| self.close(id));
    }

    pub fn catalog_version(&self) -> u64 {
        self.catalog.version
    }

    /// Lets time pass. `is_served` says whether every group has a leader within reach.
    pub fn advance(&mut self, now_ms: u64, is_served: impl FnOnce() -> bool) {
        self.now_ms = now_ms;
        if now_ms < self.next_tick_ms {
            return;
        }
        self.next_tick_ms = now_ms + TICK_MS;
        self.unserved_since_ms = if is_served() { None } else { self.unserved_since_ms.or(Some(now_ms)) };
        let is_cut_off = self.is_cut_off();
        self.is_catalog_trusted &= !is_cut_off;
        for controller in self.controllers.values_mut() {
            controller.set_cut_off(is_cut_off, &mut self.outputs);
        }
        let silent = self.controllers.iter().filter(|(_, controller)| controller.is_overdue(now_ms));
        let slow = self.strangers().filter(|(_, queue)| now_ms - queue.opened_ms > ADMISSION_PATIENCE_MS);
        let overdue: Vec<_> = silent.map(|(&id, _)| id).chain(slow.map(|(id, _)| id)).collect();
        overdue.into_iter().for_each(|id| self.close(id));
    }

    /// Asks whether the catalog's version is the latest, if this node has just started or was cut off.
    pub fn trust_catalog_if(&mut self, is_latest: impl FnOnce(u64) -> bool) {
        self.is_catalog_trusted = self.is_catalog_trusted || is_latest(self.catalog.version);
    }

    /// The I/O of controllers that have ended. No more of it should be carried out, and it needs no answer.
    pub fn take_abandoned_io(&mut self) -> Vec<IoTag> {
        std::mem::take(&mut self.outputs.abandoned)
    }

    /// The I/O to carry out. Each must be answered with [`Self::complete`].
    pub fn take_io(&mut self) -> impl Iterator<Item = (IoTag, VolumeKey, Io)> {
        self.outputs.io.drain(..)
    }

    pub fn complete(&mut self, tag: IoTag, result: IoResult) {
        let Some((controller, errand)) = self.outputs.errands.remove(&tag) else { return };
        let Some(controller) = self.controllers.get_mut(&controller) else { return };
        match errand {
            Errand::Claim(token) => controller.claimed(token, result, self.now_ms, &mut self.outputs),
            Errand::Command(slot, token) => controller.finish_io(slot, token, result, &mut self.outputs),
        }
    }

    /// How many controllers each volume has here, if that has changed since the last call.
    pub fn take_attachments(&mut self) -> Option<BTreeMap<VolumeId, u32>> {
        if !std::mem::take(&mut self.may_attachments_differ) {
            return None;
        }
        let mut attached = BTreeMap::new();
        for controller in self.controllers.values().filter(|controller| controller.is_running()) {
            controller.volume.iter().for_each(|(key, _)| *attached.entry(key.id).or_default() += 1);
        }
        (std::mem::replace(&mut self.attached, attached.clone()) != attached).then_some(attached)
    }

    /// `None` if there is no room.
    pub fn open(&mut self, transport: Transport) -> Option<QueueId> {
        let locking = || self.strangers().filter(|(_, queue)| queue.transport == Transport::Rdma);
        if transport == Transport::Rdma && locking().count() >= MAX_RDMA_STRANGERS {
            self.close(locking().map(|(id, _)| id).min()?);
        }
        if self.queues.len() + self.withheld_queues >= MAX_QUEUES {
            let discoverers = self.controllers.iter().filter(|(_, controller)| controller.volume.is_none());
            let oldest = self.strangers().map(|(id, _)| id).chain(discoverers.map(|(&id, _)| id)).min()?;
            self.close(oldest);
        }
        self.last_queue += 1;
        let queue = Queue {
            transport,
            opened_ms: self.now_ms,
            number: 0,
            entries: 1,
            controller: None,
            is_admitted: false,
            exchange: Exchange::default(),
            commands: 0,
        };
        self.queues.insert(self.last_queue, queue);
        Some(self.last_queue)
    }

    /// An admin queue takes its controller's other queues with it.
    pub fn close(&mut self, id: QueueId) {
        let Some(queue) = self.queues.remove(&id) else { return };
        self.outputs.actions.push_back(Action::Close(id));
        if let Some(controller) = self.controllers.remove(&id) {
            self.may_attachments_differ = true;
            self.outputs.abandon(id);
            controller.io_queues.into_values().for_each(|id| self.close(id));
        } else if let Some(controller) = queue.controller.and_then(|id| self.controllers.get_mut(&id))
            && controller.io_queues.get(&queue.number) == Some(&id)
        {
            controller.io_queues.remove(&queue.number);
            // The host may send that queue's writes again, and they must not be overtaken by their first tries.
            controller.resign(Status::PATH_IN_TRANSITION, &mut self.outputs);
        }
    }

    /// Whether the queue is one for I/O, and admitted. It stays so until it is closed.
    pub(crate) fn carries_io(&self, id: QueueId) -> bool {
        self.queues.get(&id).is_some_and(|queue| queue.is_admitted && queue.number > 0)
    }

    pub fn next_action(&mut self) -> Option<Action> {
        let mut action = self.outputs.actions.pop_front()?;
        if let Action::Respond { queue, completion, .. } = &mut action
            && let Some(queue) = self.queues.get(queue)
        {
            completion.queue_number = queue.number;
            completion.queue_head = (queue.commands % queue.entries) as u16;
        }
        Some(action)
    }

    /// `None` if the response is taken care of.
    fn execute(&mut self, slot: Slot, command: &Command, data: Bytes) -> Result<Option<Reply>, Status> {
        if command.buffer_bytes() > MAX_TRANSFER_BYTES || command.is_fused() {
            return Err(Status::INVALID_FIELD);
        }
        if let Some(kind) = command.fabrics_kind() {
            return self.execute_fabrics(slot, kind, command, &data);
        }
        let queue = &self.queues[&slot.queue];
        let controller = queue.controller.filter(|_| queue.is_admitted).ok_or(queue.refusal())?;
        let controller = self.controllers.get_mut(&controller).filter(|controller| controller.is_running());
        let controller = controller.ok_or(Status::SEQUENCE_ERROR)?;
        controller.heard_ms = self.now_ms;
        match queue.number {
            0 => controller.execute_admin(slot, command, &self.catalog, &mut self.outputs),
            _ => controller.execute_io(slot, command, data, &mut self.outputs),
        }
    }

    fn is_cut_off(&self) -> bool {
        self.unserved_since_ms.is_some_and(|since_ms| self.now_ms - since_ms >= INACCESSIBLE_AFTER_MS)
    }

    /// Queues that have yet to connect or to authenticate.
    fn strangers(&self) -> impl Iterator<Item = (QueueId, &Queue)> {
        self.queues.iter().filter(|(_, queue)| !queue.is_admitted).map(|(&id, queue)| (id, queue))
    }
}

impl Intake for Target {
    /// Anybody can open the other queues, so a transport holds little for those.
    fn serves_volume(&self, id: QueueId) -> bool {
        let controller =
            self.queues.get(&id).and_then(|queue| queue.controller.filter(|_| queue.is_admitted));
        controller
            .and_then(|id| self.controllers.get(&id))
            .is_some_and(|controller| controller.volume.is_some())
    }

    /// Whether a transport should fetch the command's data from the host. Strangers can't have much held.
    fn check_fetch(&self, id: QueueId, command: &Command) -> Result<(), Status> {
        match (self.queues.get(&id), command.buffer_bytes()) {
            (_, ..=MAX_ADMIN_DATA_BYTES) => Ok(()),
            (_, ..=MAX_TRANSFER_BYTES) if self.carries_io(id) => Ok(()),
            (Some(queue), _) if !queue.is_admitted => Err(queue.refusal()),
            _ => Err(Status::INVALID_FIELD),
        }
    }

    /// Takes a command with all of its data, or with why the transport could not get that.
    fn submit(&mut self, id: QueueId, command: &Command, data: Result<Bytes, Status>) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.commands = queue.commands.wrapping_add(1);
        let slot = Slot { queue: id, command_id: command.id() };
        match data.and_then(|data| self.execute(slot, command, data)) {
            Ok(None) => {}
            Ok(Some(reply)) => self.outputs.respond(slot, reply),
            Err(status) => self.outputs.respond(slot, status.into()),
        }
    }

    fn close(&mut self, id: QueueId) {
        Self::close(self, id);
    }
}

impl Queue {
    /// For commands that come before it is admitted.
    fn refusal(&self) -> Status {
        if self.controller.is_some() { Status::AUTHENTICATION_REQUIRED } else { Status::SEQUENCE_ERROR }
    }
}
