//! Rows that are spread over several groups.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use commands::rows;
use ring::{GroupId, Point, Ring};
use storage::Direction;

/// The part of a scan that falls to one arc of one group.
#[derive(Clone)]
pub struct Stretch {
    pub group: GroupId,
    pub points: RangeInclusive<Point>,
    pub rows: Range<Bytes>,
}

/// The database of a range of rows, and the points that it touches.
pub fn span(range: &Range<&[u8]>) -> Option<(u8, RangeInclusive<Point>)> {
    let (db, first) = rows::place(range.start)?;
    let Some((_, end)) = rows::place(range.end).filter(|&(end_db, _)| end_db == db) else {
        return Some((db, first..=Point::MAX));
    };
    // The end is exclusive, so one that is the very start of a point does not touch that point.
    let starts_point = end > first && rows::ranges(db, end..=end).any(|held| held.start == range.end);
    Some((db, first..=end - Point::from(starts_point)))
}

/// Cuts a range of one database's keys, or of one key's members, where its owner changes.
pub fn stretches(range: Range<&[u8]>, direction: Direction, ring: &Ring) -> Vec<Stretch> {
    let Some((db, (first, last))) = span(&range).map(|(db, points)| (db, points.into_inner())) else {
        return Vec::new();
    };
    let whole = Bytes::copy_from_slice(range.start)..Bytes::copy_from_slice(range.end);
    if first == last {
        return vec![Stretch { group: ring.owner(first), points: first..=last, rows: whole }];
    }
    let mut stretches = Vec::new();
    for (arc, group) in ring.ranges() {
        let points = first.max(*arc.start())..=last.min(*arc.end());
        let held = rows::ranges(db, arc)
            .map(|held| held.start.max(whole.start.clone())..held.end.min(whole.end.clone()));
        stretches.extend(held.filter(|rows| !rows.is_empty()).map(|rows| Stretch {
            group,
            points: points.clone(),
            rows,
        }));
    }
    if direction == Direction::Backward {
        stretches.reverse();
    }
    stretches
}
