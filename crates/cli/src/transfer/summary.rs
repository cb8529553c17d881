//! What a transfer says of its data at the end.

use std::time::{Duration, UNIX_EPOCH};

use backup_file::Contents;
use bytesize::ByteSize;
use serde::Serialize;

/// Describes a backup file.
#[derive(Serialize)]
pub struct Summary {
    keys: u64,
    volumes: usize,
    /// Of the rows, before compression.
    bytes: u64,
    pub file_bytes: u64,
    taken_at_ms: u64,
    pub checksum: String,
}

impl From<Contents> for Summary {
    fn from(contents: Contents) -> Self {
        let Contents { keys, volumes, row_bytes: bytes, file_bytes, taken_at_ms, checksum } = contents;
        Self { keys, volumes, bytes, file_bytes, taken_at_ms, checksum: format!("{checksum:016x}") }
    }
}

impl Summary {
    pub fn describe(&self) -> String {
        // The formatter fails after the year 9999.
        const LAST_MS: u64 = 253_402_300_799_999;
        let taken_at = UNIX_EPOCH + Duration::from_millis(self.taken_at_ms.min(LAST_MS));
        let (size, taken_at) = (ByteSize(self.bytes), humantime::format_rfc3339_seconds(taken_at));
        let volumes = match self.volumes {
            0 => String::new(),
            1 => " and 1 volume".into(),
            count => format!(" and {count} volumes"),
        };
        format!("{}{volumes} ({size}) as of {taken_at}", key_count(self.keys))
    }
}

pub fn key_count(keys: u64) -> String {
    format!("{keys} {}", if keys == 1 { "key" } else { "keys" })
}
