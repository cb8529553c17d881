//! Finding keys and describing them, in bounded time and without their whole values.

use std::time::Instant;

use axum::Json;
use axum::http::Uri;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use commands::KeyType;
use commands::rows::{END_POSITION, Position, position_of};
use resp::{Value, encode_request};
use ring::Ring;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::conditions::digest_of;
use super::limits::{SEARCH_BUDGET, SEARCH_STEP, SHOWN_VALUE_BYTES};
use crate::context::{Routes, Shared};
use crate::database::{Caller, Database, checked, no_such_key, unexpected_reply};
use crate::problem::{Problem, ProblemKind};
use crate::query::Query;
use crate::status::local_status;

const SHOWN_KEY_BYTES: usize = 4 << 10;
const LISTED_VALUE_BYTES: usize = 128;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(list_keys)).routes(routes!(describe_key)).routes(routes!(locate_key))
}

/// A field is null where it does not apply, or where the caller may not read it.
#[derive(Serialize, ToSchema)]
struct Entry {
    /// The key's first 4 KiB as text, with U+FFFD for bytes that are not UTF-8.
    key: String,
    /// The key's first 4 KiB, exactly.
    key_base64: String,
    key_bytes: usize,
    #[serde(rename = "type")]
    kind: Option<String>,
    ttl_ms: Option<i64>,
    /// How many elements a collection or a stream has.
    length: Option<i64>,
    /// The length of a string.
    value_bytes: Option<i64>,
    /// The start of a string.
    preview_base64: Option<String>,
    /// For `if_digest`. It stands for a string's length and its first 64 KiB, and is null in a page of keys.
    digest: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct KeyPage {
    keys: Vec<Entry>,
    /// Where the next page starts, or null at the end. A page may be short, or empty, before the end.
    cursor: Option<u64>,
    /// The part of the database that lies before `cursor`, from 0 to 1.
    progress: f64,
}

#[derive(Serialize, ToSchema)]
struct Location {
    point: u16,
    /// The Redis Cluster slot.
    slot: u16,
    group: u32,
    leader: Option<String>,
}

/// List a page of keys, in the order of the ring
#[utoipa::path(get, path = "/api/v1/keys", tag = "data",
    params(
        ("db" = Option<u8>, Query, description = "The database, from 0 to 15"),
        ("match" = Option<String>, Query, description = "A pattern, as for SCAN"),
        ("cursor" = Option<u64>, Query, description = "From the page before"),
        ("count" = Option<u16>, Query, description = "How many keys, from 1 to 1,000. The default is 100")),
    responses((status = 200, description = "The keys, with 128 bytes of each value", body = KeyPage)))]
async fn list_keys(api: Shared, caller: Caller, uri: Uri) -> Result<Json<KeyPage>, Problem> {
    let query = Query::of(&uri, &["db", "match", "cursor", "count"])?;
    let count = query.count()?;
    let from = query.parsed("cursor", "the cursor of the page before")?.unwrap_or(0);
    let mut database = Database::open(&api, caller, query.db()?).await?;
    let (mut names, next) = search(&mut database, query.bytes("match"), from, count).await?;
    let cursor = cut_page(&mut names, count).or(next);
    let keys = describe(&mut database, &names, LISTED_VALUE_BYTES).await?;
    let progress = cursor.unwrap_or(END_POSITION) as f64 / END_POSITION as f64;
    Ok(Json(KeyPage { keys, cursor, progress }))
}

/// Scans until it has `count` names or more, or its time is up.
async fn search(
    database: &mut Database,
    pattern: Option<&[u8]>,
    mut cursor: Position,
    count: usize,
) -> Result<(Vec<Bytes>, Option<Position>), Problem> {
    let (start, mut names) = (Instant::now(), Vec::new());
    let step = if pattern.is_some() { SEARCH_STEP } else { count }.to_string();
    loop {
        let from = cursor.to_string();
        let scan = [b"SCAN", from.as_bytes(), b"MATCH", pattern.unwrap_or(b"*"), b"COUNT", step.as_bytes()];
        cursor = read_scan(database.call(&scan).await?, &mut names).ok_or_else(unexpected_reply)?;
        // Without a pattern, a short page means large values, which are costly to describe.
        let is_enough = names.len() >= if pattern.is_some() { count } else { 1 };
        if cursor == 0 || is_enough || start.elapsed() > SEARCH_BUDGET {
            return Ok((names, (cursor != 0).then_some(cursor)));
        }
    }
}

/// Returns the cursor.
fn read_scan(reply: Value, names: &mut Vec<Bytes>) -> Option<Position> {
    let [cursor, found] = reply.as_elements()? else { return None };
    for name in found.as_elements()? {
        let Value::Bulk(name) = name else { return None };
        names.push(name.clone());
    }
    str::from_utf8(cursor.as_bytes()?).ok()?.parse().ok()
}

/// Drops the names beyond `count`, and returns the cursor that finds them again.
fn cut_page(names: &mut Vec<Bytes>, count: usize) -> Option<Position> {
    names.sort_by_cached_key(|name| position_of(name));
    let last = position_of(names.get(count - 1)?);
    // A cursor can't point between keys of one position.
    let kept = names.partition_point(|name| position_of(name) <= last);
    let next = position_of(names.get(kept)?);
    names.truncate(kept);
    Some(next)
}

/// Leaves out the keys that don't exist.
async fn describe(
    database: &mut Database,
    names: &[Bytes],
    value_bytes: usize,
) -> Result<Vec<Entry>, Problem> {
    let last_byte = (value_bytes - 1).to_string();
    let requests = |name: &Bytes| {
        [
            encode_request(&[b"TYPE", name]),
            encode_request(&[b"PTTL", name]),
            encode_request(&[b"STRLEN", name]),
            encode_request(&[b"GETRANGE", name, b"0", last_byte.as_bytes()]),
        ]
    };
    let replies = database.0.pipeline(names.iter().flat_map(requests).collect()).await?;
    let mut entries = Vec::with_capacity(names.len());
    let (mut collections, mut length_requests) = (Vec::new(), Vec::new());
    for (name, [kind, ttl, length, preview]) in names.iter().zip(replies.as_chunks().0) {
        let kind = match checked(kind.clone()) {
            Ok(Value::Simple(kind)) if KeyType::named(&kind) == KeyType::Missing => continue,
            Ok(Value::Simple(kind)) => Some(kind),
            Err(problem) if problem.kind != ProblemKind::Forbidden => return Err(problem),
            _ => None,
        };
        if let Some(command) = kind.as_deref().and_then(|kind| KeyType::named(kind).length_command()) {
            collections.push(entries.len());
            length_requests.push(encode_request(&[command.as_bytes(), name]));
        }
        let shown = &name[..name.len().min(SHOWN_KEY_BYTES)];
        let seen = length.as_integer().zip(preview.as_bytes()).filter(|_| value_bytes == SHOWN_VALUE_BYTES);
        entries.push(Entry {
            key: String::from_utf8_lossy(shown).into_owned(),
            key_base64: BASE64_STANDARD.encode(shown),
            key_bytes: name.len(),
            kind,
            ttl_ms: ttl.as_integer().filter(|&ttl_ms| ttl_ms >= 0),
            length: None,
            value_bytes: length.as_integer(),
            preview_base64: preview.as_bytes().map(|bytes| BASE64_STANDARD.encode(bytes)),
            digest: seen.map(|(length, start)| digest_of(length, start)),
        });
    }
    for (index, length) in collections.into_iter().zip(database.0.pipeline(length_requests).await?) {
        entries[index].length = length.as_integer();
    }
    Ok(entries)
}

/// Describe one key
#[utoipa::path(get, path = "/api/v1/describe", tag = "data",
    params(
        ("key" = String, Query, description = "Any bytes, percent-encoded"),
        ("db" = Option<u8>, Query, description = "The database, from 0 to 15")),
    responses((status = 200, description = "The key, with 64 KiB of its value", body = Entry)))]
async fn describe_key(api: Shared, caller: Caller, uri: Uri) -> Result<Json<Entry>, Problem> {
    let query = Query::of(&uri, &["key", "db"])?;
    let name = Bytes::copy_from_slice(query.key()?);
    let mut database = Database::open(&api, caller, query.db()?).await?;
    describe(&mut database, &[name], SHOWN_VALUE_BYTES).await?.pop().map(Json).ok_or_else(no_such_key)
}

/// Tell where a key lands, whether or not it exists
#[utoipa::path(get, path = "/api/v1/locate", tag = "data",
    params(("key" = String, Query, description = "Any bytes, percent-encoded")),
    responses((status = 200, description = "The key's place on the ring", body = Location)))]
async fn locate_key(api: Shared, uri: Uri) -> Result<Json<Location>, Problem> {
    let point = ring::point_of(Query::of(&uri, &["key"])?.key()?);
    let status = local_status(&api).await?;
    let ring = Ring::try_from(status.ring.iter().map(|node| (node.point, node.group)).collect::<Vec<_>>())
        .map_err(|_| ProblemKind::Unavailable.because("this node is in no cluster yet"))?;
    let group = ring.owner(point);
    let leader = status.groups.into_iter().find(|other| other.id == group).and_then(|group| group.leader);
    Ok(Json(Location { point, slot: ring::slot_of(point), group, leader }))
}
