//! The commands that several types of collection have in common.

pub(crate) mod arguments;
pub(crate) mod reply;

use std::collections::BTreeMap;

use resp::{Protocol, Writer};

use self::reply::{Reply, Shape};
use super::scan::{DEFAULT_COUNT, parse_count, parse_cursor};
use crate::collection::Collection;
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, check_reply_size, ensure};
use crate::glob::Glob;
use crate::parse::{Args, Options};
use crate::rows::Kind;

/// What an empty string takes in a reply.
const LEAST_REPLY_BYTES: usize = 6;

pub(crate) fn len(kind: Kind, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    out.integer(Collection::read(db, args[1], kind)?.len() as i64);
    Ok(())
}

pub(crate) fn contains(kind: Kind, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    out.integer(Collection::read(db, args[1], kind)?.get(db, args[2])?.is_some().into());
    Ok(())
}

pub(crate) fn all(kind: Kind, shape: Shape, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let collection = Collection::read(db, args[1], kind)?;
    reply::all(db, &collection, shape, out)
}

pub(crate) fn remove(
    kind: Kind,
    event: &'static str,
    db: &mut Database,
    args: Args,
    out: &mut Writer,
) -> Outcome {
    let (key, mut collection) = Collection::find(db, args[1], kind)?;
    let mut removed = 0;
    for member in &args[2..] {
        removed += i64::from(collection.remove(db, member)?);
    }
    out.integer(removed);
    if removed > 0 { collection.commit(db, key, event) } else { Ok(()) }
}

/// `HSCAN`, `SSCAN` and `ZSCAN`.
pub(crate) fn scan(kind: Kind, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let cursor = parse_cursor(args[2])?;
    let collection = Collection::read(db, args[1], kind)?;
    let (mut pattern, count) = scan_options(Options(if collection.is_empty() { &[] } else { &args[3..] }))?;
    let (page, next) = collection.scan(db, cursor, count)?;
    let mut matching = Vec::with_capacity(page.len());
    for element in page {
        if pattern.matches(&collection.member(db, &element)?)? {
            matching.push(element);
        }
    }
    out.array(2);
    out.bulk(itoa::Buffer::new().format(next));
    // A scan gives scores as strings in every protocol.
    let protocol = out.protocol();
    out.set_protocol(Protocol::Resp2);
    let mut reply =
        Reply::start(out, if kind == Kind::SET { Shape::Members } else { Shape::Flat }, matching.len());
    let written = matching.iter().try_for_each(|element| reply.element(db, &collection, element));
    out.set_protocol(protocol);
    written
}

fn scan_options(mut options: Options<'_>) -> Checked<(Glob<'_>, usize)> {
    let (mut pattern, mut count) = (&b"*"[..], DEFAULT_COUNT);
    while let Some(keyword) = options.keyword() {
        match keyword.bytes() {
            b"match" => pattern = options.value()?,
            b"count" => count = parse_count(options.value()?)?,
            _ => return Err(SYNTAX),
        }
    }
    Ok((Glob::new(pattern), count))
}

/// `HRANDFIELD`, `SRANDMEMBER` and `ZRANDMEMBER`.
pub(crate) fn random(kind: Kind, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let asked = (args.len() > 2).then(|| random_options(kind, args)).transpose()?;
    let collection = Collection::read(db, args[1], kind)?;
    let len = collection.len();
    let Some((count, shape)) = asked else {
        let rank = (len > 0).then(|| random_rank(db, len));
        out.bulk_or_null(rank.map(|rank| collection.member_at(db, rank)).transpose()?);
        return Ok(());
    };
    let (may_repeat, count) = (count < 0, count.unsigned_abs() as usize);
    if len == 0 || (!may_repeat && count >= len) {
        return reply::all(db, &collection, shape, out);
    }
    check_reply_size(count.saturating_mul(LEAST_REPLY_BYTES))?;
    let mut reply = Reply::start(out, shape, count);
    // A shuffle of all ranks, of which only the swapped ones are stored.
    let mut swapped = BTreeMap::new();
    for drawn in 0..count {
        let rank = if may_repeat {
            random_rank(db, len)
        } else {
            let (slot, last) = (random_rank(db, len - drawn), len - drawn - 1);
            let filler = swapped.get(&last).copied().unwrap_or(last);
            swapped.insert(slot, filler).unwrap_or(slot)
        };
        let element = collection.at(db, rank)?;
        reply.element(db, &collection, &element)?;
    }
    Ok(())
}

fn random_options(kind: Kind, args: Args) -> Checked<(i64, Shape)> {
    ensure(kind != Kind::SET || args.len() == 3, SYNTAX)?;
    let count = arguments::negatable(args[2])?;
    let with: &[u8] = if kind == Kind::HASH { b"withvalues" } else { b"withscores" };
    match args[3..] {
        [] => Ok((count, Shape::Members)),
        [option] if option.eq_ignore_ascii_case(with) => {
            ensure(count.abs() <= i64::MAX / 2, Refusal::new("ERR value is out of range"))?;
            Ok((count, Shape::Pairs))
        }
        _ => Err(SYNTAX),
    }
}

pub(super) fn random_rank(db: &mut Database, len: usize) -> usize {
    ((u128::from(db.view.random()) * len as u128) >> 64) as usize
}
