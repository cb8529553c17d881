//! How far a group has read, in entries. Deletions make that unknown in just the cases where they do in Redis.

use super::group::Group;
use super::id::{Edge, Id};
use super::stream::{History, Stream};
use crate::database::Database;
use crate::failure::Outcome;

pub(super) struct Progress {
    history: History,
    length: i64,
    /// Zero if the stream is empty.
    pub first_id: Id,
}

impl Progress {
    pub fn of(db: &mut Database, stream: &Stream) -> Outcome<Self> {
        let first_id = stream.edge_id(db, Edge::First)?.unwrap_or_default();
        Ok(Self { history: stream.history, length: stream.len() as i64, first_id })
    }

    /// Moves the group on to the entry after its last one.
    pub fn advance(&self, group: &mut Group, id: Id) {
        let counted = self.trusted_count(group).filter(|_| group.last_id >= self.first_id);
        group.entries_read = counted.map(|count| count.saturating_add(1)).or_else(|| self.added_through(id));
        group.last_id = id;
    }

    /// How many entries the group has yet to read.
    pub fn lag(&self, group: &Group) -> Option<i64> {
        if self.history.entries_added == 0 {
            return Some(0);
        }
        let read = self.trusted_count(group).or_else(|| self.added_through(group.last_id))?;
        Some(self.history.entries_added.saturating_sub(read))
    }

    /// The group's own count, unless an entry ahead of it was deleted.
    fn trusted_count(&self, group: &Group) -> Option<i64> {
        let deleted = self.history.max_deleted_id;
        group.entries_read.filter(|_| self.length == 0 || deleted == Id::ZERO || deleted < group.last_id)
    }

    /// How many entries were ever added up to `id`. That is known only at the stream's ends.
    fn added_through(&self, id: Id) -> Option<i64> {
        let History { last_id, max_deleted_id, entries_added, .. } = self.history;
        if entries_added == 0 || (self.length == 0 && id <= last_id) {
            Some(entries_added)
        } else if id > last_id || (id != Id::ZERO && id < max_deleted_id) {
            None
        } else if id == last_id {
            Some(entries_added)
        } else {
            let is_known = id <= self.first_id && max_deleted_id < self.first_id;
            is_known.then(|| entries_added - self.length + i64::from(id == self.first_id))
        }
    }
}
