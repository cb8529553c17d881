//! Bounds on the work and the size of one answer.

use std::time::Duration;

/// A search that has found too little by then answers with what it has.
pub const SEARCH_BUDGET: Duration = Duration::from_millis(80);
/// What one scan of a search looks at. Few enough that other clients don't notice.
pub const SEARCH_STEP: usize = 2000;
/// A longer value or member is cut.
pub const SHOWN_VALUE_BYTES: usize = 64 << 10;
