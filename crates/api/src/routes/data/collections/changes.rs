//! Adds, replaces or removes one element, atomically.

use std::num::NonZeroU32;

use axum::extract::DefaultBodyLimit;
use axum::http::{StatusCode, Uri};
use resp::Value;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::element::{Element, Field};
use super::expectations::{self, no_such_element};
use super::{invalid, required};
use crate::context::{Routes, Shared};
use crate::database::{Caller, Database};
use crate::problem::{Problem, ProblemKind, RawBody, parse};
use crate::query::Query;
use crate::routes::data::binary::Data;

const MAX_BODY_BYTES: usize = 1 << 20;

type Command = Vec<Vec<u8>>;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(change_element)).layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

/// With both, `new` takes the place of `old`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ElementChange {
    old: Option<Element>,
    new: Option<Element>,
}

/// Add, replace or remove an element of a hash, list, set, sorted set or stream
#[utoipa::path(post, path = "/api/v1/elements", tag = "data", request_body = ElementChange,
    params(
        ("key" = String, Query, description = "Any bytes, percent-encoded"),
        ("db" = Option<u8>, Query, description = "The database, from 0 to 15"),
        ("if_absent" = Option<bool>, Query, description = "Fail with 412 if the key exists"),
        ("ttl" = Option<u32>, Query, description = "With `if_absent`: seconds until the new key expires"),
        ("if_present" = Option<bool>, Query, description = "Fail with 404 unless the key exists, and has `old`"),
        ("if_unchanged" = Option<bool>, Query, description = "Fail with 412 if `old` has another value or score"),
        ("no_overwrite" = Option<bool>, Query, description = "Fail with 412 if another element has the name of `new`"),
        ("keep_value" = Option<bool>, Query, description = "Give `new` the value or score that `old` has now")),
    responses((status = 204, description = "The change is durable")))]
async fn change_element(api: Shared, caller: Caller, uri: Uri, body: RawBody) -> Result<StatusCode, Problem> {
    let known = ["key", "db", "if_absent", "ttl", "if_present", "if_unchanged", "no_overwrite", "keep_value"];
    let query = Query::of(&uri, &known)?;
    let (key, change) = (query.key()?, parse::<ElementChange>(body)?);
    let mut writes = change.plan(key)?;
    let conditions = expectations::of(&query, change.old.as_ref(), change.new.as_ref())?;
    if let Some(ttl) = query.parsed::<NonZeroU32>("ttl", "a positive number of seconds")? {
        if !query.flag("if_absent")? {
            return Err(invalid("ttl needs if_absent=true"));
        }
        writes.push(command(&[b"EXPIRE", key, ttl.to_string().as_bytes()]));
    }
    let reply = conditions.write(&mut Database::open(&api, caller, query.db()?).await?, &writes).await?;
    if change.new.is_none() && reply == Value::Integer(0) {
        return Err(no_such_element());
    }
    Ok(StatusCode::NO_CONTENT)
}

impl ElementChange {
    fn plan(&self, key: &[u8]) -> Result<Vec<Command>, Problem> {
        Ok(match (&self.old, &self.new) {
            (None, None) => return Err(invalid("give old, new or both")),
            (None, Some(new)) => vec![addition(key, new)?],
            (Some(old), Some(new)) if std::mem::discriminant(old) != std::mem::discriminant(new) => {
                return Err(invalid("old and new differ in type"));
            }
            (Some(Element::List { index, .. }), new) => {
                list_change(key, *required(index, "index")?, new.as_ref())?
            }
            (Some(Element::Stream { .. }), Some(_)) => {
                return Err(invalid("a stream's entry cannot be changed"));
            }
            (Some(old), None) => vec![removal(key, old)?],
            (Some(old), Some(new)) if removal(key, old)? == removal(key, new)? => vec![addition(key, new)?],
            // In this order the key is never empty, and so keeps its expiry.
            (Some(old), Some(new)) => vec![addition(key, new)?, removal(key, old)?],
        })
    }
}

fn addition(key: &[u8], element: &Element) -> Result<Command, Problem> {
    Ok(match element {
        Element::Hash { field, value } => {
            command(&[b"HSET", key, &field.whole()?, &required(value, "value")?.whole()?])
        }
        Element::List { index: None, value } => command(&[b"RPUSH", key, &value.whole()?]),
        Element::List { index: Some(0), value } => command(&[b"LPUSH", key, &value.whole()?]),
        Element::List { .. } => return Err(invalid("a new element has the index 0, or none")),
        Element::Set { member } => command(&[b"SADD", key, &member.whole()?]),
        Element::Zset { member, score } => {
            let score = required(score, "score")?.parse().ok().filter(|score: &f64| !score.is_nan());
            let score = score.ok_or_else(|| invalid("a score is a number, inf or -inf"))?;
            command(&[b"ZADD", key, format!("{score:e}").as_bytes(), &member.whole()?])
        }
        Element::Stream { id, fields } => {
            let parts = fields.iter().flat_map(|Field { field, value }| [field.whole(), value.whole()]);
            let parts = parts.collect::<Result<Vec<_>, _>>()?;
            let id = id.as_deref().unwrap_or("*");
            // XADD would take a word for one of its options.
            if id.contains(char::is_alphabetic) || parts.is_empty() {
                return Err(invalid("an entry has at least one field, and an id such as 1700000000000-0"));
            }
            let mut words = vec![b"XADD", key, id.as_bytes()];
            words.extend(parts.iter().map(Vec::as_slice));
            command(&words)
        }
    })
}

fn removal(key: &[u8], element: &Element) -> Result<Command, Problem> {
    Ok(match element {
        Element::Hash { field, .. } => command(&[b"HDEL", key, &field.whole()?]),
        Element::List { value, .. } => command(&[b"LREM", key, b"1", &value.whole()?]),
        Element::Set { member } => command(&[b"SREM", key, &member.whole()?]),
        Element::Zset { member, .. } => command(&[b"ZREM", key, &member.whole()?]),
        Element::Stream { id, .. } => command(&[b"XDEL", key, required(id, "id")?.as_bytes()]),
    })
}

fn list_change(key: &[u8], index: u64, new: Option<&Element>) -> Result<Vec<Command>, Problem> {
    let set = |value: &[u8]| command(&[b"LSET", key, index.to_string().as_bytes(), value]);
    match new {
        Some(Element::List { index: other, value }) if other.is_none_or(|other| other == index) => {
            Ok(vec![set(&value.whole()?)])
        }
        Some(_) => Err(invalid("an element keeps its index")),
        // No command removes by index, so the element first gets a value that no other has.
        None => {
            let random =
                || getrandom::u64().map_err(|error| ProblemKind::Unavailable.because(error.to_string()));
            let mark = format!("removed {:016x}{:016x}", random()?, random()?);
            Ok(vec![
                set(mark.as_bytes()),
                removal(key, &Element::List { index: None, value: Data::Text(mark) })?,
            ])
        }
    }
}

fn command(words: &[&[u8]]) -> Command {
    words.iter().map(|word| word.to_vec()).collect()
}
