//! The first bytes of a connection. They are in the clear, so that a mismatch can be named.
//!
//! Every build must be able to read them, so their layout never changes.

use bytes::{Buf, BufMut};
use ids::{ProtocolVersion, VersionRange};

const MAGIC: &[u8; 8] = b"RINGLINK";
pub const PREAMBLE_BYTES: usize = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Preamble {
    /// Nodes link only if their ranges meet.
    pub versions: VersionRange,
    pub has_key: bool,
}

impl Preamble {
    pub fn encode(self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u32_le(self.versions.oldest.0.into());
        bytes.put_u32_le(self.versions.newest.0.into());
        bytes.put_u8(self.has_key.into());
        bytes
    }

    /// `None` if the other side speaks another protocol.
    pub fn decode(bytes: &[u8; PREAMBLE_BYTES]) -> Option<Self> {
        let mut fields = bytes.strip_prefix(MAGIC)?;
        let mut version = || fields.get_u32_le().try_into().ok().map(ProtocolVersion);
        let versions = VersionRange { oldest: version()?, newest: version()? };
        Some(Self { versions, has_key: fields.get_u8() != 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_that_of_every_release() {
        let of_0_1_0 = Preamble { versions: VersionRange::only(ProtocolVersion(1)), has_key: false };
        let versions = VersionRange { oldest: ProtocolVersion(2), newest: ProtocolVersion(259) };
        for (preamble, bytes) in [
            (of_0_1_0, b"RINGLINK\x01\0\0\0\x01\0\0\0\0"),
            (Preamble { versions, has_key: true }, b"RINGLINK\x02\0\0\0\x03\x01\0\0\x01"),
        ] {
            assert_eq!(preamble.encode(), bytes);
            assert_eq!(Preamble::decode(bytes), Some(preamble));
        }
    }
}
