//! Where the rows of some arcs lie.

use std::ops::Range;

use bytes::Bytes;
use commands::{code, rows};
use ring::Arcs;

/// With those of volumes and code.
pub(crate) const ALL_DATABASES: Range<u8> = 0..code::FUNCTIONS + 1;

/// The ranges that hold all rows of some databases at some arcs.
pub(crate) fn row_ranges(databases: Range<u8>, arcs: &Arcs) -> impl Iterator<Item = Range<Bytes>> + '_ {
    databases.flat_map(|db| arcs.ranges().flat_map(move |points| rows::ranges(db, points)))
}
