//! The keys of a request that names too many to fetch at once. They are fetched in pieces, as its commands reach them.

use bytes::Bytes;
use commands::rows::{KeyId, key_row};
use protocol::ClientRequests;

use super::row_cache::RowCache;

/// A piece is one round trip, and a short turn of each group's event loop.
pub(super) const PIECE_ROWS: usize = 2_048;
const MOST_SKIPPED_KEYS: usize = 64 * PIECE_ROWS;

#[derive(Default)]
pub(super) struct NamedKeys<'a> {
    databases: Vec<u8>,
    names: Vec<&'a [u8]>,
    /// How many of them have been in a piece.
    taken: usize,
    /// Sorted.
    next_piece: Vec<Bytes>,
}

impl<'a> NamedKeys<'a> {
    /// Returns the rows that must be fetched at the start: those that the requests carry in place of keys, and the keys
    /// of a command that first asks who else waits for them.
    pub fn add(&mut self, requests: &'a dyn ClientRequests) -> Vec<Bytes> {
        let mut first = Vec::new();
        requests.for_each_request(&mut |db, command, args| {
            if args.len() > PIECE_ROWS && command.rivalry(args).is_some() {
                return first.extend(command.keys(args).map(|key| Bytes::copy_from_slice(&key_row(db, key))));
            }
            self.names.extend(command.keys(args));
            self.databases.resize(self.names.len(), db);
            first.extend(command.packed_rows(args).map(|row| Bytes::copy_from_slice(row.key)));
        });
        first
    }

    pub fn is_one_piece(&self) -> bool {
        self.names.len() <= PIECE_ROWS
    }

    /// Leaves none.
    pub fn take_all(&mut self) -> impl Iterator<Item = Bytes> {
        let Self { databases, names, .. } = std::mem::take(self);
        databases.into_iter().zip(names).map(|(db, name)| Bytes::copy_from_slice(&key_row(db, name)))
    }

    pub fn rewind(&mut self) {
        (self.taken, self.next_piece) = (0, Vec::new());
    }

    /// The next piece, if it has the row that a command has missed. The first follows the last, for a command that
    /// goes over its keys twice.
    pub fn take_piece_with(&mut self, row_key: &[u8], cache: &RowCache) -> Option<Vec<Bytes>> {
        KeyId::of_row(row_key)?;
        if self.next_piece.is_empty() {
            if self.taken == self.names.len() && cache.has_overflowed() {
                self.taken = 0;
            }
            // Keys that come again may fill whole pieces, and the command would miss none of those.
            let end = self.names.len().min(self.taken + MOST_SKIPPED_KEYS);
            while self.next_piece.len() < PIECE_ROWS && self.taken < end {
                let row = key_row(self.databases[self.taken], self.names[self.taken]);
                self.next_piece.extend(cache.get(&row).is_none().then(|| Bytes::copy_from_slice(&row)));
                self.taken += 1;
            }
            self.next_piece.sort_unstable();
            self.next_piece.dedup();
        }
        self.next_piece.binary_search_by(|row| row[..].cmp(row_key)).ok()?;
        Some(std::mem::take(&mut self.next_piece))
    }
}
