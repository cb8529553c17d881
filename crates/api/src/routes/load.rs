//! The routes through which `restore` and `import` write.
//!
//! An ordinary key marks a load that has begun and not ended. So the mark is replicated like the rows, an
//! operator can see it, and `FLUSHALL` removes it with them.

use axum::Json;
use axum::extract::DefaultBodyLimit;
use axum::http::Uri;
use bytes::Bytes;
use commands::{DATABASES, packed};
use resp::Value;
use utoipa_axum::routes;

use crate::bodies::{Compared, LOAD_MARK, LoadState, NewLoad};
use crate::context::{Api, Routes, Shared};
use crate::database::{Caller, Database};
use crate::problem::{Problem, ProblemKind, RawBody, parse};
use crate::query::Query;

/// What `import` builds keys with. None of them waits, or changes the connection.
const BUILDING_COMMANDS: [&str; 12] = [
    "DEL",
    "PEXPIREAT",
    "HSET",
    "RPUSH",
    "SADD",
    "ZADD",
    "XADD",
    "XDEL",
    "XTRIM",
    "XSETID",
    "XGROUP",
    "XCLAIM",
];
const MAX_COMMANDS: usize = 4096;

type Answer<T> = Result<Json<T>, Problem>;

pub fn routes() -> Routes {
    let with_rows = Routes::default()
        .routes(routes!(load_rows))
        .routes(routes!(compare_rows))
        .routes(routes!(run_commands));
    with_rows
        .layer(DefaultBodyLimit::max(packed::MAX_BYTES.min(resp::size_limit(resp::MAX_REQUEST_BYTES))))
        .routes(routes!(load_state, begin_load, end_load))
}

/// Count the keys, and name an unfinished restore or import
#[utoipa::path(get, path = "/api/v1/load", tag = "backup",
    responses((status = 200, description = "What the cluster holds", body = LoadState)))]
async fn load_state(api: Shared, caller: Caller) -> Answer<LoadState> {
    let mut database = open(&api, caller).await?;
    let mark = database.call(&[b"GET", LOAD_MARK]).await?;
    let unfinished = mark.as_bytes().map(|source| String::from_utf8_lossy(source).into_owned());
    let mut keys = 0;
    for db in 0..DATABASES {
        database.call(&[b"SELECT", db.to_string().as_bytes()]).await?;
        keys += count(&database.call(&[b"DBSIZE"]).await?);
    }
    Ok(Json(LoadState { keys: keys.saturating_sub(unfinished.is_some().into()), unfinished }))
}

/// Mark the cluster as being loaded
#[utoipa::path(put, path = "/api/v1/load", tag = "backup", request_body = NewLoad,
    responses((status = 200, description = "Marked")))]
async fn begin_load(api: Shared, caller: Caller, body: RawBody) -> Answer<()> {
    let NewLoad { source, replaces } = parse(body)?;
    let mut request = vec![b"SET", LOAD_MARK, source.as_bytes()];
    match &replaces {
        Some(earlier) => request.extend([b"IFEQ", earlier.as_bytes()]),
        None => request.push(b"NX"),
    }
    match open(&api, caller).await?.call(&request).await? {
        Value::Null => Err(ProblemKind::Exists.because("another restore or import is under way")),
        _ => Ok(Json(())),
    }
}

/// Remove the mark
#[utoipa::path(delete, path = "/api/v1/load", tag = "backup", responses((status = 200, description = "Removed")))]
async fn end_load(api: Shared, caller: Caller) -> Answer<()> {
    open(&api, caller).await?.call(&[b"DEL", LOAD_MARK]).await.map(|_| Json(()))
}

/// Write packed rows, all or none
#[utoipa::path(post, path = "/api/v1/load/rows", tag = "backup",
    request_body(content_type = "application/octet-stream"), responses((status = 200, description = "Written")))]
async fn load_rows(api: Shared, caller: Caller, rows: RawBody) -> Answer<()> {
    run_on_rows(&api, caller, b"RL.LOAD", &rows?).await.map(|_| Json(()))
}

/// Count the keys that are stored exactly as in some packed rows
#[utoipa::path(post, path = "/api/v1/load/compare", tag = "backup",
    request_body(content_type = "application/octet-stream"),
    responses((status = 200, description = "The count", body = Compared)))]
async fn compare_rows(api: Shared, caller: Caller, rows: RawBody) -> Answer<Compared> {
    let equal = count(&run_on_rows(&api, caller, b"RL.COMPARE", &rows?).await?);
    Ok(Json(Compared { equal }))
}

/// Run commands that build keys, in order
///
/// The body is a pipeline in RESP. It is not atomic: if one command fails, the others still run.
#[utoipa::path(post, path = "/api/v1/load/commands", tag = "backup",
    params(("db" = Option<u8>, Query, description = "The database, from 0 to 15")),
    request_body(content_type = "application/octet-stream"), responses((status = 200, description = "Written")))]
async fn run_commands(api: Shared, caller: Caller, uri: Uri, body: RawBody) -> Answer<()> {
    let db = Query::of(&uri, &["db"])?.db()?;
    let requests = split_requests(&body?).ok_or_else(|| {
        let names = BUILDING_COMMANDS.join(", ");
        ProblemKind::Invalid
            .because(format!("the body must be up to {MAX_COMMANDS} commands in RESP, of {names}"))
    })?;
    Database::open(&api, caller, db).await?.run_all(requests).await.map(|_| Json(()))
}

fn split_requests(mut body: &[u8]) -> Option<Vec<Bytes>> {
    let mut requests = Vec::new();
    while !body.is_empty() {
        let (request, length) = resp::parse_reply(body).ok()??;
        let words: Vec<_> = request.as_elements()?.iter().map(Value::as_bytes).collect::<Option<_>>()?;
        let name = str::from_utf8(words.first()?).ok()?;
        if !BUILDING_COMMANDS.contains(&name) || requests.len() == MAX_COMMANDS {
            return None;
        }
        requests.push(resp::encode_request(&words));
        body = &body[length..];
    }
    Some(requests)
}

async fn run_on_rows(api: &Api, caller: Caller, command: &[u8], rows: &[u8]) -> Result<Value, Problem> {
    let request: Vec<_> =
        [command].into_iter().chain(rows.chunks(resp::size_limit(resp::MAX_BULK_BYTES))).collect();
    open(api, caller).await?.call(&request).await
}

/// Reads must be linearizable, whatever the node's default.
async fn open(api: &Api, caller: Caller) -> Result<Database, Problem> {
    let mut database = Database::open(api, caller, 0).await?;
    database.call(&[b"READWRITE"]).await?;
    Ok(database)
}

fn count(reply: &Value) -> u64 {
    reply.as_integer().map_or(0, i64::unsigned_abs)
}
