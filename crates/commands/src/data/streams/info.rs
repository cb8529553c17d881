//! `XINFO`.

use resp::Writer;
use storage::Direction;

use super::group::{Consumer, Group, elapsed_ms};
use super::id::{Edge, Id};
use super::progress::Progress;
use super::reply::{write_entries, write_entry};
use super::stream::{BLOCK_ENTRIES, Stream};
use super::{NO_SUCH_KEY, count_or_all, no_such_group, subcommand_syntax};
use crate::database::Database;
use crate::failure::{Checked, Outcome, check_reply_size, ensure};
use crate::parse::{self, Args};
use crate::tree::{DAMAGED, Pages};

const DEFAULT_FULL_COUNT: usize = 10;

pub(crate) fn stream(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let stream = find(db, args)?;
    let (full_count, progress) = (parse_full(args)?, Progress::of(db, &stream)?);
    out.map(if full_count.is_some() { 9 } else { 10 });
    write_overview(&stream, &progress, out);
    if let Some(most) = full_count {
        return Full { pages: &stream.pages, most, start: out.position() }.write(db, &stream, &progress, out);
    }
    named("groups", out).integer(stream.group_count() as i64);
    for (name, edge) in [("first-entry", Edge::First), ("last-entry", Edge::Last)] {
        match stream.edge_id(db, edge)?.map_or(Ok(None), |id| stream.entry(db, id))? {
            Some(entry) => write_entry(db, &stream.pages, entry, named(name, out))?,
            None => named(name, out).null(),
        }
    }
    Ok(())
}

pub(crate) fn groups(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let stream = find(db, args)?;
    let (progress, start) = (Progress::of(db, &stream)?, out.position());
    out.array(stream.group_count());
    stream.each_group(db, |_, name, group| {
        out.map(6);
        named("name", out).bulk(name);
        named("consumers", out).integer(group.consumer_count() as i64);
        named("pending", out).integer(group.pending_count() as i64);
        write_position(&group, &progress, out);
        Ok(check_reply_size(out.position() - start)?)
    })
}

pub(crate) fn consumers(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (stream, start) = (find(db, args)?, out.position());
    let group = stream.group(db, args[3])?.ok_or_else(|| no_such_group(args))?;
    out.array(group.consumer_count());
    group.each_consumer(db, &stream.pages, |db, name, consumer| {
        out.map(4);
        named("name", out).bulk(name);
        named("pending", out).integer(consumer.pending_count() as i64);
        named("idle", out).integer(elapsed_ms(db, consumer.seen_ms));
        named("inactive", out).integer(consumer.active_ms.map_or(-1, |at_ms| elapsed_ms(db, at_ms)));
        Ok(check_reply_size(out.position() - start)?)
    })
}

fn find(db: &mut Database, args: Args) -> Outcome<Stream> {
    let (key, stream) = Stream::find(db, args[2])?;
    ensure(key.exists(), NO_SUCH_KEY)?;
    Ok(stream)
}

/// How many elements of each list to show, if `FULL` is given.
fn parse_full(args: Args) -> Checked<Option<usize>> {
    match &args[3..] {
        [] => Ok(None),
        [full] if full.eq_ignore_ascii_case(b"full") => Ok(Some(DEFAULT_FULL_COUNT)),
        [full, option, count]
            if full.eq_ignore_ascii_case(b"full") && option.eq_ignore_ascii_case(b"count") =>
        {
            let count = parse::integer(count)?;
            Ok(Some(if count < 0 { DEFAULT_FULL_COUNT } else { count_or_all(count) }))
        }
        _ => Err(subcommand_syntax(args)),
    }
}

/// Writes a map's key. The caller writes the value.
fn named<'a, 'b>(name: &str, out: &'a mut Writer<'b>) -> &'a mut Writer<'b> {
    out.bulk(name);
    out
}

fn write_overview(stream: &Stream, progress: &Progress, out: &mut Writer) {
    let blocks = match stream.len() {
        0 => 0,
        length => (stream.history.trimmed_from_block + length).div_ceil(BLOCK_ENTRIES) as i64,
    };
    named("length", out).integer(stream.len() as i64);
    named("radix-tree-keys", out).integer(blocks);
    named("radix-tree-nodes", out).integer(blocks + 1);
    stream.history.last_id.write(named("last-generated-id", out));
    stream.history.max_deleted_id.write(named("max-deleted-entry-id", out));
    named("entries-added", out).integer(stream.history.entries_added);
    progress.first_id.write(named("recorded-first-entry-id", out));
}

fn write_position(group: &Group, progress: &Progress, out: &mut Writer) {
    group.last_id.write(named("last-delivered-id", out));
    for (name, count) in [("entries-read", group.entries_read), ("lag", progress.lag(group))] {
        match count {
            Some(count) => named(name, out).integer(count),
            None => named(name, out).null(),
        }
    }
}

/// What `FULL` adds.
struct Full<'a> {
    pages: &'a Pages,
    most: usize,
    /// Where the reply starts.
    start: usize,
}

impl Full<'_> {
    fn write(&self, db: &mut Database, stream: &Stream, progress: &Progress, out: &mut Writer) -> Outcome {
        write_entries(db, stream, 0..stream.len(), Direction::Forward, self.most, named("entries", out))?;
        named("groups", out).array(stream.group_count());
        stream.each_group(db, |db, name, group| {
            out.map(7);
            named("name", out).bulk(name);
            write_position(&group, progress, out);
            self.write_pending(db, &group, None, out)?;
            named("consumers", out).array(group.consumer_count());
            group.each_consumer(db, self.pages, |db, name, consumer| {
                out.map(5);
                named("name", out).bulk(name);
                named("seen-time", out).integer(consumer.seen_ms);
                named("active-time", out).integer(consumer.active_ms.unwrap_or(-1));
                self.write_pending(db, &group, Some(&consumer), out)
            })
        })
    }

    fn write_pending(
        &self,
        db: &mut Database,
        group: &Group,
        consumer: Option<&Consumer>,
        out: &mut Writer,
    ) -> Outcome {
        let count = consumer.map_or(group.pending_count(), Consumer::pending_count);
        named("pel-count", out).integer(count as i64);
        named("pending", out).array(count.min(self.most));
        let mut deliveries = group.deliveries(db, self.pages, consumer, Id::ALL)?;
        for _ in 0..count.min(self.most) {
            let delivery = deliveries.next(db, self.pages)?.ok_or(DAMAGED)?;
            out.array(3 + usize::from(consumer.is_none()));
            delivery.id.write(out);
            if consumer.is_none() {
                out.bulk(delivery.consumer);
            }
            out.integer(delivery.at_ms);
            out.integer(delivery.count);
            check_reply_size(out.position() - self.start)?;
        }
        Ok(check_reply_size(out.position() - self.start)?)
    }
}
