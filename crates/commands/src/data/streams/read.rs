//! `XREAD` and `XREADGROUP`.

use std::ops::Range;

use bytes::Bytes;
use resp::{Protocol, Writer};
use storage::Direction;

use super::group::{Consumer, Delivery, Group, elapsed_ms};
use super::id::Id;
use super::manage::notify_of_consumer;
use super::progress::Progress;
use super::reply::{Elements, HANDOUT_BYTES, write_entry};
use super::stream::Stream;
use super::{count_or_all, no_such_key_or_group};
use crate::Block;
use crate::database::Database;
use crate::failure::{Checked, Failure, Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{self, Args, Keyword};

/// How stale the seen-time of a waiting consumer may get. Each refresh is a write, and wakes other waiters.
const WAITER_SEEN_MS: i64 = 1000;

const LAST_ID_IN_GROUP: Refusal = Refusal::new(
    "ERR The $ ID is meaningless in the context of XREADGROUP: you want to read the history of this consumer by \
    specifying a proper ID, or use the > ID to get new messages. The $ ID would just return an empty result set.",
);
const NEW_WITHOUT_GROUP: Refusal = Refusal::new(
    "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
);

#[derive(Default)]
struct Request<'a> {
    keys: Args<'a>,
    ids: Args<'a>,
    count: i64,
    /// 0 waits for ever.
    block_ms: Option<u64>,
    /// The names of the group and the consumer.
    member: Option<(&'a [u8], &'a [u8])>,
    skips_pending: bool,
}

/// The entries of one stream for the reply.
struct Batch {
    entries: Elements,
    most_entries: usize,
    most_bytes: usize,
}

impl Batch {
    fn has_room(&self) -> bool {
        self.entries.count < self.most_entries && self.entries.bytes().len() < self.most_bytes
    }
}

/// The first half of what follows `STREAMS`.
pub(crate) fn keys(args: Args) -> Range<usize> {
    let mut at = 1;
    while let Some(option) = args.get(at) {
        at += match Keyword::new(option).bytes() {
            b"noack" => 1,
            b"count" | b"block" => 2,
            b"group" => 3,
            b"streams" if (args.len() - at - 1).is_multiple_of(2) => {
                return at + 1..(at + 1).midpoint(args.len());
            }
            _ => break,
        };
    }
    0..0
}

pub(crate) fn xread<const IN_GROUP: bool>(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let request = Request::parse(args, IN_GROUP, db.now_ms())?;
    // Every stream is checked before the first is written.
    let starts = request.keys.iter().zip(request.ids).map(|(name, id)| request.start(db, name, id));
    let starts = starts.collect::<Outcome<Vec<_>>>()?;
    let (mut streams, is_map) = (Elements::new(out.protocol()), out.protocol() == Protocol::Resp3);
    for (name, &start) in request.keys.iter().zip(&starts) {
        let Some(most_bytes @ 1..) = resp::size_limit(HANDOUT_BYTES).checked_sub(streams.bytes().len())
        else {
            break;
        };
        let entries = Elements::new(out.protocol());
        // Each pending entry stores its consumer's name.
        let name_bytes = request.member.map_or(0, |(_, consumer)| consumer.len());
        let most_entries = count_or_all(request.count).min(most_bytes.div_ceil(name_bytes.max(1)));
        let mut batch = Batch { entries, most_entries, most_bytes };
        request.read(db, name, start, &mut batch)?;
        if batch.entries.count > 0 || (IN_GROUP && start.is_some()) {
            let out = &mut streams.push();
            if !is_map {
                out.array(2);
            }
            out.bulk(name);
            batch.entries.write(out)?;
        }
    }
    match streams.count {
        0 => out.null_array(),
        count if is_map => out.map(count),
        count => out.array(count),
    }
    out.raw(streams.bytes());
    let Some(block_ms) = request.block_ms.filter(|_| streams.count == 0) else { return Ok(()) };
    let retry = request.ids.contains(&&b"$"[..]).then(|| with_ids(args, &starts));
    Err(Failure::WouldBlock(Block { timeout_ms: (block_ms > 0).then_some(block_ms), retry }))
}

/// The request with other ids at its end.
fn with_ids(args: Args, ids: &[Option<Id>]) -> Bytes {
    let texts: Vec<_> = ids.iter().flatten().map(|id| id.text()).collect();
    let kept = args[..args.len() - texts.len()].iter().copied();
    resp::encode_request(&kept.chain(texts.iter().map(|text| &text[..])).collect::<Vec<_>>())
}

impl<'a> Request<'a> {
    fn parse(args: Args<'a>, in_group: bool, now_ms: u64) -> Checked<Self> {
        let (mut request, mut words) = (Self::default(), &args[1..]);
        let needs_group = |option| match in_group {
            true => Ok(()),
            false => Err(format!(
                "ERR The {option} option is only supported by XREADGROUP. You called XREAD instead."
            )),
        };
        loop {
            let (option, rest) = words.split_first().ok_or(SYNTAX)?;
            words = rest;
            match (Keyword::new(option).bytes(), rest) {
                (b"streams", [_, ..]) => break,
                (b"count", [count, rest @ ..]) => (request.count, words) = (parse::integer(count)?, rest),
                (b"block", [ms, rest @ ..]) => {
                    (request.block_ms, words) = (Some(timeout_ms(ms, now_ms)?), rest)
                }
                (b"noack", _) => request.skips_pending = needs_group("NOACK").map(|()| true)?,
                (b"group", [group, consumer, rest @ ..]) => {
                    needs_group("GROUP")?;
                    (request.member, words) = (Some((*group, *consumer)), rest);
                }
                _ => return Err(SYNTAX),
            }
        }
        if !words.len().is_multiple_of(2) {
            let (command, sign) = if in_group { ("xreadgroup", '>') } else { ("xread", '$') };
            let why = format!("for each stream key an ID or '{sign}' must be specified.");
            return Err(format!("ERR Unbalanced '{command}' list of streams: {why}").into());
        }
        ensure(
            request.member.is_some() == in_group,
            Refusal::new("ERR Missing GROUP option for XREADGROUP"),
        )?;
        (request.keys, request.ids) = words.split_at(words.len() / 2);
        Ok(request)
    }

    /// The id to read after, or `None` for the entries that are new to the group.
    fn start(&self, db: &mut Database, name: &[u8], id: &[u8]) -> Outcome<Option<Id>> {
        let (_, stream) = Stream::find(db, name)?;
        let in_group = self.group(db, &stream, name)?.is_some();
        Ok(match id {
            b"$" => ensure(!in_group, LAST_ID_IN_GROUP).map(|()| Some(stream.history.last_id)),
            b">" => ensure(in_group, NEW_WITHOUT_GROUP).map(|()| None),
            // Redis takes the greatest id for `>`.
            _ => Id::parse(id).map(|id| Some(id).filter(|&id| !in_group || id != Id::MAX)),
        }?)
    }

    fn group(&self, db: &mut Database, stream: &Stream, name: &[u8]) -> Outcome<Option<Group>> {
        let Some((group, _)) = self.member else { return Ok(None) };
        let missing = || no_such_key_or_group(name, group, " in XREADGROUP with GROUP option");
        Ok(Some(stream.group(db, group)?.ok_or_else(missing)?))
    }

    fn read(&self, db: &mut Database, name: &[u8], start: Option<Id>, batch: &mut Batch) -> Outcome {
        let (key, mut stream) = Stream::find(db, name)?;
        let Some(((group_name, consumer_name), mut group)) = self.member.zip(self.group(db, &stream, name)?)
        else {
            return read_after(db, &stream, start.unwrap_or_default(), batch).map(drop);
        };
        let known = group.consumer(db, &stream.pages, consumer_name)?;
        match (start, &known) {
            (Some(_), None) => {}
            (Some(start), Some(consumer)) => redeliver(db, &mut stream, &mut group, consumer, start, batch)?,
            (None, _) => self.deliver(db, &mut stream, &mut group, consumer_name, batch)?,
        }
        let fresh_ms = if self.block_ms.is_some() && start.is_none() { WAITER_SEEN_MS } else { 1 };
        let is_fresh = known.as_ref().is_some_and(|consumer| elapsed_ms(db, consumer.seen_ms) < fresh_ms);
        if batch.entries.count == 0 && is_fresh {
            return Ok(());
        }
        let is_active = batch.entries.count > 0 && start.is_none() && !self.skips_pending;
        group.see_consumer(db, &mut stream.pages, consumer_name, is_active)?;
        stream.save_with_group(db, key, group_name, &group)?;
        if known.is_none() {
            notify_of_consumer(db, name);
        }
        Ok(())
    }

    fn deliver(
        &self,
        db: &mut Database,
        stream: &mut Stream,
        group: &mut Group,
        consumer: &[u8],
        batch: &mut Batch,
    ) -> Outcome {
        let ids = read_after(db, stream, group.last_id, batch)?;
        if ids.is_empty() {
            return Ok(());
        }
        let (progress, consumer) = (Progress::of(db, stream)?, Bytes::copy_from_slice(consumer));
        let mut delivery = Delivery { id: Id::ZERO, consumer, at_ms: db.now_ms() as i64, count: 1 };
        for id in ids {
            progress.advance(group, id);
            if !self.skips_pending {
                delivery.id = id;
                group.assign(db, &mut stream.pages, &delivery)?;
            }
        }
        Ok(())
    }
}

/// Returns the ids of the entries that it adds to the batch.
fn read_after(db: &mut Database, stream: &Stream, start: Id, batch: &mut Batch) -> Outcome<Vec<Id>> {
    let mut ids = Vec::new();
    if start >= stream.history.last_id {
        return Ok(ids);
    }
    let mut cursor = stream.walk(stream.ranks(db, start.after())?, Direction::Forward);
    while batch.has_room()
        && let Some(entry) = cursor.next(db, &stream.pages)?
    {
        ids.push(Id::of(&entry)?);
        write_entry(db, &stream.pages, entry, &mut batch.entries.push())?;
    }
    Ok(ids)
}

/// Gives a consumer its pending entries again.
fn redeliver(
    db: &mut Database,
    stream: &mut Stream,
    group: &mut Group,
    consumer: &Consumer,
    mut after: Id,
    batch: &mut Batch,
) -> Outcome {
    while batch.has_room() {
        let next =
            group.deliveries(db, &stream.pages, Some(consumer), after.after())?.next(db, &stream.pages)?;
        let Some(old) = next else { break };
        after = old.id;
        let (entry, out) = (stream.entry(db, old.id)?, &mut batch.entries.push());
        if let Some(entry) = entry {
            write_entry(db, &stream.pages, entry, out)?;
            let again = Delivery { at_ms: db.now_ms() as i64, count: old.count.saturating_add(1), ..old };
            group.assign(db, &mut stream.pages, &again)?;
        } else {
            out.array(2);
            old.id.write(out);
            out.null_array();
        }
    }
    Ok(())
}

fn timeout_ms(text: &[u8], now_ms: u64) -> Checked<u64> {
    let ms = parse::timeout_ms(text)?;
    ensure(i64::try_from(ms + now_ms).is_ok(), Refusal::new("ERR timeout is out of range")).map(|()| ms)
}
