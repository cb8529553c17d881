//! Connecting a queue, authenticating it, and a controller's properties.

use super::controller::Controller;
use super::outputs::{Reply, Slot};
use super::{MAX_ADMIN_DATA_BYTES, MAX_QUEUES, Queue, QueueId, Target};
use crate::auth::{self, Body, Parties};
use crate::command::{Command, Connect, Parameter, fabrics, property};
use crate::pages::{VERSION, logs};
use crate::{DISCOVERY_NQN, QUEUE_ENTRIES, Status};

/// The largest queue, contiguous queues, 15 s to become ready, and the NVM command set.
const CAPABILITIES: u64 = (QUEUE_ENTRIES as u64 - 1) | 1 << 16 | 30 << 24 | 1 << 37;

impl From<Parameter> for Reply {
    fn from(parameter: Parameter) -> Self {
        Self { result: parameter.0, ..Status::INVALID_CONNECT_PARAMETER.into() }
    }
}

impl Target {
    pub(super) fn execute_fabrics(
        &mut self,
        slot: Slot,
        kind: u8,
        command: &Command,
        data: &[u8],
    ) -> Result<Option<Reply>, Status> {
        let queue = &self.queues[&slot.queue];
        let Some(controller) = queue.controller else {
            return match kind {
                fabrics::CONNECT => Ok(self.connect(slot, command, data).err()),
                _ => Err(Status::SEQUENCE_ERROR),
            };
        };
        let heard_ms = &mut self.controllers.get_mut(&controller).ok_or(Status::SEQUENCE_ERROR)?.heard_ms;
        if queue.is_admitted || queue.number == 0 {
            *heard_ms = self.now_ms;
        }
        match kind {
            fabrics::CONNECT => Err(Status::SEQUENCE_ERROR),
            fabrics::AUTHENTICATION_SEND | fabrics::AUTHENTICATION_RECEIVE => {
                self.authenticate(slot, controller, command, data)
            }
            _ if !queue.is_admitted => Err(Status::AUTHENTICATION_REQUIRED),
            fabrics::GET_PROPERTY if queue.number == 0 => self.property(controller, command).map(Some),
            fabrics::SET_PROPERTY if queue.number == 0 => self.set_property(controller, command).map(Some),
            _ => Err(Status::INVALID_OPCODE),
        }
    }

    /// `Err` is the response to a Connect that failed.
    fn connect(&mut self, slot: Slot, command: &Command, data: &[u8]) -> Result<(), Reply> {
        let record_format = command.dword(10) as u16;
        if record_format != 0 {
            return Err(Status::INCOMPATIBLE_FORMAT.into());
        }
        let connect = Connect::parse(command, data.try_into().map_err(|_| Status::INVALID_DATA_LENGTH)?)?;
        let Connect { queue_number: number, queue_entries: entries, .. } = connect;
        if !(2..=QUEUE_ENTRIES).contains(&entries) {
            return Err(Parameter::QUEUE_SIZE.into());
        }
        let id = if number == 0 {
            self.add_controller(slot.queue, connect)?
        } else {
            self.find_controller(&connect)?
        };
        let queue = self.queue_mut(slot);
        (queue.number, queue.entries, queue.controller) = (number, entries, Some(id));
        let controller = &self.controllers[&id];
        let result = u64::from(controller.id);
        if controller.volume.as_ref().is_some_and(|(_, volume)| volume.secret.is_some()) {
            self.outputs.respond(slot, Reply::result(result | Connect::MUST_AUTHENTICATE));
        } else {
            self.admit(slot, id, Reply::result(result));
        }
        Ok(())
    }

    fn add_controller(&mut self, queue: QueueId, connect: Connect) -> Result<QueueId, Reply> {
        if connect.controller_id != Connect::ANY_CONTROLLER {
            return Err(Parameter::CONTROLLER_ID.into());
        }
        let (volume, path_number) = match self.catalog.own_number.filter(|_| self.is_catalog_trusted) {
            _ if connect.subsystem == DISCOVERY_NQN => (None, self.catalog.own_number.unwrap_or(0)),
            // A host gives a path up for good if it is told that the volume does not exist.
            None => return Err(Status::CONTROLLER_BUSY.into()),
            Some(number) => {
                let found = self.catalog.volumes.iter().find(|(_, volume)| volume.nqn() == connect.subsystem);
                (Some(found.ok_or(Parameter::SUBSYSTEM)?.clone()), number)
            }
        };
        let id = self.free_controller_id(path_number, &connect.subsystem).ok_or(Status::CONTROLLER_BUSY)?;
        let mut controller = Controller::new(queue, id, self.queues[&queue].transport, connect, volume);
        (controller.heard_ms, controller.is_cut_off) = (self.now_ms, self.is_cut_off());
        if self.queues.len() + self.withheld_queues > MAX_QUEUES / 2 {
            (controller.most_io_queues, controller.allowed_io_queues) = (1, 1);
        }
        self.controllers.insert(queue, controller);
        Ok(queue)
    }

    /// Ids take turns, because a host may remember one that has ended. Strangers can't keep them all.
    fn free_controller_id(&mut self, path_number: u8, subsystem: &str) -> Option<u16> {
        let others = || self.controllers.values().filter(|other| other.subsystem == subsystem);
        let taken: Vec<_> = others().map(|other| other.id).collect();
        self.controllers_made += 1;
        let ids = (1..=u8::MAX).map(|low| u16::from_be_bytes([path_number, low]));
        let turn = self.controllers_made % ids.len();
        if let Some(id) = ids.clone().skip(turn).chain(ids).find(|id| !taken.contains(id)) {
            return Some(id);
        }
        let strangers =
            others().filter(|other| other.volume.is_none() || !self.queues[&other.admin_queue].is_admitted);
        let (oldest, id) = strangers.map(|other| (other.admin_queue, other.id)).min()?;
        self.close(oldest);
        Some(id)
    }

    fn find_controller(&self, connect: &Connect) -> Result<QueueId, Reply> {
        let is_named = |controller: &&Controller| {
            controller.id == connect.controller_id && controller.subsystem == connect.subsystem
        };
        let controller = self.controllers.values().find(is_named).ok_or(Parameter::CONTROLLER_ID)?;
        if controller.host != connect.host {
            Err(Parameter::HOST.into())
        } else if controller.volume.is_none() || connect.queue_number > controller.allowed_io_queues {
            Err(Parameter::QUEUE_NUMBER.into())
        } else if !controller.is_running() || controller.io_queues.contains_key(&connect.queue_number) {
            Err(Status::SEQUENCE_ERROR.into())
        } else {
            Ok(controller.admin_queue)
        }
    }

    /// Makes the queue one of its controller's, and responds to the command that completed that.
    fn admit(&mut self, slot: Slot, controller: QueueId, reply: Reply) {
        let queue = self.queue_mut(slot);
        let (number, was_admitted) = (queue.number, std::mem::replace(&mut queue.is_admitted, true));
        match self.controllers.get_mut(&controller) {
            _ if number == 0 || was_admitted => self.outputs.respond(slot, reply),
            Some(controller) if controller.is_running() && !controller.io_queues.contains_key(&number) => {
                controller.io_queues.insert(number, slot.queue);
                controller.welcome(slot, reply, &mut self.outputs);
            }
            _ => self.close(slot.queue),
        }
    }

    fn authenticate(
        &mut self,
        slot: Slot,
        controller: QueueId,
        command: &Command,
        data: &[u8],
    ) -> Result<Option<Reply>, Status> {
        let Controller { volume, host, subsystem, .. } = &self.controllers[&controller];
        let secret = volume.as_ref().and_then(|(_, volume)| volume.secret.as_ref());
        let secret = secret.filter(|_| command.dword(10) == auth::PROTOCOL).ok_or(Status::INVALID_FIELD)?;
        let bytes = command.dword(11) as usize;
        if bytes > MAX_ADMIN_DATA_BYTES {
            return Err(Status::INVALID_FIELD);
        }
        command.expect_buffer(bytes)?;
        let exchange = &mut self.queues.get_mut(&slot.queue).expect("it sent the command").exchange;
        if command.fabrics_kind() == Some(fabrics::AUTHENTICATION_SEND) {
            exchange.hear(data, &Parties { secret, host, subsystem });
            return Ok(Some(Reply::DONE));
        }
        let answer = exchange.take_answer().ok_or(Status::SEQUENCE_ERROR)?;
        let reply = Reply::data(logs::window(&answer.encode(), 0, bytes)?);
        match answer.body {
            Body::ControllerSuccess => self.admit(slot, controller, reply),
            Body::ControllerFailure(cause) => {
                tracing::debug!(?host, subsystem, ?cause, "an NVMe host failed to authenticate");
                self.outputs.respond(slot, reply);
                self.close(slot.queue);
            }
            _ => return Ok(Some(reply)),
        }
        Ok(None)
    }

    fn property(&self, controller: QueueId, command: &Command) -> Result<Reply, Status> {
        let (controller, is_wide) = (&self.controllers[&controller], command.dword(10) & 0b111 == 1);
        Ok(Reply::result(match (command.dword(11), is_wide) {
            (property::CAPABILITIES, true) => CAPABILITIES,
            (property::VERSION, false) => VERSION.into(),
            (property::CONFIGURATION, false) => controller.configuration.into(),
            (property::STATUS, false) => controller.status_property().into(),
            _ => return Err(Status::INVALID_FIELD),
        }))
    }

    fn set_property(&mut self, controller: QueueId, command: &Command) -> Result<Reply, Status> {
        let controller = self.controllers.get_mut(&controller);
        let controller = controller.filter(|_| command.dword(11) == property::CONFIGURATION);
        let controller = controller.ok_or(Status::INVALID_FIELD)?;
        controller.configuration = command.dword(12);
        self.may_attachments_differ = true;
        if !controller.is_enabled() {
            if let Some(request) = controller.event_request.take() {
                self.outputs.respond(request, Status::ABORTED.into());
            }
            controller.io_queues.clone().into_values().for_each(|id| self.close(id));
        }
        Ok(Reply::DONE)
    }

    fn queue_mut(&mut self, slot: Slot) -> &mut Queue {
        self.queues.get_mut(&slot.queue).expect("it sent the command")
    }
}
