//! `XACK` and `XPENDING`.

use std::ops::RangeInclusive;

use resp::Writer;

use super::group::Group;
use super::id::{Edge, Id};
use super::no_such_key_or_group;
use super::reply::Elements;
use super::stream::Stream;
use crate::database::{Database, Key};
use crate::failure::{Checked, Outcome, SYNTAX, check_reply_size, ensure};
use crate::parse::{self, Args};
use crate::tree::Pages;

pub(crate) fn xack(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (key, mut stream) = Stream::find(db, args[1])?;
    let mut acknowledged = 0;
    if let Some(mut group) = stream.group(db, args[2])? {
        for text in &args[3..] {
            acknowledged += i64::from(group.release(db, &mut stream.pages, Id::parse(text)?)?);
        }
        if acknowledged > 0 {
            stream.save_with_group(db, key, args[2], &group)?;
        }
    }
    out.integer(acknowledged);
    Ok(())
}

pub(crate) fn xpending(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let filter = (args.len() > 3).then(|| Filter::parse(&args[3..])).transpose()?;
    let (_, stream, group) = find_group(db, args)?;
    match filter {
        Some(filter) => filter.list(db, &stream.pages, &group, out),
        None => summarize(db, &stream.pages, &group, out),
    }
}

/// For a command that starts with a key and a group.
pub(super) fn find_group<'a>(db: &mut Database, args: Args<'a>) -> Outcome<(Key<'a>, Stream, Group)> {
    let (key, stream) = Stream::find(db, args[1])?;
    let group = stream.group(db, args[2])?.ok_or_else(|| no_such_key_or_group(args[1], args[2], ""))?;
    Ok((key, stream, group))
}

fn summarize(db: &mut Database, pages: &Pages, group: &Group, out: &mut Writer) -> Outcome {
    out.array(4);
    out.integer(group.pending_count() as i64);
    for edge in [Edge::First, Edge::Last] {
        out.bulk_or_null(group.pending_edge(db, pages, edge)?.map(Id::text));
    }
    if group.pending_count() == 0 {
        out.null_array();
        return Ok(());
    }
    let mut owners = Elements::new(out.protocol());
    group.each_consumer(db, pages, |_, name, consumer| {
        if consumer.pending_count() > 0 {
            let out = &mut owners.push();
            out.array(2);
            out.bulk(name);
            out.bulk(itoa::Buffer::new().format(consumer.pending_count()));
        }
        Ok(check_reply_size(owners.bytes().len())?)
    })?;
    Ok(owners.write(out)?)
}

struct Filter<'a> {
    least_idle_ms: i64,
    ids: RangeInclusive<Id>,
    most: usize,
    consumer: Option<&'a [u8]>,
}

impl<'a> Filter<'a> {
    fn parse(words: Args<'a>) -> Checked<Self> {
        ensure((3..=6).contains(&words.len()), SYNTAX)?;
        let (least_idle_ms, words) = match words {
            [option, ms, rest @ ..] if option.eq_ignore_ascii_case(b"idle") => (parse::integer(ms)?, rest),
            _ => (0, words),
        };
        let [start, end, count, rest @ ..] = words else { return Err(SYNTAX) };
        let most = parse::integer(count)?.max(0) as usize;
        Ok(Self { least_idle_ms, ids: Id::parse_range(start, end)?, most, consumer: rest.first().copied() })
    }

    fn list(self, db: &mut Database, pages: &Pages, group: &Group, out: &mut Writer) -> Outcome {
        let consumer = match self.consumer {
            Some(name) => Some(group.consumer(db, pages, name)?.unwrap_or_default()),
            None => None,
        };
        let mut deliveries = group.deliveries(db, pages, consumer.as_ref(), self.ids)?;
        let mut listed = Elements::new(out.protocol());
        while listed.count < self.most
            && let Some(delivery) = deliveries.next(db, pages)?
        {
            if delivery.idle_ms(db) >= self.least_idle_ms {
                let out = &mut listed.push();
                out.array(4);
                delivery.id.write(out);
                out.bulk(&delivery.consumer);
                out.integer(delivery.idle_ms(db));
                out.integer(delivery.count);
                check_reply_size(out.position())?;
            }
        }
        Ok(listed.write(out)?)
    }
}
