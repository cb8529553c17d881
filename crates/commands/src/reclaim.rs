//! Deletes expired keys that nobody reads.

use std::ops::RangeInclusive;

use ring::Point;

use crate::database::Database;
use crate::rows::{self, Position};
use crate::{DATABASES, View};

/// Where to go on. The default is the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReclaimCursor {
    db: u8,
    position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reclaimed {
    pub rows_seen: usize,
    /// `None` once all the points are done.
    pub resume: Option<ReclaimCursor>,
}

/// Deletes the expired keys at some points in every database, looking at about `row_budget` rows at most.
///
/// It notes the expiry of each key that it keeps. So forget what was noted for the points before the first
/// call, and not between calls.
pub fn reclaim_expired(
    view: &mut dyn View,
    from: &ReclaimCursor,
    points: RangeInclusive<Point>,
    row_budget: usize,
) -> storage::Result<Reclaimed> {
    let span = rows::positions(points);
    let mut rows_seen = 0;
    for db in from.db..DATABASES as u8 {
        if view.counts(db).expiring == 0 {
            continue;
        }
        let start = if db == from.db { from.position.max(span.start) } else { span.start };
        if rows_seen >= row_budget.max(1) {
            return Ok(Reclaimed { rows_seen, resume: Some(ReclaimCursor { db, position: start }) });
        }
        let mut kept = Vec::new();
        let page = Database { view, index: db, is_in_script: false }.walk(
            start..span.end,
            row_budget.saturating_sub(rows_seen),
            |position, record| {
                kept.extend(record.expires_at_ms.map(|at_ms| (rows::point_at(position), at_ms)));
            },
        )?;
        kept.into_iter().for_each(|(point, at_ms)| view.note_expiry(point, at_ms));
        rows_seen += page.rows_seen;
        if let Some(position) = page.next {
            return Ok(Reclaimed { rows_seen, resume: Some(ReclaimCursor { db, position }) });
        }
    }
    Ok(Reclaimed { rows_seen, resume: None })
}

/// Deletes a key if it has expired.
pub fn expire_if_due(view: &mut dyn View, db: u8, name: &[u8]) -> storage::Result<()> {
    Database { view, index: db, is_in_script: false }.find(name).map(drop)
}

/// The same, for the key whose row this is.
pub fn expire_row_if_due(view: &mut dyn View, row_key: &[u8]) -> storage::Result<()> {
    let (Some((db, _)), Some(value)) = (rows::place(row_key), view.get(row_key)?) else { return Ok(()) };
    expire_if_due(view, db, rows::Record::decode(row_key, &value)?.name)
}
