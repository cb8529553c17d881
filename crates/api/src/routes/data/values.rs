//! One key's value, as raw bytes.

use std::num::NonZeroU64;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use bytes::Bytes;
use commands::acl::User;
use http_body_util::channel::Channel;
use percent_encoding::percent_decode_str;
use resp::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::conditions::Conditions;
use crate::context::{Reply, Routes, Shared};
use crate::database::{Caller, Database, no_such_key};
use crate::local_client::{LocalClient, LocalError};
use crate::problem::{Problem, ProblemKind};
use crate::query::Query;

const PATH_PREFIX: &str = "/api/v1/keys/";
const CHUNK_BYTES: usize = 64 << 10;
const SECONDS: &str = "a positive number of seconds";

pub fn routes() -> Routes {
    Routes::default()
        .routes(routes!(get_key, put_key, expire_key, delete_key))
        .layer(DefaultBodyLimit::max(resp::size_limit(resp::MAX_BULK_BYTES)))
}

struct Target {
    key: Vec<u8>,
    db: u8,
}

impl Target {
    /// A path can't hold the empty key, and clients rewrite `.` and `..` in it. So `?key=` overrides it.
    fn of(uri: &Uri, query: &Query) -> Result<Self, Problem> {
        let in_path =
            || percent_decode_str(uri.path().strip_prefix(PATH_PREFIX).unwrap_or_default()).collect();
        Ok(Self { key: query.bytes("key").map_or_else(in_path, Vec::from), db: query.db()? })
    }
}

#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
struct RawValue(Bytes);

/// Read a value
#[utoipa::path(get, path = "/api/v1/keys/{*key}", tag = "data",
    params(
        ("key" = String, Path, description = "Any bytes, percent-encoded"),
        ("db" = Option<u8>, Query, description = "The database, from 0 to 15")),
    responses((status = 200, description = "The value", body = RawValue, content_type = "application/octet-stream")))]
async fn get_key(api: Shared, caller: Caller, uri: Uri) -> Reply {
    let Target { key, db } = Target::of(&uri, &Query::of(&uri, &["key", "db"])?)?;
    let mut database = Database::open(&api, caller, db).await?;
    let Value::Bulk(value) = database.call(&[b"GET", &key]).await? else {
        return Err(no_such_key());
    };
    // Whatever a value holds, a browser must only ever save it.
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, "attachment"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    Ok((headers, [(CONTENT_LENGTH, value.len())], download(value, database.0)).into_response())
}

/// A large value goes out in copied pieces, so that the node can take its memory back from a caller that stalls.
fn download(value: Bytes, mut client: LocalClient) -> Body {
    if value.len() <= CHUNK_BYTES {
        return value.into();
    }
    let (mut sender, body) = Channel::<Bytes, LocalError>::new(2);
    tokio::spawn(async move {
        for chunk in value.chunks(CHUNK_BYTES) {
            let is_sent = tokio::select! {
                sent = sender.send_data(Bytes::copy_from_slice(chunk)) => sent.is_ok(),
                () = client.closed() => false,
            };
            if !is_sent {
                return sender.abort(LocalError::Closed);
            }
            client.note_progress(chunk.len());
        }
    });
    Body::new(body)
}

/// Write a value
#[utoipa::path(put, path = "/api/v1/keys/{*key}", tag = "data",
    params(
        ("key" = String, Path, description = "Any bytes, percent-encoded"),
        ("db" = Option<u8>, Query, description = "The database, from 0 to 15"),
        ("ttl" = Option<String>, Query, description = "Seconds until it expires, or `keep`. Without it, never"),
        ("if_type" = Option<String>, Query, description = "Fail with 412 unless the key has this type"),
        ("if_digest" = Option<String>, Query, description = "Fail with 412 unless `describe` still gives this digest"),
        ("if_absent" = Option<bool>, Query, description = "Fail with 412 if the key exists"),
        ("if_present" = Option<bool>, Query, description = "Fail with 404 unless the key exists")),
    request_body(content = RawValue, content_type = "application/octet-stream"),
    responses((status = 204, description = "The write is durable")))]
async fn put_key(
    api: Shared,
    caller: Caller,
    user: Extension<Arc<User>>,
    uri: Uri,
    request: Request,
) -> Reply {
    let query = Query::of(&uri, &["key", "db", "ttl", "if_absent", "if_present", "if_type", "if_digest"])?;
    let Target { key, db } = Target::of(&uri, &query)?;
    // The body may be huge, so it is not read for a user who may not write it. The SET below is refused.
    let probe: [&[u8]; 3] = [b"SET", &key, b""];
    let may_write = commands::resolve(&probe).is_ok_and(|command| user.check(command, &probe).is_ok());
    let RawValue(value) =
        RawValue(if may_write { Bytes::from_request(request, &()).await? } else { Default::default() });
    let mut set: Vec<&[u8]> = vec![b"SET", &key, &value];
    match query.bytes("ttl") {
        Some(b"keep") => set.push(b"KEEPTTL"),
        Some(seconds) => {
            query.parsed::<NonZeroU64>("ttl", SECONDS)?;
            set.extend([b"EX", seconds]);
        }
        None => {}
    }
    if query.flag("if_absent")? {
        set.push(b"NX");
    }
    let if_present = query.flag("if_present")?;
    set.extend(if_present.then_some(b"XX".as_slice()));
    match write(&mut Database::open(&api, caller, db).await?, &query, set).await? {
        Value::Null if if_present => Err(no_such_key()),
        Value::Null => Err(ProblemKind::Exists.because("this key exists already")),
        _ => Ok(StatusCode::NO_CONTENT.into_response()),
    }
}

/// Change when a key expires
#[utoipa::path(patch, path = "/api/v1/keys/{*key}", tag = "data",
    params(
        ("key" = String, Path, description = "Any bytes, percent-encoded"),
        ("if_type" = Option<String>, Query, description = "Fail with 412 unless the key has this type"),
        ("if_digest" = Option<String>, Query, description = "Fail with 412 unless `describe` still gives this digest"),
        ("db" = Option<u8>, Query, description = "The database, from 0 to 15"),
        ("ttl" = String, Query, description = "Seconds until it expires, or `never`")),
    responses((status = 204, description = "The change is durable")))]
async fn expire_key(api: Shared, caller: Caller, uri: Uri) -> Reply {
    let query = Query::of(&uri, &["key", "db", "ttl", "if_type", "if_digest"])?;
    let Target { key, db } = Target::of(&uri, &query)?;
    let mut database = Database::open(&api, caller, db).await?;
    let found = if query.bytes("ttl") == Some(b"never") {
        match write(&mut database, &query, vec![b"PERSIST", &key]).await? {
            Value::Integer(0) => database.call(&[b"EXISTS", &key]).await?,
            persisted => persisted,
        }
    } else {
        let seconds: Option<NonZeroU64> = query.parsed("ttl", SECONDS)?;
        let seconds = seconds.ok_or_else(|| ProblemKind::Invalid.because("the parameter ttl is missing"))?;
        write(&mut database, &query, vec![b"EXPIRE", &key, seconds.to_string().as_bytes()]).await?
    };
    done_if_found(&found)
}

/// Delete a key
#[utoipa::path(delete, path = "/api/v1/keys/{*key}", tag = "data",
    params(
        ("key" = String, Path, description = "Any bytes, percent-encoded"),
        ("if_type" = Option<String>, Query, description = "Fail with 412 unless the key has this type"),
        ("if_digest" = Option<String>, Query, description = "Fail with 412 unless `describe` still gives this digest"),
        ("db" = Option<u8>, Query, description = "The database, from 0 to 15")),
    responses((status = 204, description = "The key is gone")))]
async fn delete_key(api: Shared, caller: Caller, uri: Uri) -> Reply {
    let query = Query::of(&uri, &["key", "db", "if_type", "if_digest"])?;
    let Target { key, db } = Target::of(&uri, &query)?;
    done_if_found(&write(&mut Database::open(&api, caller, db).await?, &query, vec![b"DEL", &key]).await?)
}

/// Runs a command, if its key is still what the query says.
async fn write(database: &mut Database, query: &Query, command: Vec<&[u8]>) -> Result<Value, Problem> {
    let mut conditions = Conditions::on(command[1]);
    if let Some(name) = query.bytes("if_type") {
        conditions.key_has_type(name);
    }
    if let Some(digest) = query.bytes("if_digest") {
        conditions.string_has_digest(digest, database).await?;
    }
    conditions.write(database, &[command]).await
}

fn done_if_found(count: &Value) -> Reply {
    if count.as_integer() == Some(0) {
        Err(no_such_key())
    } else {
        Ok(StatusCode::NO_CONTENT.into_response())
    }
}
