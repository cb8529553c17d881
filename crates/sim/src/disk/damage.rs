//! Where a flipped bit lies in a store, which decides who meets it. `verify` and the scrub meet them all.

use storage::{StorageError, StoreId};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// The next start meets it.
    Manifest,
    /// Any read meets it.
    AllRows,
    /// A read of one key in eight meets it, and so a command may get halfway. The number picks the keys.
    SomeRows(u8),
    /// Only background work meets it, at the next flush.
    HiddenRows,
}

impl Damage {
    pub fn random(rng: &mut fastrand::Rng) -> Self {
        let some_rows = Self::SomeRows(rng.u8(..));
        crate::shape::pick(rng, [Self::Manifest, Self::AllRows, some_rows, some_rows, Self::HiddenRows])
    }

    pub(super) fn spoils(self, key: &[u8]) -> bool {
        match self {
            Self::AllRows => true,
            Self::SomeRows(choice) => (xxh3_64(key) as u8 ^ choice).is_multiple_of(8),
            Self::Manifest | Self::HiddenRows => false,
        }
    }

    pub(super) fn error(self, store: StoreId) -> StorageError {
        StorageError::Damaged { path: format!("{store}-1.table").into(), cause: format!("{self:?}") }
    }
}
