//! Rows that hold a replica's own records. Their keys start with a zero byte.

use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use storage::ReadRows;

use crate::fault::{Fault, Inconsistency};

/// No row key starts with 0xff.
pub const ALL_ROWS: Range<&[u8]> = b"\0".as_slice()..b"\xff".as_slice();

/// The index and term of the last applied entry.
pub(crate) const APPLIED_ROW: &[u8] = b"\0applied";
pub(crate) const MEMBERS_ROW: &[u8] = b"\0members";

pub fn read_record<T: DeserializeOwned>(rows: &mut dyn ReadRows, key: &[u8]) -> Result<Option<T>, Fault> {
    decode_record(key, rows.get(key)?)
}

pub fn decode_record<T: DeserializeOwned>(key: &[u8], value: Option<Bytes>) -> Result<Option<T>, Fault> {
    let unreadable = |_| Inconsistency::Row { key: key.to_vec() }.into();
    value.map(|value| postcard::from_bytes(&value).map_err(unreadable)).transpose()
}
