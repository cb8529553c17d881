//! Visits a database's keys in row order, a bounded page at a time.

use std::ops::Range;

use storage::Direction;

use crate::database::Database;
use crate::rows::{self, Position, Record};

/// However many rows are asked for, a page ends soon after either of these.
pub(crate) const MAX_PAGE_ROWS: usize = 10_000;
const MAX_PAGE_BYTES: usize = 8 << 20;

#[derive(Debug, Default)]
pub(crate) struct Page {
    /// Counts expired keys too.
    pub rows_seen: usize,
    /// The position of the first key that was not visited. It is above that of every key that was.
    pub next: Option<Position>,
}

impl Database<'_> {
    /// Visits the live keys that the view holds in `span`, and deletes the expired ones among them.
    ///
    /// Stops after `max_rows`, which is at least 1, but never between keys of one position.
    pub fn walk(
        &mut self,
        span: Range<Position>,
        max_rows: usize,
        mut visit: impl FnMut(Position, &Record),
    ) -> storage::Result<Page> {
        let (db, now_ms, max_rows) = (self.index, self.now_ms(), max_rows.clamp(1, MAX_PAGE_ROWS));
        let (mut page, mut bytes_seen, mut last) = (Page::default(), 0, None);
        let (mut expired, mut damage) = (Vec::new(), None);
        for Range { start, end } in self.held_parts(span) {
            let (start, end) = (rows::key_bound(db, start), rows::key_bound(db, end));
            self.view.scan(&start[..]..&end[..], Direction::Forward, &mut |row_key, value| {
                let position = rows::position_in(row_key).unwrap_or_default();
                if (page.rows_seen >= max_rows || bytes_seen >= MAX_PAGE_BYTES) && last != Some(position) {
                    page.next = Some(position);
                    return false;
                }
                last = Some(position);
                page.rows_seen += 1;
                bytes_seen += row_key.len() + value.len();
                match Record::decode(row_key, value) {
                    Ok(record) if record.is_expired(now_ms) => {
                        expired.push(record.name.to_vec());
                    }
                    Ok(record) => visit(position, &record),
                    Err(error) => damage = Some(error),
                }
                damage.is_none()
            })?;
            damage.take().map_or(Ok(()), Err)?;
            if page.next.is_some() {
                break;
            }
        }
        for name in expired {
            self.find(&name)?;
        }
        Ok(page)
    }

    /// The name of a key at `position`, expired or not.
    pub fn name_at(&mut self, position: Position) -> storage::Result<Option<Vec<u8>>> {
        let (start, end) = (rows::key_bound(self.index, position), rows::key_bound(self.index, position + 1));
        let mut name = None;
        self.view.scan(&start[..]..&end[..], Direction::Forward, &mut |row_key, value| {
            name = Some(Record::decode(row_key, value).map(|record| record.name.to_vec()));
            false
        })?;
        name.transpose()
    }

    fn held_parts(&self, span: Range<Position>) -> Vec<Range<Position>> {
        let held = self.view.arcs().ranges().map(rows::positions);
        held.map(|arc| arc.start.max(span.start)..arc.end.min(span.end))
            .filter(|part| !part.is_empty())
            .collect()
    }
}
