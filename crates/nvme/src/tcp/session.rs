//! The protocol of one connection, without its socket.

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;

use super::Outbox;
use super::pdu::{self, Fatal, Format, Parsed, Pdu, Transfer};
use crate::command::{Buffer, Command, Completion};
use crate::target::{Intake, QueueId};
use crate::{QUEUE_ENTRIES, Status};

/// How many may be under way for discovery, or before authentication.
const STRANGERS_COMMANDS: usize = 8;

/// A command whose data was asked for. Its id serves as the transfer's tag.
struct Fetch {
    command: Command,
    data: Vec<u8>,
    is_intact: bool,
}

pub struct Session {
    queue: QueueId,
    /// `None` until the host's first PDU.
    format: Option<Format>,
    input: BytesMut,
    pub outbox: Outbox,
    fetches: HashMap<u16, Fetch>,
    unanswered: usize,
}

impl Session {
    pub fn new(queue: QueueId) -> Self {
        Self {
            queue,
            format: None,
            input: BytesMut::new(),
            outbox: Outbox::default(),
            fetches: HashMap::default(),
            unanswered: 0,
        }
    }

    /// After an error, the connection must end once its outbox is written.
    pub fn receive(&mut self, bytes: &[u8], target: &mut impl Intake) -> Result<(), Fatal> {
        self.input.extend_from_slice(bytes);
        loop {
            let parsed = pdu::parse(&self.input, self.format.unwrap_or_default());
            let Some(parsed) = parsed.map_err(|fatal| self.terminate(fatal, self.input.clone().freeze()))?
            else {
                return Ok(());
            };
            if let Pdu::HostTermination(fatal) = parsed.pdu {
                return Err(fatal);
            }
            let whole = self.input.split_to(parsed.bytes).freeze();
            self.take(parsed, &whole, target).map_err(|fatal| self.terminate(fatal, whole))?;
        }
    }

    pub fn respond(&mut self, completion: Completion, data: Vec<Bytes>) {
        self.unanswered -= 1;
        if let bytes @ 1.. = data.iter().map(Bytes::len).sum::<usize>() as u32 {
            let transfer = Transfer { command_id: completion.command_id, tag: 0, offset: 0, bytes };
            self.outbox.push(&Pdu::ControllerData(transfer), data, self.format.unwrap_or_default());
        }
        self.send(&Pdu::Response(completion), Bytes::new());
    }

    fn take(&mut self, parsed: Parsed, whole: &Bytes, target: &mut impl Intake) -> Result<(), Fatal> {
        let data = whole.slice(parsed.data);
        match (parsed.pdu, self.format) {
            (Pdu::Initialize(format), None) => {
                self.format = Some(format);
                self.send(&Pdu::Initialized(Format { alignment: 0, ..format }), Bytes::new());
                Ok(())
            }
            (Pdu::Command(command), Some(_)) if self.has_room(target) => {
                self.unanswered += 1;
                self.take_command(command, Some(data).filter(|_| parsed.is_data_intact), target)
            }
            (Pdu::HostData(transfer), Some(_)) => {
                self.take_data(transfer, data, parsed.is_data_intact, target)
            }
            _ => Err(Fatal::OUT_OF_SEQUENCE),
        }
    }

    fn has_room(&self, target: &impl Intake) -> bool {
        self.unanswered < STRANGERS_COMMANDS
            || (self.unanswered < QUEUE_ENTRIES && target.serves_volume(self.queue))
    }

    /// `carried` is `None` if it was damaged on the way.
    fn take_command(
        &mut self,
        command: Command,
        carried: Option<Bytes>,
        target: &mut impl Intake,
    ) -> Result<(), Fatal> {
        let data = match (command.buffer(), carried) {
            (_, None) => Err(Status::TRANSIENT_TRANSPORT_ERROR),
            (Ok(Some(Buffer::InCapsule { offset })), Some(carried)) => {
                command.capsule_range(offset, carried.len()).map(|range| carried.slice(range))
            }
            (Ok(Some(Buffer::ByTransport)), _) if command.sends_data() => {
                match target.check_fetch(self.queue, &command) {
                    Ok(()) => return self.fetch(command),
                    Err(status) => Err(status),
                }
            }
            (Ok(Some(Buffer::ByTransport) | None), _) => Ok(Bytes::new()),
            (Ok(Some(Buffer::Keyed { .. })), _) => Err(Status::INVALID_DESCRIPTOR_TYPE),
            (Err(status), _) => Err(status),
        };
        target.submit(self.queue, &command, data);
        Ok(())
    }

    fn fetch(&mut self, command: Command) -> Result<(), Fatal> {
        let (id, bytes) = (command.id(), command.buffer_bytes() as u32);
        if self.fetches.insert(id, Fetch { command, data: Vec::new(), is_intact: true }).is_some() {
            return Err(Fatal::OUT_OF_SEQUENCE);
        }
        self.send(
            &Pdu::ReadyToTransfer(Transfer { command_id: id, tag: id, offset: 0, bytes }),
            Bytes::new(),
        );
        Ok(())
    }

    fn take_data(
        &mut self,
        transfer: Transfer,
        mut data: Bytes,
        is_intact: bool,
        target: &mut impl Intake,
    ) -> Result<(), Fatal> {
        let fetch = self.fetches.get_mut(&transfer.tag).filter(|_| transfer.tag == transfer.command_id);
        let fetch = fetch.ok_or(Fatal::invalid_field(10))?;
        let (received, expected) = (fetch.data.len() + data.len(), fetch.command.buffer_bytes());
        if transfer.offset as usize != fetch.data.len() || received > expected {
            return Err(Fatal::OUT_OF_RANGE);
        }
        fetch.is_intact &= is_intact;
        // Data that comes in one piece is not copied.
        if data.len() < expected {
            fetch.data.extend_from_slice(&data);
            if received < expected {
                return Ok(());
            }
            data = std::mem::take(&mut fetch.data).into();
        }
        let data = if fetch.is_intact { Ok(data) } else { Err(Status::TRANSIENT_TRANSPORT_ERROR) };
        target.submit(self.queue, &fetch.command, data);
        self.fetches.remove(&transfer.tag);
        Ok(())
    }

    fn terminate(&mut self, fatal: Fatal, cause: Bytes) -> Fatal {
        self.send(&Pdu::ControllerTermination(fatal), cause.slice_ref(pdu::offending_header(&cause)));
        fatal
    }

    fn send(&mut self, pdu: &Pdu, data: Bytes) {
        self.outbox.push(pdu, [data], self.format.unwrap_or_default());
    }
}
