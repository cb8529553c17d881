//! The rows by which a commit survives a change of leader. `docs/internals/row-format.md` lists them.

mod format_1;
mod home;
mod prepare;
mod slots;
mod write_set;

use bytes::Bytes;
use storage::StorageError;

pub use self::format_1::has_format_1_commit;
pub use self::home::BatchName;
pub(crate) use self::home::{Decision, HomeRecord, HomeRecords, Plan, Staging};
pub use self::prepare::locked_points;
pub(crate) use self::prepare::{PrepareRecord, PrepareRecords};

/// Rows to put, or with `None` to delete.
pub type RowChanges = Vec<(Bytes, Option<Bytes>)>;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the record of a transaction is malformed: {0}")]
    Malformed(#[from] postcard::Error),
}
