//! Small and large values of every type, and a way to compare two servers' data. Both work with Valkey too.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use resp::Value;
use xxhash_rust::xxh3::xxh3_64;

use crate::Client;

/// Enough for member rows in a tree, and for several pages of every reader.
pub const LARGE_LENGTH: usize = 3000;
/// How many keys [`write`] makes.
pub const KEYS: u64 = 2 * 23;

const DATABASES: [u8; 2] = [0, 9];
const PAGE: usize = 500;
const HOUR_MS: i64 = 3_600_000;

/// `%` stands for bytes that are not text, and `@` for a long element.
const SMALL_VALUES: &str = "
    SET string%  %
    SETBIT bitmap 77 1
    PFADD counter a b c
    HSET hash%  b 1  % %  a @
    RPUSH list  a % a @
    SADD set  % @ a
    SADD integers  3 1 2
    ZADD zset  -inf a  0.1 %  1e300 @  inf b
    XADD stream 1-1  f 1  f %
    XADD stream 18446744073709551615-18446744073709551615  % @
    XGROUP CREATE stream-empty idle $ MKSTREAM
    XADD stream-emptied MAXLEN 0 5-5 f v
    XADD stream-trimmed 1-0 f v
    XADD stream-trimmed 2-0 f v
    XGROUP CREATE stream-trimmed g 0
    XREADGROUP GROUP g c STREAMS stream-trimmed >
    XTRIM stream-trimmed MAXLEN 1
    HSET @ field value
    RPUSH empty-element-and-expiry a
    LSET empty-element-and-expiry 0 ''
    EXPIRE empty-element-and-expiry 100000
";

/// Ends with pending entries that are trimmed, deleted, idle, and delivered many times.
const LARGE_EXTRAS: &str = "
    SETRANGE large-string 300000 %
    APPEND large-string @
    SETBIT large-bitmap 20000000 1
    SETBIT large-bitmap 9 1
    HSET large-hash @ @
    RPUSH large-elements @ @ @ @ @ @ @ @
    XGROUP CREATE large-stream workers 0
    XGROUP CREATE large-stream % 0
    XGROUP CREATE large-stream late $
    XGROUP CREATECONSUMER large-stream late lazy
    XREADGROUP GROUP workers ann COUNT 700 STREAMS large-stream >
    XREADGROUP GROUP workers % COUNT 200 STREAMS large-stream >
    XREADGROUP GROUP % bob COUNT 50 STREAMS large-stream >
    XACK large-stream workers 5-1 6-1 300-1
    XCLAIM large-stream workers cy 0 20-1 800-1 IDLE 7200000 RETRYCOUNT 9
    XTRIM large-stream MINID 4
    XDEL large-stream 30-1 31-1 2000-1 3000-1
    EXPIRE large-string 100000
    EXPIRE large-zset 100000
    EXPIRE large-stream 100000
";

/// Leaves the client in database 0.
pub fn write(client: &mut Client) -> Result<()> {
    DATABASES.into_iter().rev().try_for_each(|db| write_database(client, db, LARGE_LENGTH))
}

/// Large collections get `length` elements. Leaves the client in `db`.
pub(crate) fn write_database(client: &mut Client, db: u8, length: usize) -> Result<()> {
    let mut script = SMALL_VALUES.to_owned();
    let list = |element: fn(usize) -> String| (1..=length).map(element).collect::<String>();
    script += &format!("HSET large-hash {}\n", list(|n| format!("field-{n}% value-{n} ")));
    script += &format!("RPUSH large-list {}\n", list(|n| format!("element-{}% ", n % 1000)));
    script += &format!("SADD large-set {}\n", list(|n| format!("member-{n}% ")));
    script += &format!("ZADD large-zset {}\n", list(|n| format!("{} member-{n}% ", (n % 700) as f64 / 7.0)));
    script += &format!(
        "PFADD large-counter {}\n",
        (1..=LARGE_LENGTH).map(|n| format!("{n} {n}% ")).collect::<String>()
    );
    script += &list(|n| format!("XADD large-stream {n}-1 number {n} % %\n"));
    script += LARGE_EXTRAS;
    let requests: Vec<Vec<_>> =
        script.lines().map(|line| line.split_whitespace().map(expand).collect()).collect();
    client.run(&["SELECT", &db.to_string()])?;
    for pipeline in requests.chunks(PAGE) {
        let pipeline = || pipeline.iter().filter(|request| !request.is_empty());
        pipeline().try_for_each(|request| client.send(request))?;
        pipeline().try_for_each(|_| checked(client.receive()?).map(drop))?;
    }
    Ok(())
}

fn expand(word: &str) -> Vec<u8> {
    match word {
        "''" => Vec::new(),
        "@" => (0..100_000_u32).map(|n| (n % 251) as u8).collect(),
        _ => word.split('%').map(str::as_bytes).collect::<Vec<_>>().join(&b"\0\xff\r\n"[..]),
    }
}

/// By database and key.
#[derive(Debug, PartialEq)]
pub struct Contents(pub(crate) BTreeMap<(u8, Vec<u8>), Summary>);

#[derive(Debug, PartialEq)]
pub(crate) struct Summary {
    pub kind: Value,
    pub expiry: Value,
    pub digest: u64,
    /// Of a stream's pending entries. Unlike the rest, they change as time passes.
    idle_hours: Vec<i64>,
}

impl Contents {
    /// Reads large values in pages, so that a node's own copy can answer. Leaves the client in database 0.
    pub fn read(client: &mut Client) -> Result<Self> {
        let mut contents = BTreeMap::new();
        for db in (0..16).rev() {
            client.run(&["SELECT", &db.to_string()])?;
            let names = scan(client, &[b"SCAN"])?;
            ensure!(ask(client, &[b"DBSIZE"])? == Value::Integer(names.len() as i64), "DBSIZE is wrong");
            for name in names.iter().filter_map(Value::as_bytes) {
                let (kind, expiry) = (ask(client, &[b"TYPE", name])?, ask(client, &[b"PEXPIRETIME", name])?);
                let mut idle_hours = Vec::new();
                let digest = digest(&read_value(client, name, &kind, &mut idle_hours)?);
                contents.insert((db, name.to_vec()), Summary { kind, expiry, digest, idle_hours });
            }
        }
        Ok(Self(contents))
    }

    /// Fails unless the server has the same, and names the keys that differ.
    pub fn check(&self, client: &mut Client) -> Result<()> {
        let found = Self::read(client)?;
        let differing = self.0.keys().chain(found.0.keys()).filter(|key| self.0.get(key) != found.0.get(key));
        let names: Vec<_> =
            differing.map(|(db, name)| format!("{db} {:.40}", name.escape_ascii().to_string())).collect();
        ensure!(names.is_empty(), "these keys differ: {names:?}");
        Ok(())
    }
}

fn read_value(
    client: &mut Client,
    name: &[u8],
    kind: &Value,
    idle_hours: &mut Vec<i64>,
) -> Result<Vec<Value>> {
    let sorted = |words: Vec<Value>, words_per_element| {
        let mut elements: Vec<_> = words.chunks(words_per_element).collect();
        elements.sort_by_key(|element| element[0].as_bytes());
        elements.concat()
    };
    Ok(match kind.as_bytes().unwrap_or_default() {
        b"hash" => sorted(scan(client, &[b"HSCAN", name])?, 2),
        b"set" => sorted(scan(client, &[b"SSCAN", name])?, 1),
        b"list" => ranks(client, &[b"LRANGE", name], &[])?,
        b"zset" => ranks(client, &[b"ZRANGE", name], &[b"WITHSCORES"])?,
        b"stream" => read_stream(client, name, idle_hours)?,
        _ => vec![ask(client, &[b"GET", name])?],
    })
}

fn read_stream(client: &mut Client, name: &[u8], idle_hours: &mut Vec<i64>) -> Result<Vec<Value>> {
    let history = ["length", "last-generated-id", "max-deleted-entry-id", "entries-added"];
    let mut parts = fields(&ask(client, &[b"XINFO", b"STREAM", name])?, &history)?;
    parts.push(ask(client, &[b"XRANGE", name, b"-", b"+"])?);
    for info in elements(ask(client, &[b"XINFO", b"GROUPS", name])?)? {
        let described = fields(&info, &["name", "last-delivered-id", "entries-read", "pending"])?;
        let group = described[0].as_bytes().context("no name")?;
        for consumer in elements(ask(client, &[b"XINFO", b"CONSUMERS", name, group])?)? {
            parts.extend(fields(&consumer, &["name", "pending"])?);
        }
        for pending in elements(ask(client, &[b"XPENDING", name, group, b"-", b"+", b"100000"])?)? {
            let mut pending = elements(pending)?;
            idle_hours.push(pending.remove(2).as_integer().context("no idle time")? / HOUR_MS);
            parts.extend(pending);
        }
        parts.extend(described);
    }
    Ok(parts)
}

fn scan(client: &mut Client, start: &[&[u8]]) -> Result<Vec<Value>> {
    let (mut cursor, mut found, count) = (b"0".to_vec(), Vec::new(), PAGE.to_string());
    loop {
        let mut reply = elements(ask(client, &[start, &[&cursor, b"COUNT", count.as_bytes()]].concat())?)?;
        found.extend(elements(reply.pop().context("no page")?)?);
        cursor = reply[0].as_bytes().context("no cursor")?.to_vec();
        if cursor == b"0" {
            return Ok(found);
        }
    }
}

fn ranks(client: &mut Client, start: &[&[u8]], options: &[&[u8]]) -> Result<Vec<Value>> {
    let (mut first, mut found) = (0, Vec::new());
    loop {
        let [from, to] = [first, first + PAGE - 1].map(|rank| rank.to_string());
        let page = elements(ask(client, &[start, &[from.as_bytes(), to.as_bytes()], options].concat())?)?;
        if page.is_empty() {
            return Ok(found);
        }
        found.extend(page);
        first += PAGE;
    }
}

pub(crate) fn fields(info: &Value, names: &[&str]) -> Result<Vec<Value>> {
    let pairs = info.as_elements().context("no fields")?.as_chunks().0;
    let field = |name: &&str| pairs.iter().find(|[other, _]| other.as_bytes() == Some(name.as_bytes()));
    names
        .iter()
        .map(|name| field(name).map(|[_, value]| value.clone()).context("a field is missing"))
        .collect()
}

/// Upgrade fixtures hold these, so how they are made must never change.
pub(crate) fn digest(values: &[Value]) -> u64 {
    let digest_of = |value: &Value| match (value.as_bytes(), value.as_integer(), value.as_elements()) {
        (Some(bytes), ..) => xxh3_64(bytes),
        (_, Some(number), _) => number as u64,
        (.., Some(elements)) => digest(elements),
        _ => u64::MAX,
    };
    xxh3_64(&values.iter().flat_map(|value| digest_of(value).to_le_bytes()).collect::<Vec<_>>())
}

pub(crate) fn ask(client: &mut Client, request: &[&[u8]]) -> Result<Value> {
    checked(client.call(request)?)
}

fn checked(reply: Value) -> Result<Value> {
    ensure!(!matches!(reply, Value::Error(_)), "{reply:?}");
    Ok(reply)
}

pub(crate) fn elements(reply: Value) -> Result<Vec<Value>> {
    reply.as_elements().map(<[_]>::to_vec).context("no list")
}
