//! Running clients' operations, within one group or across several.
//!
//! The same [`Runner`] does both. Only the [`Keyspace`] differs: a leader's own rows, or [`Staged`] writes over the
//! rows that a transaction has locked.

mod cost;
mod full_disk;
mod keyspace;
mod prefetch;
mod rights;
mod runner;
mod spread;
mod staged;

pub use self::cost::{PAUSE_ROWS, ROW_BYTES, rows_in};
pub use self::full_disk::{WriteRefusal, only_frees_room};
pub use self::keyspace::{Keyspace, ReadKeyspace, Rows, apply_write_set};
pub use self::prefetch::RowKeys;
pub use self::runner::Runner;
pub use self::spread::{Stretch, span, stretches};
pub use self::staged::Staged;
