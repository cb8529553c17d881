//! Restores and imports.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The key that exists while a load has begun and not ended.
pub const LOAD_MARK: &[u8] = b"ringleader:unfinished-load";

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LoadState {
    /// In all databases, without the mark.
    pub keys: u64,
    /// The source of a load that has begun and not ended.
    pub unfinished: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLoad {
    pub source: String,
    /// The unfinished load that the caller knows of. Any other makes the request fail.
    pub replaces: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Compared {
    pub equal: u64,
}
