//! `KEYS`, run off the event loop over a pinned snapshot.

use bytes::Bytes;
use protocol::{NodeId, Outcome, Rpc, Ticket, op};
use replication::Fault;

use crate::pins::Pin;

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

pub(crate) fn walk(origin: NodeId, ticket: Ticket, request: op::ListKeys, mut pin: Pin) -> WalkJob {
    Box::new(move || {
        let now_ms = pin.wall_ms;
        let found =
            commands::list_keys(pin.rows.as_mut(), &pin.arcs, request.client.db, &request.pattern, now_ms)?;
        Ok(WalkDone {
            origin,
            ticket,
            outcome: request.respond(found.listing),
            expired: found.expired_rows,
            now_ms,
        })
    })
}
