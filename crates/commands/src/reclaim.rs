//! Deletes expired keys that nobody reads.

use ring::{POINTS_PER_SLOT, Point, SLOTS};

use crate::database::Database;
use crate::rows::{self, Position};
use crate::{DATABASES, View};

/// Where to go on within a slot. The default is its start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReclaimCursor {
    db: u8,
    position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reclaimed {
    pub rows_seen: usize,
    /// `None` once the slot is done.
    pub resume: Option<ReclaimCursor>,
}

/// Deletes the expired keys of one slot in every database, looking at about `row_budget` rows at most.
///
/// Each call notes the earliest expiry among the keys that it saw and kept. So forget what was noted for
/// the slot before its first call, and not between calls.
pub fn reclaim_expired(
    view: &mut dyn View,
    from: &ReclaimCursor,
    slot: u16,
    row_budget: usize,
) -> storage::Result<Reclaimed> {
    assert!(usize::from(slot) < SLOTS, "slot {slot} does not exist");
    let first_point = slot * POINTS_PER_SLOT as Point;
    let span = rows::positions(first_point..=first_point + (POINTS_PER_SLOT as Point - 1));
    let mut rows_seen = 0;
    for db in from.db..DATABASES as u8 {
        if view.counts(db).expiring == 0 {
            continue;
        }
        let start = if db == from.db { from.position.max(span.start) } else { span.start };
        if rows_seen >= row_budget.max(1) {
            return Ok(Reclaimed { rows_seen, resume: Some(ReclaimCursor { db, position: start }) });
        }
        let mut earliest: Option<(u64, Point)> = None;
        let mut database = Database { view, index: db };
        let page =
            database.walk(start..span.end, row_budget.saturating_sub(rows_seen), |position, record| {
                let expiry = record.expires_at_ms.map(|at_ms| (at_ms, rows::point_at(position)));
                earliest = earliest.into_iter().chain(expiry).min();
            })?;
        if let Some((at_ms, point)) = earliest {
            view.note_expiry(point, at_ms);
        }
        rows_seen += page.rows_seen;
        if let Some(position) = page.next {
            return Ok(Reclaimed { rows_seen, resume: Some(ReclaimCursor { db, position }) });
        }
    }
    Ok(Reclaimed { rows_seen, resume: None })
}

/// Deletes a key if it has expired.
pub fn expire_if_due(view: &mut dyn View, db: u8, name: &[u8]) -> storage::Result<()> {
    Database { view, index: db }.find(name).map(drop)
}

/// The same, for the key whose row this is.
pub fn expire_row_if_due(view: &mut dyn View, row_key: &[u8]) -> storage::Result<()> {
    let (Some((db, _)), Some(value)) = (rows::place(row_key), view.get(row_key)?) else { return Ok(()) };
    expire_if_due(view, db, rows::Record::decode(row_key, &value)?.name)
}
