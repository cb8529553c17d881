//! Rows that threads have looked up for the event loops, which then need not ask the files again.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use foldhash::HashMap;

use crate::disk::Version;

/// What a row costs besides its bytes.
const ROW_BYTES: usize = 128;

#[derive(Clone)]
pub enum FetchedRow {
    Value(Option<Bytes>),
    /// Only its blocks were brought into memory.
    TooLarge,
}

struct Entry {
    /// A row holds for these files alone, so no write can outdate it.
    version: Weak<Version>,
    key: Vec<u8>,
    row: FetchedRow,
}

#[derive(Default)]
pub struct FetchedRows {
    /// The newer first, by the subjects of their fetches.
    generations: [HashMap<u64, Entry>; 2],
    newer_bytes: usize,
}

impl FetchedRows {
    pub fn insert(
        &mut self,
        subject: u64,
        version: &Arc<Version>,
        key: Vec<u8>,
        row: FetchedRow,
        most_bytes: usize,
    ) {
        if self.newer_bytes >= most_bytes / 2 {
            self.generations.swap(0, 1);
            self.generations[0].clear();
            self.newer_bytes = 0;
        }
        let value_bytes = if let FetchedRow::Value(Some(value)) = &row { value.len() } else { 0 };
        self.newer_bytes += ROW_BYTES + key.len() + value_bytes;
        self.generations[0].insert(subject, Entry { version: Arc::downgrade(version), key, row });
    }

    pub fn get(&self, subject: u64, version: &Arc<Version>, key: &[u8]) -> Option<FetchedRow> {
        let entry = self.generations.iter().find_map(|entries| entries.get(&subject))?;
        (entry.version.as_ptr() == Arc::as_ptr(version) && entry.key == key).then(|| entry.row.clone())
    }
}
