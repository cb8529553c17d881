//! Rows packed end to end, as backups and `RL.LOAD` carry them. `docs/internals/backup.md` has the format.

use ids::ProtocolVersion;
use ring::Point;
use storage::MAX_ROW_KEY_BYTES;

use crate::rows::{self, KeyId, Kind, Record};
use crate::string_layout::Layout;
use crate::{MAX_KEY_BYTES, MAX_STRING_BYTES, blocks, code};

/// The lengths of a row's key and value.
const HEADER_BYTES: usize = 6;

/// Room for the largest row, after a few MiB of others.
pub const MAX_BYTES: usize = MAX_STRING_BYTES + MAX_KEY_BYTES + (7 << 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    pub db: u8,
    pub point: Point,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

pub fn push(key: &[u8], value: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(&(key.len() as u16).to_be_bytes());
    out.extend_from_slice(&(value.len() as u32).to_be_bytes());
    out.extend_from_slice(key);
    out.extend_from_slice(value);
}

/// Appends the row of a string.
pub fn push_string(db: u8, name: &[u8], payload: &[u8], expires_at_ms: Option<u64>, out: &mut Vec<u8>) {
    let record = Record { name, kind: Kind::STRING, expires_at_ms, has_members: false, payload };
    push(&rows::key_row(db, name), &record.encode_value(ProtocolVersion::BASE), out);
}

/// Ends after the first error. The rows are not [checked](Row::check).
pub fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = Result<Row<'_>, Malformed>> {
    std::iter::from_fn(move || {
        let rest = Some(std::mem::take(&mut bytes)).filter(|rest| !rest.is_empty())?;
        let Some((row, rest)) = split_row(rest) else { return Some(Err(Malformed)) };
        bytes = rest;
        Some(Ok(row))
    })
}

fn split_row(bytes: &[u8]) -> Option<(Row<'_>, &[u8])> {
    let (&[a, b, c, d, e, f], rest) = bytes.split_first_chunk::<HEADER_BYTES>()?;
    let (key, rest) = rest.split_at_checked(u16::from_be_bytes([a, b]).into())?;
    let (value, rest) = rest.split_at_checked(u32::from_be_bytes([c, d, e, f]) as usize)?;
    let (db, point) = rows::place(key).filter(|_| key.len() <= MAX_ROW_KEY_BYTES)?;
    (db <= code::FUNCTIONS).then_some((Row { db, point, key, value }, rest))
}

impl Row<'_> {
    /// Whether it is a key's own row, and not one of its members.
    pub fn is_key(&self) -> bool {
        KeyId::of_row(self.key).is_some()
    }

    /// Makes sure that commands can read the row and will find it by its name. Returns its expiry time.
    pub fn check(&self) -> Result<Option<u64>, Malformed> {
        if self.db == blocks::DATABASE {
            return blocks::volume_of_block(self.key, self.value).map(|_| None).ok_or(Malformed);
        }
        if code::is_code_row(self.key) {
            return code::is_sound(self.key, self.value).then_some(None).ok_or(Malformed);
        }
        if KeyId::of_member_row(self.key).is_some() {
            return Ok(None);
        }
        let record = Record::decode(self.key, self.value).map_err(|_| Malformed)?;
        let is_sound = record.name.len() <= MAX_KEY_BYTES
            && record.payload.len() <= MAX_STRING_BYTES
            && (record.kind != Kind::STRING || Layout::of(record.has_members, record.payload).is_some())
            && record.expires_at_ms.is_none_or(|at_ms| i64::try_from(at_ms).is_ok())
            && *rows::key_row(self.db, record.name) == *self.key;
        if is_sound { Ok(record.expires_at_ms) } else { Err(Malformed) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(bytes: &[u8]) -> Result<Vec<Option<u64>>, Malformed> {
        unpack(bytes).map(|row| row?.check()).collect()
    }

    #[test]
    fn strings_round_trip_and_a_cut_one_is_malformed() {
        let mut bytes = Vec::new();
        push_string(3, b"", b"v", Some(7), &mut bytes);
        let first_bytes = bytes.len();
        push_string(15, &[b'k'; 300], b"", None, &mut bytes);
        assert_eq!(check(&bytes), Ok(vec![Some(7), None]));
        for end in (1..bytes.len()).filter(|&end| end != first_bytes) {
            assert_eq!(check(&bytes[..end]), Err(Malformed), "cut at {end}");
        }
    }

    #[test]
    fn rows_that_no_command_could_have_written_are_malformed() {
        let good = rows::key_row(0, b"name");
        let renamed = [&good[..], b"!"].concat();
        let cases: [(&[u8], &[u8]); 9] = [
            (b"", b"\0"),
            (b"\0ownership", b"\0"),
            (&rows::key_row(16, b"name"), b"\0"),
            (&renamed, b"\0"),
            (&good, b""),
            (&good, b"\x80cut"),
            (&good, b"\x20no length"),
            (&good, b"\x20\xff\xff\xff\xff"),
            (b"\x02\0\0\0", b""),
        ];
        for (key, value) in cases {
            let mut bytes = Vec::new();
            push(key, value, &mut bytes);
            assert_eq!(check(&bytes), Err(Malformed), "{}", key.escape_ascii());
        }
    }
}
