//! `KEYS`, run off the loop over a pinned snapshot.

use bytes::Bytes;
use commands::rows;
use protocol::{NodeId, Outcome, Ticket};
use replication::{Fault, Replica};

use super::pins::Pin;
use super::view::OverlayView;
use super::{LeaderContext, Leading};

/// Runs off the event loop. Its result goes to [`Leading::finish_walk`].
pub type WalkJob = Box<dyn FnOnce() -> Result<WalkDone, Fault> + Send>;

pub struct WalkDone {
    pub origin: NodeId,
    pub ticket: Ticket,
    outcome: Outcome,
    /// The rows of keys that the walk took for expired, and the time by which it did.
    expired: Vec<Bytes>,
    now_ms: u64,
}

pub(super) fn start(
    origin: NodeId,
    ticket: Ticket,
    db: u8,
    pattern: Bytes,
    mut pin: Pin,
    context: &mut LeaderContext,
) {
    let now_ms = pin.wall_ms;
    let walk = move || {
        let found = commands::list_keys(pin.rows.as_mut(), &pin.arcs, db, &pattern, now_ms)?;
        Ok(WalkDone {
            origin,
            ticket,
            outcome: Outcome::Keys(found.listing),
            expired: found.expired_rows,
            now_ms,
        })
    };
    context.walks.push(Box::new(walk));
}

impl Leading {
    /// Deletes what the walk left out as expired, so that no leader with a slower clock can revive it.
    pub fn finish_walk(&mut self, walk: WalkDone, replica: &mut Replica) -> Result<(), Fault> {
        let mut outcome = Outcome::Rejected;
        if let (Some(mut overlay), Some(shard)) = (replica.overlay(), &mut self.shard) {
            let mut view = OverlayView::new(&mut overlay, shard, walk.now_ms);
            for row in walk.expired {
                if rows::place(&row).is_some_and(|(_, point)| view.shard.is_free(point..=point)) {
                    commands::expire_row_if_due(&mut view, &row)?;
                }
            }
            view.finish()?;
            outcome = walk.outcome;
        }
        self.answer(walk.origin, walk.ticket, vec![outcome], replica.barrier(None));
        Ok(())
    }
}
