//! The rows of the expiry index. `docs/internals/row-format.md` has the format.

use std::ops::Range;

use bytes::Bytes;
use commands::rows::RowKey;
use serde::{Deserialize, Serialize};

const PREFIX: &[u8] = b"\0due";

/// Says that a key may expire at some time. Only the key's row knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hint {
    pub at_ms: u64,
    pub row_key: RowKey,
}

/// Where a row of hints is within its generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place {
    /// The time of its first hint.
    pub at_ms: u64,
    pub serial: u64,
}

impl Place {
    pub const LAST: Self = Self { at_ms: u64::MAX, serial: u64::MAX };

    pub fn row_key(self, generation: u64) -> Bytes {
        let numbers = [generation, self.at_ms, self.serial].map(u64::to_be_bytes);
        [PREFIX, numbers.as_flattened()].concat().into()
    }

    pub fn of_row(row_key: &[u8]) -> Option<Self> {
        let ([_, at_ms, serial], []) = row_key.strip_prefix(PREFIX)?.as_chunks() else { return None };
        Some(Self { at_ms: u64::from_be_bytes(*at_ms), serial: u64::from_be_bytes(*serial) })
    }
}

/// The rows of all generations before this one.
pub(super) fn rows_before(generation: u64) -> Range<Bytes> {
    PREFIX.into()..Place { at_ms: 0, serial: 0 }.row_key(generation)
}

/// The hints must be in order of time.
pub(super) fn encode(hints: &[Hint]) -> Bytes {
    let mut bytes = Vec::with_capacity(hints.iter().map(|hint| hint.row_key.len() + 4).sum());
    let mut last_ms = hints.first().map_or(0, |hint| hint.at_ms);
    for Hint { at_ms, row_key } in hints {
        let step_ms = at_ms - std::mem::replace(&mut last_ms, *at_ms);
        bytes = postcard::to_extend(&(step_ms, row_key.len()), bytes).expect("numbers are plain data");
        bytes.extend_from_slice(row_key);
    }
    bytes.into()
}

/// `None` if the row is malformed.
pub(super) fn decode(place: Place, mut bytes: &[u8]) -> Option<Vec<Hint>> {
    let (mut hints, mut at_ms) = (Vec::new(), place.at_ms);
    while !bytes.is_empty() {
        let (step_ms, row_key): (u64, &[u8]);
        ((step_ms, row_key), bytes) = postcard::take_from_bytes(bytes).ok()?;
        at_ms = at_ms.checked_add(step_ms)?;
        hints.push(Hint { at_ms, row_key: RowKey::from_slice(row_key) });
    }
    Some(hints)
}
