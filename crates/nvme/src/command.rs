//! Commands and completions, which are the same on every transport.

use std::ops::Range;

use crate::fields::Fields;
use crate::{NAMESPACE, Status};

pub const COMMAND_BYTES: usize = 64;
pub const COMPLETION_BYTES: usize = 16;

/// Of an admin queue.
pub mod admin {
    pub const GET_LOG_PAGE: u8 = 0x02;
    pub const IDENTIFY: u8 = 0x06;
    pub const ABORT: u8 = 0x08;
    pub const SET_FEATURES: u8 = 0x09;
    pub const GET_FEATURES: u8 = 0x0a;
    pub const REQUEST_EVENT: u8 = 0x0c;
    pub const KEEP_ALIVE: u8 = 0x18;
}

/// Of an I/O queue.
pub mod io {
    pub const FLUSH: u8 = 0x00;
    pub const WRITE: u8 = 0x01;
    pub const READ: u8 = 0x02;
    pub const WRITE_ZEROES: u8 = 0x08;
    pub const DATASET_MANAGEMENT: u8 = 0x09;
    /// The bit of Dataset Management's dword 11.
    pub const DEALLOCATE: u32 = 1 << 2;
}

/// The types of [`fabrics::OPCODE`].
pub mod fabrics {
    pub const OPCODE: u8 = 0x7f;
    pub const SET_PROPERTY: u8 = 0x00;
    pub const CONNECT: u8 = 0x01;
    pub const GET_PROPERTY: u8 = 0x04;
    pub const AUTHENTICATION_SEND: u8 = 0x05;
    pub const AUTHENTICATION_RECEIVE: u8 = 0x06;
}

pub mod property {
    pub const CAPABILITIES: u32 = 0x00;
    pub const VERSION: u32 = 0x08;
    pub const CONFIGURATION: u32 = 0x14;
    pub const STATUS: u32 = 0x1c;
}

pub mod feature {
    pub const QUEUE_COUNT: u8 = 0x07;
    pub const EVENTS: u8 = 0x0b;
    pub const KEEP_ALIVE_TIMER: u8 = 0x0f;
}

/// Says in byte 1 that the data pointer is an SGL descriptor.
const USES_SGL: u8 = 0x40;
const DESCRIPTOR: usize = 24;
const IN_CAPSULE: u8 = 0x01;
const KEYED: u8 = 0x40;
const KEYED_WITH_INVALIDATE: u8 = 0x4f;
const BY_TRANSPORT: u8 = 0x5a;

/// Where a command's data is, or goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffer {
    /// Right after the command.
    InCapsule { offset: u64 },
    /// In PDUs of its own.
    ByTransport,
    /// In the host's memory.
    Keyed { address: u64, key: u32, invalidate: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command(pub [u8; COMMAND_BYTES]);

impl Command {
    pub fn new(opcode: u8) -> Self {
        Self([0; COMMAND_BYTES]).with(0, [opcode, USES_SGL])
    }

    pub fn fabrics(kind: u8) -> Self {
        Self::new(fabrics::OPCODE).with(4, [kind])
    }

    /// A read, a write or Write Zeroes, of 1 to 65,536 blocks.
    pub fn on_blocks(opcode: u8, blocks: Range<u64>) -> Self {
        let count = (blocks.end - blocks.start - 1) as u32;
        Self::new(opcode).with_dword(1, NAMESPACE).with(40, blocks.start.to_le_bytes()).with_dword(12, count)
    }

    pub fn with(mut self, offset: usize, bytes: impl AsRef<[u8]>) -> Self {
        self.0.set(offset, bytes);
        self
    }

    pub fn with_dword(self, index: usize, value: u32) -> Self {
        self.with(4 * index, value.to_le_bytes())
    }

    pub fn with_id(self, id: u16) -> Self {
        self.with(2, id.to_le_bytes())
    }

    pub fn with_buffer(self, bytes: usize, is_in_capsule: bool) -> Self {
        let kind = if is_in_capsule { IN_CAPSULE } else { BY_TRANSPORT };
        self.with(DESCRIPTOR + 8, (bytes as u32).to_le_bytes()).with(DESCRIPTOR + 15, [kind])
    }

    pub fn opcode(&self) -> u8 {
        self.0[0]
    }

    pub fn fabrics_kind(&self) -> Option<u8> {
        (self.opcode() == fabrics::OPCODE).then_some(self.0[4])
    }

    pub fn is_fused(&self) -> bool {
        self.0[1] & 0b11 != 0
    }

    pub fn id(&self) -> u16 {
        self.0.u16_at(2)
    }

    pub fn namespace(&self) -> u32 {
        self.dword(1)
    }

    pub fn dword(&self, index: usize) -> u32 {
        self.0.u32_at(4 * index)
    }

    /// Dword `index` and the one after it.
    pub fn qword(&self, index: usize) -> u64 {
        self.0.u64_at(4 * index)
    }

    /// Whether its data goes from the host to the controller.
    pub fn sends_data(&self) -> bool {
        self.fabrics_kind().unwrap_or(self.opcode()) & 0b11 == 0b01 && self.buffer_bytes() > 0
    }

    pub fn buffer_bytes(&self) -> usize {
        let length = self.0.u32_at(DESCRIPTOR + 8);
        let is_keyed = matches!(self.0[DESCRIPTOR + 15], KEYED | KEYED_WITH_INVALIDATE);
        (if is_keyed { length & 0xff_ffff } else { length }) as usize
    }

    /// `None` if the command has no data.
    pub fn buffer(&self) -> Result<Option<Buffer>, Status> {
        let address = self.0.u64_at(DESCRIPTOR);
        Ok(Some(match self.0[DESCRIPTOR + 15] {
            _ if self.buffer_bytes() == 0 => return Ok(None),
            IN_CAPSULE if self.sends_data() => Buffer::InCapsule { offset: address },
            BY_TRANSPORT => Buffer::ByTransport,
            kind @ (KEYED | KEYED_WITH_INVALIDATE) => {
                Buffer::Keyed { address, key: self.0.u32_at(DESCRIPTOR + 11), invalidate: kind != KEYED }
            }
            _ => return Err(Status::INVALID_DESCRIPTOR_TYPE),
        }))
    }

    /// Where its data lies among the `carried_bytes` that came with it.
    pub fn capsule_range(&self, offset: u64, carried_bytes: usize) -> Result<Range<usize>, Status> {
        let start = usize::try_from(offset).ok().filter(|&start| start <= carried_bytes);
        let start = start.ok_or(Status::INVALID_DATA_OFFSET)?;
        let end = start.checked_add(self.buffer_bytes()).filter(|&end| end <= carried_bytes);
        Ok(start..end.ok_or(Status::INVALID_DATA_LENGTH)?)
    }

    pub(crate) fn expect_buffer(&self, bytes: usize) -> Result<(), Status> {
        if self.buffer_bytes() == bytes { Ok(()) } else { Err(Status::INVALID_DATA_LENGTH) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub result: u64,
    pub queue_head: u16,
    pub queue_number: u16,
    pub command_id: u16,
    pub status: Status,
}

impl Completion {
    pub fn parse(bytes: &[u8; COMPLETION_BYTES]) -> Self {
        Self {
            result: bytes.u64_at(0),
            queue_head: bytes.u16_at(8),
            queue_number: bytes.u16_at(10),
            command_id: bytes.u16_at(12),
            status: Status(bytes.u16_at(14) >> 1),
        }
    }

    pub fn encode(&self) -> [u8; COMPLETION_BYTES] {
        let mut bytes = [0; COMPLETION_BYTES];
        bytes.set_u64(0, self.result);
        bytes.set_u16(8, self.queue_head);
        bytes.set_u16(10, self.queue_number);
        bytes.set_u16(12, self.command_id);
        bytes.set_u16(14, self.status.0 << 1);
        bytes
    }
}

/// A Connect command together with its data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Connect {
    /// 0 for the admin queue.
    pub queue_number: u16,
    pub queue_entries: usize,
    /// 0 for none.
    pub keep_alive_ms: u32,
    pub controller_id: u16,
    pub subsystem: String,
    pub host: String,
}

/// Says in a failed Connect's result which of its parameters is wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter(pub u64);

impl Parameter {
    const IN_DATA: u64 = 1 << 16;
    pub const QUEUE_NUMBER: Self = Self(42);
    pub const QUEUE_SIZE: Self = Self(44);
    pub const CONTROLLER_ID: Self = Self(Self::IN_DATA | 16);
    pub const SUBSYSTEM: Self = Self(Self::IN_DATA | 256);
    pub const HOST: Self = Self(Self::IN_DATA | 512);

    fn offset(self) -> usize {
        (self.0 & !Self::IN_DATA) as usize
    }
}

impl Connect {
    pub const DATA_BYTES: usize = 1024;
    /// The controller id with which an admin queue asks for a new controller.
    pub const ANY_CONTROLLER: u16 = 0xffff;
    /// Set in the result if the queue must authenticate.
    pub const MUST_AUTHENTICATE: u64 = 1 << 17;
    const MAX_NQN_BYTES: usize = 223;

    pub fn parse(command: &Command, data: &[u8; Self::DATA_BYTES]) -> Result<Self, Parameter> {
        let name = |parameter: Parameter| {
            let field = &data[parameter.offset()..][..=Self::MAX_NQN_BYTES];
            let name = std::ffi::CStr::from_bytes_until_nul(field).ok().and_then(|name| name.to_str().ok());
            name.filter(|name| !name.is_empty()).map(str::to_owned).ok_or(parameter)
        };
        Ok(Self {
            queue_number: command.0.u16_at(Parameter::QUEUE_NUMBER.offset()),
            queue_entries: usize::from(command.0.u16_at(Parameter::QUEUE_SIZE.offset())) + 1,
            keep_alive_ms: command.dword(12),
            controller_id: data.u16_at(Parameter::CONTROLLER_ID.offset()),
            subsystem: name(Parameter::SUBSYSTEM)?,
            host: name(Parameter::HOST)?,
        })
    }

    pub fn encode(&self) -> (Command, Vec<u8>) {
        let command = Command::fabrics(fabrics::CONNECT)
            .with(Parameter::QUEUE_NUMBER.offset(), self.queue_number.to_le_bytes())
            .with(Parameter::QUEUE_SIZE.offset(), ((self.queue_entries - 1) as u16).to_le_bytes())
            .with_dword(12, self.keep_alive_ms);
        let mut data = vec![0; Self::DATA_BYTES];
        data.set_u16(Parameter::CONTROLLER_ID.offset(), self.controller_id);
        data.set(Parameter::SUBSYSTEM.offset(), &self.subsystem);
        data.set(Parameter::HOST.offset(), &self.host);
        (command, data)
    }
}

/// One entry of Dataset Management's data.
pub const RANGE_BYTES: usize = 16;

/// The first block and the count of each range.
pub fn parse_ranges(data: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    data.as_chunks::<RANGE_BYTES>().0.iter().map(|range| (range.u64_at(8), range.u32_at(4).into()))
}

pub fn encode_range(blocks: &Range<u64>) -> [u8; RANGE_BYTES] {
    let mut range = [0; RANGE_BYTES];
    range.set_u32(4, (blocks.end - blocks.start) as u32);
    range.set_u64(8, blocks.start);
    range
}
