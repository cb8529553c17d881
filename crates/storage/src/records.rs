//! Helpers for those who make rows.

use bytes::Bytes;
use serde::Serialize;

/// The lowest key above `key`.
pub fn key_after(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}

pub fn record_bytes<T: Serialize>(record: &T) -> Bytes {
    postcard::to_stdvec(record).expect("records are plain data").into()
}
