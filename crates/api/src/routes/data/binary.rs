//! Any bytes as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::limits::SHOWN_VALUE_BYTES;
use crate::problem::{Problem, ProblemKind};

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

    pub fn start_and_length(&self) -> Result<(Vec<u8>, usize), Problem> {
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
