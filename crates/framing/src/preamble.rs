//! The first bytes of a connection. They are in the clear, so that a mismatch can be named.

use bytes::{Buf, BufMut};

const MAGIC: &[u8; 8] = b"RINGLINK";
/// The version of the handshake and the framing.
const LINK_FORMAT: u32 = 1;
pub const PREAMBLE_BYTES: usize = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preamble {
    /// Of the link, and of the messages on it.
    pub formats: (u32, u32),
    pub has_key: bool,
}

impl Preamble {
    pub fn new(message_format: u32, has_key: bool) -> Self {
        Self { formats: (LINK_FORMAT, message_format), has_key }
    }

    pub fn encode(self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(self.formats.0);
        bytes.put_u32_le(self.formats.1);
        bytes.put_u8(self.has_key.into());
        bytes
    }

    /// `None` if the other side speaks another protocol.
    pub fn decode(bytes: &[u8; PREAMBLE_BYTES]) -> Option<Self> {
        let mut fields = bytes.strip_prefix(MAGIC)?;
        Some(Self { formats: (fields.get_u32_le(), fields.get_u32_le()), has_key: fields.get_u8() != 0 })
    }
}
