//! Writes a numbered range of keys.

use std::num::NonZeroU64;

use axum::Json;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::binary::Data;
use crate::context::{Routes, Shared};
use crate::database::{Caller, Database};
use crate::problem::{Problem, ProblemKind, RawBody, parse};

const MAX_KEYS: u64 = 1_000_000;
const MAX_TOTAL_BYTES: u64 = 1 << 30;
const BATCH_KEYS: usize = 1000;
const BATCH_BYTES: usize = 512 << 10;
const NUMBER: &str = "{n}";

pub fn routes() -> Routes {
    Routes::default().routes(routes!(add_range))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewRange {
    from: u64,
    /// Included.
    to: u64,
    /// Each key is this, then its number.
    prefix: Option<Data>,
    /// `{n}` stands for the key's number, and is the default.
    value: Option<String>,
    /// Seconds until the keys expire.
    #[schema(value_type = Option<u64>, minimum = 1)]
    ttl: Option<NonZeroU64>,
    #[serde(default)]
    db: u8,
}

#[derive(Serialize, ToSchema)]
struct Written {
    written: u64,
}

impl NewRange {
    fn checked_count(&self, prefix: &[u8]) -> Result<u64, Problem> {
        let refuse = |cause: String| Err(ProblemKind::Invalid.because(cause));
        match self.to.checked_sub(self.from) {
            None => refuse("the range ends before it starts".into()),
            Some(MAX_KEYS..) => refuse(format!("a range has at most {MAX_KEYS} keys")),
            Some(span) if (span + 1) * self.request(prefix, self.to).len() as u64 > MAX_TOTAL_BYTES => {
                refuse("a range has at most 1 GiB".into())
            }
            Some(span) => Ok(span + 1),
        }
    }

    fn request(&self, prefix: &[u8], number: u64) -> Bytes {
        let number = number.to_string();
        let value = self.value.as_deref().unwrap_or(NUMBER).replace(NUMBER, &number);
        let (key, value) = (&[prefix, number.as_bytes()].concat()[..], value.as_bytes());
        match self.ttl {
            Some(ttl) => resp::encode_request(&[b"SET", key, value, b"EX", ttl.to_string().as_bytes()]),
            None => resp::encode_request(&[b"SET", key, value]),
        }
    }
}

/// Write a numbered range of keys
///
/// It replaces keys that exist. It is not atomic, and after a failure it can be sent again.
#[utoipa::path(post, path = "/api/v1/ranges", tag = "data", request_body = NewRange,
    responses((status = 200, description = "All keys are durable", body = Written)))]
async fn add_range(api: Shared, caller: Caller, body: RawBody) -> Result<Json<Written>, Problem> {
    let range: NewRange = parse(body)?;
    let prefix = range.prefix.as_ref().map(Data::whole).transpose()?.unwrap_or_default();
    let written = range.checked_count(&prefix)?;
    let mut database = Database::open(&api, caller, range.db).await?;
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    for number in range.from..=range.to {
        let request = range.request(&prefix, number);
        batch_bytes += request.len();
        batch.push(request);
        if batch.len() == BATCH_KEYS || batch_bytes >= BATCH_BYTES || number == range.to {
            database.run_all(std::mem::take(&mut batch)).await?;
            batch_bytes = 0;
        }
    }
    Ok(Json(Written { written }))
}
