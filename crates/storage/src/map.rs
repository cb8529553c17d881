//! For stand-ins of a store, in tests and the simulation, whose rows are a map.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use bytes::Bytes;

use crate::{Direction, Visitor};

/// As [`crate::ReadRows::scan`] does. A range that ends before it starts is empty.
pub fn scan_map(
    rows: &BTreeMap<Bytes, Bytes>,
    range: Range<&[u8]>,
    direction: Direction,
    visit: &mut Visitor,
) {
    let bounds = (Bound::Included(range.start), Bound::Excluded(range.end.max(range.start)));
    let mut rows = rows.range::<[u8], _>(bounds);
    match direction {
        Direction::Forward => rows.all(|(key, value)| visit(key, value)),
        Direction::Backward => rows.rev().all(|(key, value)| visit(key, value)),
    };
}
