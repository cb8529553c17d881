//! `KEYS` and the pieces of a backup, read off the event loop from a pinned snapshot.

use bytes::Bytes;
use commands::{packed, rows};
use protocol::{NodeId, Outcome, PinRead, Rpc, Ticket, op};
use replication::{ChunkCursor, Fault};

use crate::pins::Pin;

const PIECE_BYTES: usize = 1 << 20;

/// Its result goes back to the leader that made it.
pub type WalkJob = Box<dyn FnOnce() -> Result<WalkDone, Fault> + Send>;

pub struct WalkDone {
    pub origin: NodeId,
    pub ticket: Ticket,
    pub(crate) outcome: Outcome,
    /// The rows of keys that the walk took for expired, and the time by which it did.
    pub(crate) expired: Vec<Bytes>,
    pub(crate) now_ms: u64,
}

pub(crate) fn walk(origin: NodeId, ticket: Ticket, request: op::ListKeys, pin: Pin) -> WalkJob {
    Box::new(move || {
        let now_ms = pin.wall_ms;
        let found = commands::list_keys(
            pin.rows.lock().as_mut(),
            &pin.arcs,
            request.client.db,
            &request.pattern,
            now_ms,
        )?;
        Ok(WalkDone {
            origin,
            ticket,
            outcome: request.respond(found.listing),
            expired: found.expired_rows,
            now_ms,
        })
    })
}

pub(crate) fn read_pin(origin: NodeId, ticket: Ticket, request: op::ReadPin, pin: Pin) -> WalkJob {
    Box::new(move || {
        let (mut piece, mut cursor) =
            (Vec::new(), ChunkCursor::starting_at(request.from.as_deref().unwrap_or_default()));
        cursor.read_chunk(pin.rows.lock().as_mut(), PIECE_BYTES, |key, value| {
            if rows::place(key).is_some_and(|(_, point)| pin.arcs.contains(point)) {
                packed::push(key, value, &mut piece);
            }
        })?;
        let chunk =
            PinRead::Chunk { taken_by: pin.taken_by, rows: piece.into(), next: cursor.next_key().cloned() };
        Ok(WalkDone {
            origin,
            ticket,
            outcome: request.respond(chunk),
            expired: Vec::new(),
            now_ms: pin.wall_ms,
        })
    })
}
