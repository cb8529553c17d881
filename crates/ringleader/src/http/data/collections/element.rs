//! An element as JSON. One from a page can be sent back in a change as it is.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::http::bodies::{Problem, ProblemKind};
use crate::http::data::SHOWN_VALUE_BYTES;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
pub enum Element {
    Hash {
        field: Data,
        /// Not needed to remove the field.
        value: Option<Data>,
    },
    List {
        /// From 0. A new element goes to the head with 0, and to the tail without an index.
        index: Option<u64>,
        value: Data,
    },
    Set {
        member: Data,
    },
    Zset {
        member: Data,
        /// A number as text, because JSON has no `inf`. Not needed to remove the member.
        score: Option<String>,
    },
    Stream {
        /// A new entry without one gets the next.
        id: Option<String>,
        /// Not needed to remove the entry.
        #[serde(default)]
        fields: Vec<Field>,
    },
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Field {
    pub field: Data,
    pub value: Data,
}

/// Bytes. They are given as text if they are UTF-8 and at most 64 KiB.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a string, or {\"base64\": ...}")]
pub enum Data {
    Text(String),
    Binary {
        base64: String,
        /// The whole length, if `base64` holds only the first 64 KiB.
        #[serde(skip_serializing_if = "Option::is_none")]
        bytes: Option<usize>,
    },
}

impl Data {
    pub fn of(bytes: &[u8]) -> Self {
        let shown = &bytes[..bytes.len().min(SHOWN_VALUE_BYTES)];
        let whole_length = (shown.len() < bytes.len()).then_some(bytes.len());
        match str::from_utf8(shown) {
            Ok(text) if whole_length.is_none() => Self::Text(text.into()),
            _ => Self::Binary { base64: BASE64_STANDARD.encode(shown), bytes: whole_length },
        }
    }

    /// Refuses the start of something longer, which would name another member or lose the rest.
    pub fn whole(&self) -> Result<Vec<u8>, Problem> {
        match self.start_and_length()? {
            (start, length) if start.len() == length => Ok(start),
            _ => Err(ProblemKind::Invalid
                .because("only the start of this element is given, and that is not enough")),
        }
    }

    pub fn describes(&self, bytes: &[u8]) -> Result<bool, Problem> {
        self.start_and_length().map(|(start, length)| bytes.len() == length && bytes.starts_with(&start))
    }

    fn start_and_length(&self) -> Result<(Vec<u8>, usize), Problem> {
        match self {
            Self::Text(text) => Ok((text.clone().into(), text.len())),
            Self::Binary { base64, bytes } => {
                let start = BASE64_STANDARD.decode(base64);
                let start =
                    start.map_err(|error| ProblemKind::Invalid.because(format!("bad base64: {error}")))?;
                let length = bytes.unwrap_or(start.len());
                Ok((start, length))
            }
        }
    }
}
