//! Scripts and functions as rows, in two databases that no client can select.
//!
//! A row here never changes or goes except by a flush of its database, which reaches every group. So a group
//! may keep a copy of any such row until its next flush.

use bytes::Bytes;
use lua::Digest;

use super::library;
use crate::rows::{self, RowKey};
use crate::{View, blocks};

/// A row for each script.
pub const SCRIPTS: u8 = blocks::DATABASE + 1;
/// One row with all libraries.
pub const FUNCTIONS: u8 = SCRIPTS + 1;

pub fn is_code_row(row_key: &[u8]) -> bool {
    matches!(rows::place(row_key), Some((SCRIPTS | FUNCTIONS, _)))
}

pub(super) fn script_row(digest: &Digest) -> RowKey {
    rows::member_prefix(&rows::key_row(SCRIPTS, digest))
}

pub(super) fn libraries_row() -> RowKey {
    rows::member_prefix(&rows::key_row(FUNCTIONS, b""))
}

/// Whether a command could have written this row.
pub(crate) fn is_sound(row_key: &[u8], value: &[u8]) -> bool {
    if *row_key == *libraries_row() {
        return library::is_sound(value);
    }
    value.len() <= lua::MAX_SOURCE_BYTES && *row_key == *script_row(&lua::digest_of(value))
}

pub(crate) fn put(view: &mut dyn View, row_key: &[u8], value: &[u8]) {
    if matches!(rows::place(row_key), Some((FUNCTIONS, _))) {
        view.flush(FUNCTIONS);
    }
    view.put(Bytes::copy_from_slice(row_key), Bytes::copy_from_slice(value));
}
