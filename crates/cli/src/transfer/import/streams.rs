//! Copies a stream with its groups, consumers and pending entries, a page at a time.

use std::collections::{HashMap, VecDeque};

use anyhow::{Context, Result};
use commands::MAX_CONSUMER_NAME_BYTES;
use redis::{FromRedisValue, Value, cmd};

use super::source::{NOT_REDIS, PageSize, Source, parse};
use super::writer::{KeyWriter, Outcome};

/// Milliseconds in the high half, and the sequence number in the low one.
type Id = u128;

/// A reply of `XINFO`.
type Info = HashMap<String, Value>;

/// The fields and values of an entry.
type Fields = Vec<Vec<u8>>;

struct Delivery {
    consumer: Vec<u8>,
    idle_ms: i64,
    count: i64,
}

/// A stream's entries or a group's pending entries, read from the source by rising id.
struct Pages<T> {
    read: VecDeque<(Id, T)>,
    /// Where the next page starts.
    next: Option<Id>,
    size: PageSize,
}

struct Group {
    name: Vec<u8>,
    pending: Pages<Delivery>,
}

pub fn copy(source: &mut Source, writer: &mut KeyWriter) -> Result<Outcome> {
    let describe = |part| cmd("XINFO").arg(part).arg(writer.name).clone();
    let (Some(stream), Some(described)) =
        (source.ask(&describe("STREAM"))?, source.ask(&describe("GROUPS"))?)
    else {
        return Ok(Outcome::Gone);
    };
    // Only `XGROUP CREATE` makes an empty stream.
    writer.run("XGROUP CREATE", &[b"", b"0", b"MKSTREAM"])?;
    writer.run("XGROUP DESTROY", &[b""])?;
    let mut groups = Vec::new();
    for info in parse::<Vec<Info>>(described)? {
        let Some(group) = copy_group(&info, source, writer)? else {
            return Ok(Outcome::TooLarge(format!(
                "a consumer's name over {} KiB",
                MAX_CONSUMER_NAME_BYTES >> 10
            )));
        };
        groups.push(group);
    }
    if !copy_entries(&mut groups, source, writer)? {
        return Ok(Outcome::long_element());
    }
    copy_history(&parse(stream)?, writer).map(|()| Outcome::Copied)
}

/// `None` if a consumer's name is too long.
fn copy_group(info: &Info, source: &mut Source, writer: &mut KeyWriter) -> Result<Option<Group>> {
    let (name, last_id): (Vec<u8>, Vec<u8>) = (field(info, "name")?, field(info, "last-delivered-id")?);
    let entries_read = field::<Option<i64>>(info, "entries-read")?.unwrap_or(-1).to_string();
    writer.run("XGROUP CREATE", &[&name, &last_id, b"ENTRIESREAD", entries_read.as_bytes()])?;
    let consumers = source.ask(cmd("XINFO").arg("CONSUMERS").arg(writer.name).arg(&name))?;
    for consumer in consumers.map_or(Ok(Vec::new()), parse::<Vec<Info>>)? {
        let consumer: Vec<u8> = field(&consumer, "name")?;
        if consumer.len() > MAX_CONSUMER_NAME_BYTES {
            return Ok(None);
        }
        writer.run("XGROUP CREATECONSUMER", &[&name, &consumer])?;
    }
    Ok(Some(Group { name, pending: Pages::new() }))
}

/// Goes through the entries and each group's pending ones together. Returns false if an entry is too long.
///
/// An entry may be pending and deleted, but `XCLAIM` needs it to exist. So it is added, claimed and deleted.
fn copy_entries(groups: &mut [Group], source: &mut Source, writer: &mut KeyWriter) -> Result<bool> {
    let (mut entries, mut is_empty, key) = (Pages::new(), true, writer.name);
    loop {
        let mut least = entries.peek(|from, count| read_entries(source, key, from, count))?;
        for Group { name, pending } in groups.iter_mut() {
            let id = pending.peek(|from, count| read_pending(source, key, name, from, count))?;
            least = least.into_iter().chain(id).min();
        }
        let Some(id) = least else { return Ok(true) };
        let (fields, id_text) = (entries.take(id), format_id(id).into_bytes());
        let is_deleted = fields.is_none();
        let mut words = fields.unwrap_or_else(|| vec![Vec::new(); 2]);
        words.insert(0, id_text.clone());
        if !writer.add_elements("XADD", &words, words.len())? {
            return Ok(false);
        }
        for Group { name, pending } in groups.iter_mut() {
            let Some(Delivery { consumer, idle_ms, count }) = pending.take(id) else { continue };
            let terms = format!("IDLE {idle_ms} RETRYCOUNT {count} FORCE JUSTID");
            let mut arguments = vec![&name[..], &consumer, b"0", &id_text];
            arguments.extend(terms.split(' ').map(str::as_bytes));
            writer.run("XCLAIM", &arguments)?;
        }
        match (is_deleted, is_empty) {
            (false, _) => is_empty = false,
            // It may have been trimmed, which unlike XDEL leaves no trace in the greatest deleted id.
            (true, true) => writer.run("XTRIM", &[b"MAXLEN", b"0"])?,
            (true, false) => writer.run("XDEL", &[&id_text])?,
        }
    }
}

fn copy_history(stream: &Info, writer: &mut KeyWriter) -> Result<()> {
    let mut arguments = vec![field::<String>(stream, "last-generated-id")?];
    // Redis has these since version 7.
    for (option, name) in [("ENTRIESADDED", "entries-added"), ("MAXDELETEDID", "max-deleted-entry-id")] {
        if let Some(value) = field(stream, name)? {
            arguments.extend([option.into(), value]);
        }
    }
    writer.run("XSETID", &arguments.iter().map(String::as_bytes).collect::<Vec<_>>())
}

/// A page, and its size in bytes.
type Page<T> = (Vec<(String, T)>, usize);

fn read_entries(source: &mut Source, key: &[u8], from: &str, count: usize) -> Result<Page<Fields>> {
    let reply = source.ask(cmd("XRANGE").arg(key).arg(from).arg("+").arg("COUNT").arg(count))?;
    let entries: Vec<(String, Fields)> = rows(reply)?;
    let bytes = entries.iter().flat_map(|(_, fields)| fields).map(Vec::len).sum();
    Ok((entries, bytes))
}

fn read_pending(
    source: &mut Source,
    key: &[u8],
    group: &[u8],
    from: &str,
    count: usize,
) -> Result<Page<Delivery>> {
    let reply = source.ask(cmd("XPENDING").arg(key).arg(group).arg(from).arg("+").arg(count))?;
    let delivery = |(id, consumer, idle_ms, count)| (id, Delivery { consumer, idle_ms, count });
    let pending: Vec<_> = rows(reply)?.into_iter().map(delivery).collect();
    let bytes = pending.iter().map(|(_, delivery)| delivery.consumer.len()).sum();
    Ok((pending, bytes))
}

/// Parses each element by itself, because the library reads a list of tuples as a flat one where it can.
fn rows<T: FromRedisValue>(reply: Option<Value>) -> Result<Vec<T>> {
    reply.map_or(Ok(Vec::new()), parse::<Vec<Value>>)?.into_iter().map(parse).collect()
}

impl<T> Pages<T> {
    fn new() -> Self {
        Self { read: VecDeque::new(), next: Some(0), size: PageSize::default() }
    }

    /// The next id. `read` takes the id at which a page starts, and its length.
    fn peek(&mut self, read: impl FnOnce(&str, usize) -> Result<Page<T>>) -> Result<Option<Id>> {
        if let Some(from) = self.next.filter(|_| self.read.is_empty()) {
            let (page, bytes) = read(&format_id(from), self.size.count())?;
            for (id, item) in page {
                self.read.push_back((parse_id(&id).filter(|&id| id >= from).context(NOT_REDIS)?, item));
            }
            let last = self.read.back().filter(|_| self.read.len() == self.size.count());
            self.next = last.and_then(|(id, _)| id.checked_add(1));
            self.size.adapt(bytes);
        }
        Ok(self.read.front().map(|&(id, _)| id))
    }

    fn take(&mut self, id: Id) -> Option<T> {
        self.read.front().filter(|(next, _)| *next == id)?;
        self.read.pop_front().map(|(_, item)| item)
    }
}

/// A missing field reads as nil.
fn field<T: FromRedisValue>(info: &Info, name: &str) -> Result<T> {
    parse(info.get(name).cloned().unwrap_or(Value::Nil))
}

fn parse_id(text: &str) -> Option<Id> {
    let (ms, sequence) = text.split_once('-')?;
    Some(Id::from(ms.parse::<u64>().ok()?) << 64 | Id::from(sequence.parse::<u64>().ok()?))
}

fn format_id(id: Id) -> String {
    format!("{}-{}", id >> 64, id as u64)
}
