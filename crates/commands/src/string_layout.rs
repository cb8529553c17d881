//! Where a string's bytes are. `docs/internals/row-format.md` has the format.

use bytes::Bytes;

use crate::flags::Flags;
use crate::rows::{self, Kind, Record};
use crate::{Command, MAX_BITMAP_BYTES};

/// A longer string that is written whole gets a row for its bytes. Up to here a read of both at once is cheaper.
const MAX_INLINE_BYTES: usize = 16 << 10;
/// So much of such a string is in its key's row too, for those who list keys with the start of each value.
const PREVIEW_BYTES: usize = 128;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Layout<'a> {
    /// The key's payload is the string.
    Inline(&'a [u8]),
    /// One member row is the string.
    Separate {
        length: usize,
        preview: &'a [u8],
    },
    Chunked {
        length: usize,
    },
}

impl<'a> Layout<'a> {
    /// From the row of a string's key. `None` if that is malformed.
    pub fn of(has_members: bool, payload: &'a [u8]) -> Option<Self> {
        if !has_members {
            return Some(Self::Inline(payload));
        }
        let (length, preview) = payload.split_first_chunk()?;
        let length =
            Some(u32::from_be_bytes(*length) as usize).filter(|&length| length <= MAX_BITMAP_BYTES)?;
        match preview.len() {
            0 => Some(Self::Chunked { length }),
            PREVIEW_BYTES if length >= PREVIEW_BYTES => Some(Self::Separate { length, preview }),
            _ => None,
        }
    }
}

/// The payload of the key of a string that is written whole. `None` if the string is short enough to be that itself.
pub(crate) fn separate_payload(string: &[u8]) -> Option<Vec<u8>> {
    let payload = || [&(string.len() as u32).to_be_bytes(), &string[..PREVIEW_BYTES]].concat();
    (string.len() > MAX_INLINE_BYTES).then(payload)
}

/// The member row with a separate string's bytes has no suffix.
pub(crate) fn value_row(row_key: &[u8]) -> Bytes {
    Bytes::copy_from_slice(&rows::member_prefix(row_key))
}

/// The row that holds a key's bytes, if this is the key's own row and it holds a separate string.
pub fn value_row_of(row_key: &[u8], value: &[u8]) -> Option<Bytes> {
    rows::KeyId::of_row(row_key)?;
    let record = Record::decode(row_key, value).ok().filter(|record| record.kind == Kind::STRING)?;
    let is_separate = matches!(Layout::of(record.has_members, record.payload)?, Layout::Separate { .. });
    is_separate.then(|| value_row(row_key))
}

impl Command {
    /// Whether it is sure to want the bytes of the strings that it names.
    pub fn reads_strings(&self) -> bool {
        self.has(Flags::STRING) && self.has(Flags::READ | Flags::FETCHES) && !self.has(Flags::METADATA)
    }
}
