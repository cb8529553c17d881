//! Commands on a stream's entries that involve no group.

use resp::Writer;
use storage::Direction;

use super::NO_SUCH_KEY;
use super::id::{Edge, Id};
use super::reply::write_entries;
use super::stream::Stream;
use crate::Classes;
use crate::database::Database;
use crate::failure::{Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{self, Args, Options};

const BELOW_GIVEN_DELETED: Refusal =
    Refusal::new("ERR The ID specified in XSETID is smaller than the provided max_deleted_entry_id");
const BELOW_DELETED: Refusal =
    Refusal::new("ERR The ID specified in XSETID is smaller than current max_deleted_entry_id");
const BELOW_TOP: Refusal =
    Refusal::new("ERR The ID specified in XSETID is smaller than the target stream top item");
const BELOW_LENGTH: Refusal =
    Refusal::new("ERR The entries_added specified in XSETID is smaller than the target stream length");

pub(crate) fn xlen(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    out.integer(Stream::find(db, args[1])?.1.len() as i64);
    Ok(())
}

pub(crate) fn xrange(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    range(db, args, [args[2], args[3]], Direction::Forward, out)
}

pub(crate) fn xrevrange(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    range(db, args, [args[3], args[2]], Direction::Backward, out)
}

fn range(
    db: &mut Database,
    args: Args,
    [start, end]: [&[u8]; 2],
    direction: Direction,
    out: &mut Writer,
) -> Outcome {
    let ids = Id::parse_range(start, end)?;
    let (mut options, mut most) = (Options(&args[4..]), usize::MAX);
    while let Some(keyword) = options.keyword() {
        ensure(keyword.bytes() == b"count", SYNTAX)?;
        most = parse::integer(options.value()?)?.max(0) as usize;
    }
    let (key, stream) = Stream::find(db, args[1])?;
    if key.exists() && most == 0 {
        out.null_array();
        return Ok(());
    }
    let ranks = stream.ranks(db, ids)?;
    write_entries(db, &stream, ranks, direction, most, out)
}

pub(crate) fn xdel(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (key, mut stream) = Stream::find(db, args[1])?;
    let mut deleted = 0;
    for text in args[2..].iter().take_while(|_| key.exists()) {
        deleted += i64::from(stream.delete(db, Id::parse(text)?)?);
    }
    if deleted > 0 {
        stream.save(db, key)?;
        db.notify(Classes::STREAM, "xdel", args[1]);
    }
    out.integer(deleted);
    Ok(())
}

pub(crate) fn xsetid(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let last_id = Id::parse(args[2])?;
    let (mut options, mut entries_added, mut max_deleted_id) = (Options(&args[3..]), None, Id::ZERO);
    while let Some(keyword) = options.keyword() {
        match keyword.bytes() {
            b"entriesadded" => entries_added = Some(parse::integer(options.value()?)?),
            b"maxdeletedid" => max_deleted_id = Id::parse(options.value()?)?,
            _ => return Err(SYNTAX.into()),
        }
        ensure(
            entries_added.is_none_or(|added| added >= 0),
            Refusal::new("ERR entries_added must be positive"),
        )?;
        ensure(last_id >= max_deleted_id, BELOW_GIVEN_DELETED)?;
    }
    let (key, mut stream) = Stream::find(db, args[1])?;
    ensure(key.exists(), NO_SUCH_KEY)?;
    ensure(last_id >= stream.history.max_deleted_id, BELOW_DELETED)?;
    ensure(Some(last_id) >= stream.edge_id(db, Edge::Last)?, BELOW_TOP)?;
    ensure(entries_added.is_none_or(|added| added >= stream.len() as i64), BELOW_LENGTH)?;
    let history = &mut stream.history;
    history.last_id = last_id;
    history.entries_added = entries_added.unwrap_or(history.entries_added);
    if max_deleted_id != Id::ZERO {
        history.max_deleted_id = max_deleted_id;
    }
    stream.save(db, key)?;
    db.notify(Classes::STREAM, "xsetid", args[1]);
    out.ok();
    Ok(())
}
