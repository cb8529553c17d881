//! How a command ended.

use std::fmt;

/// The status field of a completion, without its phase bit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Status(pub u16);

const DO_NOT_RETRY: u16 = 0x4000;

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const INVALID_OPCODE: Self = Self(0x001 | DO_NOT_RETRY);
    pub const INVALID_FIELD: Self = Self(0x002 | DO_NOT_RETRY);
    pub const ABORTED: Self = Self(0x007);
    pub const INVALID_NAMESPACE: Self = Self(0x00b | DO_NOT_RETRY);
    pub const SEQUENCE_ERROR: Self = Self(0x00c | DO_NOT_RETRY);
    pub const INVALID_DATA_LENGTH: Self = Self(0x00f | DO_NOT_RETRY);
    pub const INVALID_DESCRIPTOR_TYPE: Self = Self(0x011 | DO_NOT_RETRY);
    pub const INVALID_DATA_OFFSET: Self = Self(0x016 | DO_NOT_RETRY);
    pub const TRANSIENT_TRANSPORT_ERROR: Self = Self(0x022);
    pub const BLOCK_OUT_OF_RANGE: Self = Self(0x080 | DO_NOT_RETRY);
    pub const CAPACITY_EXCEEDED: Self = Self(0x081 | DO_NOT_RETRY);
    pub const TOO_MANY_EVENT_REQUESTS: Self = Self(0x105 | DO_NOT_RETRY);
    pub const INVALID_LOG_PAGE: Self = Self(0x109 | DO_NOT_RETRY);
    pub const INCOMPATIBLE_FORMAT: Self = Self(0x180 | DO_NOT_RETRY);
    pub const CONTROLLER_BUSY: Self = Self(0x181);
    pub const INVALID_CONNECT_PARAMETER: Self = Self(0x182 | DO_NOT_RETRY);
    pub const AUTHENTICATION_REQUIRED: Self = Self(0x191 | DO_NOT_RETRY);
    /// After these two a host reads the ANA log, and sends the command again on the best path that it has.
    pub const PATH_INACCESSIBLE: Self = Self(0x302);
    pub const PATH_IN_TRANSITION: Self = Self(0x303);
}

impl fmt::Debug for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "NVMe status {:#x}", self.0)
    }
}
