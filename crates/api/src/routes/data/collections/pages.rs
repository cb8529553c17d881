//! Reads a page of elements. Its cost does not depend on how many the key has.

use std::time::Instant;

use axum::Json;
use axum::http::Uri;
use commands::{CollectionType, KeyType};
use resp::{Value, encode_request};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::element::{Element, Field};
use crate::context::{Routes, Shared};
use crate::database::{Caller, Database, no_such_key, unexpected_reply};
use crate::problem::{Problem, ProblemKind};
use crate::query::Query;
use crate::routes::data::binary::Data;
use crate::routes::data::limits::{SEARCH_BUDGET, SEARCH_STEP};

/// A page ends once this much was read for it. Elements may be huge, so the steps start small and then grow.
const PAGE_BYTES: usize = 2 << 20;
const FIRST_STEP: usize = 2;

pub fn routes() -> Routes {
    Routes::default().routes(routes!(list_elements))
}

#[derive(Serialize, ToSchema)]
struct ElementPage {
    #[serde(rename = "type")]
    kind: String,
    /// How many elements the key has.
    length: i64,
    ttl_ms: Option<i64>,
    elements: Vec<Element>,
    /// Where the next page starts, or null at the end. A page may be short, or empty, before the end.
    cursor: Option<String>,
}

struct Reader<'a> {
    database: Database,
    key: &'a [u8],
    kind: KeyType,
    length: u64,
    pattern: Option<&'a [u8]>,
    elements: Vec<Element>,
    bytes_read: usize,
}

/// List a page of the elements of a hash, list, set, sorted set or stream
#[utoipa::path(get, path = "/api/v1/elements", tag = "data",
    params(
        ("key" = String, Query, description = "Any bytes, percent-encoded"),
        ("db" = Option<u8>, Query, description = "The database, from 0 to 15"),
        ("match" = Option<String>, Query, description = "A pattern for the fields of a hash or the members of a set"),
        ("cursor" = Option<String>, Query, description = "From the page before, or an index, a rank or an id"),
        ("count" = Option<u16>, Query, description = "About how many, from 1 to 1,000. The default is 100")),
    responses((status = 200, description = "The elements, with 64 KiB of each part", body = ElementPage)))]
async fn list_elements(api: Shared, caller: Caller, uri: Uri) -> Result<Json<ElementPage>, Problem> {
    let query = Query::of(&uri, &["key", "db", "match", "cursor", "count"])?;
    let (key, pattern, count) = (query.key()?, query.bytes("match"), query.count()?);
    let mut database = Database::open(&api, caller, query.db()?).await?;
    let replies =
        database.run_all(vec![encode_request(&[b"TYPE", key]), encode_request(&[b"PTTL", key])]).await?;
    let [Value::Simple(name), Value::Integer(ttl_ms)] = &replies[..] else { return Err(unexpected_reply()) };
    let kind = KeyType::named(name);
    let Some(length_command) = kind.length_command() else {
        return Err(match kind {
            KeyType::Missing => no_such_key(),
            _ => ProblemKind::Invalid.because(format!("this key holds a {name}, which has no elements")),
        });
    };
    if pattern.is_some() && matches!(kind, KeyType::Collection(CollectionType::List) | KeyType::Stream) {
        return Err(ProblemKind::Invalid.because(format!("a {name} cannot be searched")));
    }
    let length = database.call(&[length_command.as_bytes(), key]).await?.as_integer().unwrap_or(0);
    let mut reader =
        Reader { database, key, kind, length: length as u64, pattern, elements: Vec::new(), bytes_read: 0 };
    let cursor = reader.fill(query.parsed("cursor", "text")?, count).await?;
    let ttl_ms = Some(*ttl_ms).filter(|&ttl_ms| ttl_ms >= 0);
    Ok(Json(ElementPage { kind: name.clone(), length, ttl_ms, elements: reader.elements, cursor }))
}

impl Reader<'_> {
    /// Returns the next cursor, as each of its steps does.
    async fn fill(&mut self, mut cursor: Option<String>, count: usize) -> Result<Option<String>, Problem> {
        let start = Instant::now();
        loop {
            let step = (FIRST_STEP + 2 * self.elements.len()).min(count - self.elements.len());
            let from = cursor.as_deref();
            cursor = match self.kind {
                KeyType::Collection(kind) => self.read_collection(kind, from.unwrap_or("0"), step).await?,
                _ => self.read_entries(from.unwrap_or("+"), step).await?,
            };
            let is_late = self.pattern.is_some() && start.elapsed() > SEARCH_BUDGET;
            if cursor.is_none() || self.elements.len() >= count || self.bytes_read >= PAGE_BYTES || is_late {
                return Ok(cursor);
            }
        }
    }

    async fn read_collection(
        &mut self,
        kind: CollectionType,
        from: &str,
        step: usize,
    ) -> Result<Option<String>, Problem> {
        let (command, pattern, step) = match (kind.scan_command(), self.pattern) {
            (Some(command), Some(pattern)) => (command, pattern, SEARCH_STEP),
            (Some(command), None) if kind != CollectionType::SortedSet => (command, &b"*"[..], step),
            _ => return self.read_ranks(kind, from, step).await,
        };
        let step = step.to_string();
        let request =
            [command.as_bytes(), self.key, from.as_bytes(), b"MATCH", pattern, b"COUNT", step.as_bytes()];
        let reply = self.database.call(&request).await?;
        let Some([cursor, found]) = reply.as_elements() else { return Err(unexpected_reply()) };
        self.add(kind, found, 0)?;
        Ok(Some(text(cursor)).filter(|cursor| cursor != "0"))
    }

    async fn read_ranks(
        &mut self,
        kind: CollectionType,
        from: &str,
        step: usize,
    ) -> Result<Option<String>, Problem> {
        let first: u64 = from.parse().map_err(|_| ProblemKind::Invalid.because("an index counts from 0"))?;
        let end = first.saturating_add(step as u64);
        let last = (end - 1).to_string();
        let request: &[&[u8]] = match kind {
            CollectionType::List => &[b"LRANGE", self.key, from.as_bytes(), last.as_bytes()],
            _ => &[b"ZRANGE", self.key, from.as_bytes(), last.as_bytes(), b"WITHSCORES"],
        };
        let reply = self.database.call(request).await?;
        Ok((self.add(kind, &reply, first)? == step && end < self.length).then(|| end.to_string()))
    }

    /// Newest first. One entry more than the step gives the cursor.
    async fn read_entries(&mut self, from: &str, step: usize) -> Result<Option<String>, Problem> {
        let count = (step + 1).to_string();
        let reply = self
            .database
            .call(&[b"XREVRANGE", self.key, from.as_bytes(), b"-", b"COUNT", count.as_bytes()])
            .await?;
        for (index, entry) in reply.as_elements().unwrap_or_default().iter().enumerate() {
            let Some([id, fields]) = entry.as_elements() else { return Err(unexpected_reply()) };
            if index == step {
                return Ok(Some(text(id)));
            }
            let words = self.words(fields)?;
            let field =
                |[field, value]: &[&[u8]; 2]| Field { field: Data::of(field), value: Data::of(value) };
            let fields = words.as_chunks().0.iter().map(field).collect();
            self.elements.push(Element::Stream { id: Some(text(id)), fields });
        }
        Ok(None)
    }

    /// Takes a flat list, and returns how many elements it held.
    fn add(&mut self, kind: CollectionType, reply: &Value, first_index: u64) -> Result<usize, Problem> {
        let words = self.words(reply)?;
        let elements = words.chunks_exact(if matches!(kind, CollectionType::List | CollectionType::Set) {
            1
        } else {
            2
        });
        let count = elements.len();
        self.elements.extend(elements.enumerate().map(|(offset, parts)| {
            let first = Data::of(parts[0]);
            match kind {
                CollectionType::Hash => Element::Hash { field: first, value: Some(Data::of(parts[1])) },
                CollectionType::List => {
                    Element::List { index: Some(first_index + offset as u64), value: first }
                }
                CollectionType::Set => Element::Set { member: first },
                CollectionType::SortedSet => {
                    Element::Zset { member: first, score: Some(String::from_utf8_lossy(parts[1]).into()) }
                }
            }
        }));
        Ok(count)
    }

    fn words<'v>(&mut self, reply: &'v Value) -> Result<Vec<&'v [u8]>, Problem> {
        let words: Option<Vec<_>> =
            reply.as_elements().and_then(|all| all.iter().map(Value::as_bytes).collect());
        let words = words.ok_or_else(unexpected_reply)?;
        self.bytes_read += words.iter().map(|word| word.len()).sum::<usize>();
        Ok(words)
    }
}

pub(super) fn text(value: &Value) -> String {
    String::from_utf8_lossy(value.as_bytes().unwrap_or_default()).into()
}
