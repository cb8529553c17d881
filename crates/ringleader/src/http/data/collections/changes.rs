//! Adds, replaces or removes one element, atomically.

use std::num::NonZeroU32;

use axum::extract::DefaultBodyLimit;
use axum::http::{StatusCode, Uri};
use bytes::Bytes;
use resp::{Value, encode_request};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::element::{Data, Element, Field};
use crate::http::bodies::{Problem, ProblemKind, RawBody, parse};
use crate::http::data::{Caller, Database, Query, checked};
use crate::http::routes::{Routes, Shared};

const MAX_BODY_BYTES: usize = 1 << 20;
/// How often a change with a condition is tried while others write to its key.
const ATTEMPTS: usize = 20;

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

/// What must hold when the commands run.
enum Condition<'a> {
    KeyIsAbsent,
    /// An index alone would hit another element after a push or a pop.
    ListHas(u64, &'a Data),
}

/// Add, replace or remove an element of a hash, list, set, sorted set or stream
#[utoipa::path(post, path = "/api/v1/elements", tag = "data", request_body = ElementChange,
    params(
        ("key" = String, Query, description = "Any bytes, percent-encoded"),
        ("db" = Option<u8>, Query, description = "The database, from 0 to 15"),
        ("if_absent" = Option<bool>, Query, description = "Fail with 412 if the key exists"),
        ("ttl" = Option<u32>, Query, description = "With `if_absent`: seconds until the new key expires")),
    responses((status = 204, description = "The change is durable")))]
async fn change_element(api: Shared, caller: Caller, uri: Uri, body: RawBody) -> Result<StatusCode, Problem> {
    let query = Query::of(&uri, &["key", "db", "if_absent", "ttl"])?;
    let (key, change) = (query.key()?, parse::<ElementChange>(body)?);
    let (mut requests, mut condition) = change.plan(key)?;
    let ttl: Option<NonZeroU32> = query.parsed("ttl", "a positive number of seconds")?;
    match (query.parsed("if_absent", "true or false")? == Some(true), &change.old) {
        (true, None) => condition = Some(Condition::KeyIsAbsent),
        (true, Some(_)) => return Err(invalid("a key that is absent has no old element")),
        (false, _) if ttl.is_some() => return Err(invalid("ttl needs if_absent=true")),
        (false, _) => {}
    }
    requests.extend(ttl.map(|ttl| encode_request(&[b"EXPIRE", key, ttl.to_string().as_bytes()])));
    let mut database = Database::open(&api, caller, query.db()?).await?;
    let replies = match (&requests[..], &condition) {
        ([_], None) => database.run_all(requests).await?,
        _ => run_atomically(&mut database, key, &requests, condition).await?,
    };
    if change.new.is_none() && replies.last() == Some(&Value::Integer(0)) {
        return Err(ProblemKind::NotFound.because("there is no such element"));
    }
    Ok(StatusCode::NO_CONTENT)
}

impl ElementChange {
    fn plan(&self, key: &[u8]) -> Result<(Vec<Bytes>, Option<Condition<'_>>), Problem> {
        let requests = match (&self.old, &self.new) {
            (None, None) => return Err(invalid("give old, new or both")),
            (None, Some(new)) => vec![addition(key, new)?],
            (Some(old), Some(new)) if std::mem::discriminant(old) != std::mem::discriminant(new) => {
                return Err(invalid("old and new differ in type"));
            }
            (Some(Element::List { index, value }), new) => {
                let index = *required(index, "index")?;
                return Ok((list_change(key, index, new.as_ref())?, Some(Condition::ListHas(index, value))));
            }
            (Some(Element::Stream { .. }), Some(_)) => {
                return Err(invalid("a stream's entry cannot be changed"));
            }
            (Some(old), None) => vec![removal(key, old)?],
            (Some(old), Some(new)) if removal(key, old)? == removal(key, new)? => vec![addition(key, new)?],
            // In this order the key is never empty, and so keeps its expiry.
            (Some(old), Some(new)) => vec![addition(key, new)?, removal(key, old)?],
        };
        Ok((requests, None))
    }
}

fn addition(key: &[u8], element: &Element) -> Result<Bytes, Problem> {
    Ok(match element {
        Element::Hash { field, value } => {
            encode_request(&[b"HSET", key, &field.whole()?, &required(value, "value")?.whole()?])
        }
        Element::List { index: None, value } => encode_request(&[b"RPUSH", key, &value.whole()?]),
        Element::List { index: Some(0), value } => encode_request(&[b"LPUSH", key, &value.whole()?]),
        Element::List { .. } => return Err(invalid("a new element has the index 0, or none")),
        Element::Set { member } => encode_request(&[b"SADD", key, &member.whole()?]),
        Element::Zset { member, score } => {
            // If ZADD refused the score, a removal after it would still run.
            let score = required(score, "score")?.parse().ok().filter(|score: &f64| !score.is_nan());
            let score = score.ok_or_else(|| invalid("a score is a number, inf or -inf"))?;
            encode_request(&[b"ZADD", key, format!("{score:e}").as_bytes(), &member.whole()?])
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
            encode_request(&words)
        }
    })
}

fn removal(key: &[u8], element: &Element) -> Result<Bytes, Problem> {
    Ok(match element {
        Element::Hash { field, .. } => encode_request(&[b"HDEL", key, &field.whole()?]),
        Element::List { value, .. } => encode_request(&[b"LREM", key, b"1", &value.whole()?]),
        Element::Set { member } => encode_request(&[b"SREM", key, &member.whole()?]),
        Element::Zset { member, .. } => encode_request(&[b"ZREM", key, &member.whole()?]),
        Element::Stream { id, .. } => encode_request(&[b"XDEL", key, required(id, "id")?.as_bytes()]),
    })
}

fn list_change(key: &[u8], index: u64, new: Option<&Element>) -> Result<Vec<Bytes>, Problem> {
    let set = |value: &[u8]| encode_request(&[b"LSET", key, index.to_string().as_bytes(), value]);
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

async fn run_atomically(
    database: &mut Database,
    key: &[u8],
    requests: &[Bytes],
    condition: Option<Condition<'_>>,
) -> Result<Vec<Value>, Problem> {
    let transaction = [requests, &[encode_request(&[b"EXEC"])]].concat();
    for _ in 0..ATTEMPTS {
        if let Some(condition) = &condition {
            database.call(&[b"WATCH", key]).await?;
            condition.check(database, key).await?;
        }
        // Not in the pipeline: if MULTI is refused, the commands must not run without it.
        database.call(&[b"MULTI"]).await?;
        if let Some(Value::Array(replies)) = database.run_all(transaction.clone()).await?.pop() {
            return replies.into_iter().map(checked).collect();
        }
    }
    Err(ProblemKind::NotYet.because("others keep changing this key"))
}

impl Condition<'_> {
    async fn check(&self, database: &mut Database, key: &[u8]) -> Result<(), Problem> {
        match self {
            Self::KeyIsAbsent => match database.call(&[b"EXISTS", key]).await? {
                Value::Integer(0) => Ok(()),
                _ => Err(ProblemKind::Exists.because("this key exists already")),
            },
            Self::ListHas(index, value) => {
                match database.call(&[b"LINDEX", key, index.to_string().as_bytes()]).await? {
                    Value::Bulk(found) if value.describes(&found)? => Ok(()),
                    _ => Err(ProblemKind::NotFound
                        .because("the list has changed, and this element is no longer there")),
                }
            }
        }
    }
}

fn required<'a, T>(part: &'a Option<T>, name: &str) -> Result<&'a T, Problem> {
    part.as_ref().ok_or_else(|| invalid(&format!("the element's {name} is missing")))
}

fn invalid(cause: &str) -> Problem {
    ProblemKind::Invalid.because(cause)
}
