//! What the [`crate::Runner`] needs of rows, besides what commands need.

use std::collections::BTreeMap;

use bytes::Bytes;
use commands::rows::KeyId;
use commands::{Event, ReadView, View};
use protocol::{Access, Caller, Halt, Wait, WriteSet};

/// A view that poses as all keys of the cluster. When a command reaches beyond what it has, it interrupts the
/// command, and says what to do instead.
pub trait ReadKeyspace: ReadView {
    /// Whether a command may touch a key that it names.
    fn admit(&mut self, db: u8, key: &[u8], access: Access) -> Result<(), Halt>;
    /// Says whether the work that follows may be interrupted for taking too long. It may if its writes are held back.
    fn allow_interruption(&mut self, allowed: bool);
    /// Call before each command. One that finds rows on disk is interrupted for that only until its first write.
    ///
    /// Returns whether that is likely, and so its writes had better be held back.
    fn begin_command(&mut self) -> bool;
    /// Why a read was interrupted, or a call without a result could not be served.
    fn take_halt(&mut self) -> Option<Halt>;
    /// How much the current batch has cost so far, in bytes written or their like.
    fn spent_bytes(&self) -> usize;
    /// Whether the key is unchanged since `caller` began to watch it.
    fn is_watched(&mut self, key: KeyId, caller: Caller) -> storage::Result<bool>;
    /// Whether the key's next element is kept for a client that has waited longer. `is_changed` says that a write
    /// to the key is held back above this view.
    fn must_yield(&self, wait: Wait, is_changed: bool) -> bool;
}

pub trait Keyspace: ReadKeyspace + View {
    fn watch(&mut self, key: KeyId, caller: Caller);
    /// Joins the queue of the clients that wait for a key, or leaves it.
    fn wait(&mut self, wait: Wait, waits: bool);
    /// What was emitted and has not left yet.
    fn events(&mut self) -> &mut Vec<Event>;
    /// Like a put or a delete of each row, for so many that inserting them one by one would take long.
    fn write_many(&mut self, rows: Rows);
}

/// `None` deletes a row.
pub type Rows = BTreeMap<Bytes, Option<Bytes>>;

/// From so many rows on, a write set is moved as a whole.
const MANY_ROWS: usize = 1_000;

pub(crate) fn write_each(rows: Rows, view: &mut dyn Keyspace) {
    for (key, value) in rows {
        match value {
            Some(value) => view.put(key, value),
            None => view.delete(key),
        }
    }
}

pub fn apply_write_set(writes: WriteSet, keyspace: &mut dyn Keyspace) {
    // Joining comes first, so that a later command's write wakes the waiter.
    let waits = |joins| writes.waits.iter().filter(move |(_, waits)| *waits == joins);
    waits(true).for_each(|&(wait, _)| keyspace.wait(wait, true));
    writes.flushed.into_iter().for_each(|db| keyspace.flush(db));
    writes.layer.deleted.into_iter().for_each(|(start, end)| keyspace.delete_range(start..end));
    match writes.layer.rows {
        rows if rows.len() >= MANY_ROWS => keyspace.write_many(rows),
        rows => write_each(rows, keyspace),
    }
    writes.counts.into_iter().for_each(|((db, point), change)| keyspace.add_counts(db, point, change));
    writes.watches.into_iter().for_each(|(key, caller)| keyspace.watch(key, caller));
    waits(false).for_each(|&(wait, _)| keyspace.wait(wait, false));
    writes.events.into_iter().for_each(|event| keyspace.emit(event));
}
