//! The consumer groups of a stream.

use axum::Json;
use axum::http::Uri;
use resp::Value;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::pages::text;
use crate::context::{Routes, Shared};
use crate::database::{Caller, Database, no_such_key, unexpected_reply};
use crate::problem::Problem;
use crate::query::Query;
use crate::routes::data::binary::Data;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(list_consumer_groups))
}

#[derive(Serialize, ToSchema)]
struct ConsumerGroup {
    name: Data,
    consumers: i64,
    /// Entries that were delivered and not acknowledged.
    pending: i64,
    last_delivered_id: String,
    /// Entries not yet delivered. Null if deletions have made that unknown.
    lag: Option<i64>,
}

/// List the consumer groups of a stream
#[utoipa::path(get, path = "/api/v1/consumer-groups", tag = "data",
    params(
        ("key" = String, Query, description = "Any bytes, percent-encoded"),
        ("db" = Option<u8>, Query, description = "The database, from 0 to 15")),
    responses((status = 200, description = "The groups", body = Vec<ConsumerGroup>)))]
async fn list_consumer_groups(
    api: Shared,
    caller: Caller,
    uri: Uri,
) -> Result<Json<Vec<ConsumerGroup>>, Problem> {
    let query = Query::of(&uri, &["key", "db"])?;
    let mut database = Database::open(&api, caller, query.db()?).await?;
    let reply = database.call(&[b"XINFO", b"GROUPS", query.key()?]).await;
    let reply =
        reply.map_err(|problem| if problem.error == "ERR no such key" { no_such_key() } else { problem })?;
    let groups = reply.as_elements().and_then(|groups| groups.iter().map(read_group).collect());
    groups.map(Json).ok_or_else(unexpected_reply)
}

fn read_group(info: &Value) -> Option<ConsumerGroup> {
    let pairs = info.as_elements()?.as_chunks().0;
    let field = |name: &str| pairs.iter().find(|[other, _]| text(other) == name).map(|[_, value]| value);
    Some(ConsumerGroup {
        name: Data::of(field("name")?.as_bytes()?),
        consumers: field("consumers")?.as_integer()?,
        pending: field("pending")?.as_integer()?,
        last_delivered_id: text(field("last-delivered-id")?),
        lag: field("lag")?.as_integer(),
    })
}
