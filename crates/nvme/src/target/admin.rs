//! The commands of admin queues.

use volume::Catalog;

use super::controller::Controller;
use super::outputs::{Outputs, Reply, Slot};
use crate::command::{Command, admin, feature};
use crate::pages::{identify, log_page, logs};
use crate::{NAMESPACE, Status};

const NOT_ABORTED: u64 = 1;

const IDENTIFY_NAMESPACE: u8 = 0;
const IDENTIFY_CONTROLLER: u8 = 1;
const IDENTIFY_ACTIVE_NAMESPACES: u8 = 2;
const IDENTIFY_NAMESPACE_IDS: u8 = 3;
const IDENTIFY_COMMAND_SET: u8 = 6;

/// Bits of Get Log Page's dword 10.
const ONLY_GROUPS: u32 = 1 << 8;
const RETAIN_EVENT: u32 = 1 << 15;

impl Controller {
    pub fn execute_admin(
        &mut self,
        slot: Slot,
        command: &Command,
        catalog: &Catalog,
        out: &mut Outputs,
    ) -> Result<Option<Reply>, Status> {
        let reply = match command.opcode() {
            admin::KEEP_ALIVE => Some(Reply::DONE),
            admin::IDENTIFY => Some(Reply::data(self.identify(command)?)),
            admin::GET_LOG_PAGE => Some(Reply::data(self.read_log(command, catalog)?)),
            admin::GET_FEATURES => Some(Reply::result(self.feature(command)?.into())),
            admin::SET_FEATURES => Some(Reply::result(self.set_feature(command)?.into())),
            admin::ABORT => Some(Reply::result(NOT_ABORTED)),
            admin::REQUEST_EVENT if self.event_request.is_some() => {
                return Err(Status::TOO_MANY_EVENT_REQUESTS);
            }
            admin::REQUEST_EVENT => {
                self.event_request = Some(slot);
                self.confirm(out);
                None
            }
            _ => return Err(Status::INVALID_OPCODE),
        };
        self.deliver_event(out);
        Ok(reply)
    }

    fn identify(&self, command: &Command) -> Result<Vec<u8>, Status> {
        command.expect_buffer(identify::BYTES)?;
        let (volume, command_set) = (self.volume.as_ref().map(|(_, volume)| volume), command.dword(11) >> 24);
        Ok(match (command.dword(10) as u8, volume) {
            (IDENTIFY_CONTROLLER, _) => identify::controller(self.id, self.transport, volume),
            (IDENTIFY_NAMESPACE | IDENTIFY_NAMESPACE_IDS, Some(_)) if command.namespace() != NAMESPACE => {
                return Err(Status::INVALID_NAMESPACE);
            }
            (IDENTIFY_NAMESPACE, Some(volume)) => identify::namespace(volume),
            (IDENTIFY_NAMESPACE_IDS, Some(volume)) => identify::namespace_ids(volume),
            (IDENTIFY_ACTIVE_NAMESPACES, Some(_)) => identify::namespaces_after(command.namespace()),
            (IDENTIFY_COMMAND_SET, Some(_)) if command_set == 0 => identify::command_set_limits(),
            _ => return Err(Status::INVALID_FIELD),
        })
    }

    fn read_log(&mut self, command: &Command, catalog: &Catalog) -> Result<Vec<u8>, Status> {
        let (selector, offset) = (command.dword(10), command.qword(12));
        let dwords = u64::from(selector >> 16 | command.dword(11) << 16) + 1;
        let bytes = usize::try_from(4 * dwords).map_err(|_| Status::INVALID_FIELD)?;
        command.expect_buffer(bytes)?;
        let page = match (selector as u8, self.volume.is_some()) {
            _ if offset % 4 != 0 => return Err(Status::INVALID_FIELD),
            (log_page::DISCOVERY, false) => return logs::discovery(catalog, offset, bytes),
            (log_page::ERRORS, true) => logs::errors(),
            (log_page::HEALTH, true) => logs::health(),
            (log_page::FIRMWARE, true) => logs::firmware(),
            (log_page::CHANGED_NAMESPACES, true) => {
                let page = logs::changed_namespaces(self.is_resized);
                self.is_resized &= selector & RETAIN_EVENT != 0;
                page
            }
            (log_page::ANA, true) => {
                self.knows_ana = true;
                logs::ana(self.ana_state(), self.path_changes, selector & ONLY_GROUPS == 0)
            }
            _ => return Err(Status::INVALID_LOG_PAGE),
        };
        logs::window(&page, offset, bytes)
    }

    fn feature(&self, command: &Command) -> Result<u32, Status> {
        match command.dword(10) as u8 {
            // Once for submission queues and once for completion queues, counted from 0.
            feature::QUEUE_COUNT if self.volume.is_some() => {
                Ok(u32::from(self.allowed_io_queues - 1) * 0x1_0001)
            }
            feature::EVENTS => Ok(self.enabled_events),
            feature::KEEP_ALIVE_TIMER => Ok(self.keep_alive_ms),
            _ => Err(Status::INVALID_FIELD),
        }
    }

    fn set_feature(&mut self, command: &Command) -> Result<u32, Status> {
        let value = command.dword(11);
        match command.dword(10) as u8 {
            feature::QUEUE_COUNT if !self.io_queues.is_empty() => return Err(Status::SEQUENCE_ERROR),
            feature::QUEUE_COUNT if value as u16 == u16::MAX || value >> 16 == 0xffff => {
                return Err(Status::INVALID_FIELD);
            }
            feature::QUEUE_COUNT => self.allowed_io_queues = (value as u16).min(self.most_io_queues - 1) + 1,
            feature::EVENTS => self.enabled_events = value,
            feature::KEEP_ALIVE_TIMER => self.keep_alive_ms = value,
            _ => {}
        }
        self.feature(command)
    }
}
