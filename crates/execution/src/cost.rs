//! What reading counts as, against the limits on a command's work.

/// What a row that is read counts as.
pub const ROW_BYTES: usize = 64;

/// How many rows a pause counts as.
pub const PAUSE_ROWS: usize = 100;

/// How many rows reading this value counts as. A row is read whole, however little of it is wanted.
pub fn rows_in(value: &[u8]) -> usize {
    1 + value.len() / 1024
}
