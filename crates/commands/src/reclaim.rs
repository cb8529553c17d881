//! Deletes expired keys that nobody reads.

use crate::database::Database;
use crate::{View, rows};

/// Deletes a key if it has expired.
pub fn expire_if_due(view: &mut dyn View, db: u8, name: &[u8]) -> storage::Result<()> {
    Database { view, index: db, is_in_script: false }.find(name).map(drop)
}

/// The same, for the key whose row this is.
pub fn expire_row_if_due(view: &mut dyn View, row_key: &[u8]) -> storage::Result<()> {
    let (Some((db, _)), Some(value)) = (rows::place(row_key), view.get(row_key)?) else { return Ok(()) };
    expire_if_due(view, db, rows::Record::decode(row_key, &value)?.name)
}
