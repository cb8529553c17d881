//! `XGROUP`.

use resp::Writer;

use super::group::Group;
use super::id::Id;
use super::stream::Stream;
use super::{no_such_group, subcommand_syntax};
use crate::Classes;
use crate::database::{Database, Key};
use crate::failure::{Checked, Outcome, Refusal, ensure};
use crate::parse::{self, Args, Options};

const NO_STREAM: Refusal = Refusal::new(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM \
    option to create an empty stream automatically.",
);

pub(crate) fn create(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (may_create, entries_read) = parse_options(args, true)?;
    let (key, mut stream) = Stream::find(db, args[2])?;
    ensure(key.exists() || may_create, NO_STREAM)?;
    ensure(args.len() <= 8, subcommand_syntax(args))?;
    let last_id = if args[4] == b"$" { stream.history.last_id } else { Id::parse(args[4])? };
    let is_new = stream.put_group(db, args[3], &Group::new(last_id, entries_read))?;
    ensure(is_new, Refusal::new("BUSYGROUP Consumer Group name already exists"))?;
    stream.save(db, key)?;
    db.notify(Classes::STREAM, "xgroup-create", args[2]);
    out.ok();
    Ok(())
}

pub(crate) fn setid(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (_, entries_read) = parse_options(args, false)?;
    let (key, stream, mut group) = find_group(db, args)?;
    ensure(args.len() <= 7, subcommand_syntax(args))?;
    group.last_id = if args[4] == b"$" { stream.history.last_id } else { Id::parse_bound(args[4], 0)? };
    group.entries_read = entries_read;
    stream.save_with_group(db, key, args[3], &group)?;
    db.notify(Classes::STREAM, "xgroup-setid", args[2]);
    out.ok();
    Ok(())
}

pub(crate) fn destroy(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (key, mut stream) = Stream::find(db, args[2])?;
    ensure(key.exists(), NO_STREAM)?;
    let group = stream.group(db, args[3])?;
    out.integer(group.is_some().into());
    if let Some(group) = group {
        stream.remove_group(db, args[3], group)?;
        stream.save(db, key)?;
        db.notify(Classes::STREAM, "xgroup-destroy", args[2]);
    }
    Ok(())
}

pub(crate) fn create_consumer(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (key, mut stream, mut group) = find_group(db, args)?;
    let is_new = group.see_consumer(db, &mut stream.pages, args[4], false)?;
    if is_new {
        stream.save_with_group(db, key, args[3], &group)?;
        notify_of_consumer(db, args[2]);
    }
    out.integer(is_new.into());
    Ok(())
}

pub(crate) fn delete_consumer(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (key, mut stream, mut group) = find_group(db, args)?;
    let dropped = group.remove_consumer(db, &mut stream.pages, args[4])?;
    if dropped.is_some() {
        stream.save_with_group(db, key, args[3], &group)?;
        db.notify(Classes::STREAM, "xgroup-delconsumer", args[2]);
    }
    out.integer(dropped.unwrap_or(0) as i64);
    Ok(())
}

pub(super) fn notify_of_consumer(db: &mut Database, key: &[u8]) {
    db.notify(Classes::STREAM, "xgroup-createconsumer", key);
}

fn find_group<'a>(db: &mut Database, args: Args<'a>) -> Outcome<(Key<'a>, Stream, Group)> {
    let (key, stream) = Stream::find(db, args[2])?;
    ensure(key.exists(), NO_STREAM)?;
    let group = stream.group(db, args[3])?.ok_or_else(|| no_such_group(args))?;
    Ok((key, stream, group))
}

/// `MKSTREAM` and `ENTRIESREAD`.
fn parse_options(args: Args, is_create: bool) -> Checked<(bool, Option<i64>)> {
    let (mut options, mut may_create, mut entries_read) = (Options(&args[5..]), false, -1);
    while let Some(keyword) = options.keyword() {
        match keyword.bytes() {
            b"mkstream" if is_create => may_create = true,
            b"entriesread" if !options.0.is_empty() => entries_read = parse::integer(options.value()?)?,
            _ => return Err(subcommand_syntax(args)),
        }
        ensure(entries_read >= -1, Refusal::new("ERR value for ENTRIESREAD must be positive or -1"))?;
    }
    Ok((may_create, (entries_read >= 0).then_some(entries_read)))
}
