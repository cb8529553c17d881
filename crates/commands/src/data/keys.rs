//! Commands on keys of any type.

use resp::Writer;

use crate::Classes;
use crate::database::Database;
use crate::failure::{Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{self, Args, Options};

const SAME_OBJECT: Refusal = Refusal::new("ERR source and destination objects are the same");

pub(crate) fn del(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let mut removed = 0;
    for name in &args[1..] {
        let key = db.find(name)?;
        removed += i64::from(db.delete(key));
    }
    out.integer(removed);
    Ok(())
}

pub(crate) fn exists(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let mut found = 0;
    for name in &args[1..] {
        found += i64::from(db.find(name)?.exists());
    }
    out.integer(found);
    Ok(())
}

pub(crate) fn kind(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    out.simple(db.find(args[1])?.entry().map_or("none", |entry| entry.kind.name()));
    Ok(())
}

pub(crate) fn rename(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    rename_key(db, args[1], args[2], true)?;
    out.ok();
    Ok(())
}

pub(crate) fn renamenx(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    out.integer(rename_key(db, args[1], args[2], false)?.into());
    Ok(())
}

fn rename_key(db: &mut Database, from: &[u8], to: &[u8], replace: bool) -> Outcome<bool> {
    let (source, target) = (db.find(from)?, db.find(to)?);
    ensure(source.exists(), Refusal::new("ERR no such key"))?;
    if from == to || (target.exists() && !replace) {
        return Ok(false);
    }
    db.copy_key(&source, target)?;
    db.remove(source);
    db.notify(Classes::GENERIC, "rename_from", from);
    db.notify(Classes::GENERIC, "rename_to", to);
    Ok(true)
}

pub(crate) fn copy(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (mut target_db, mut replace) = (db.index, false);
    let mut options = Options(&args[3..]);
    while let Some(keyword) = options.keyword() {
        match keyword.bytes() {
            b"db" => target_db = parse::database_index(options.value()?)?,
            b"replace" => replace = true,
            _ => return Err(SYNTAX.into()),
        }
    }
    ensure((db.index, args[1]) != (target_db, args[2]), SAME_OBJECT)?;
    let (source, target) = (db.find(args[1])?, db.find_in(target_db, args[2])?);
    let applies = source.exists() && (replace || !target.exists());
    out.integer(applies.into());
    if applies {
        db.copy_key(&source, target)?;
        db.notify_in(target_db, Classes::GENERIC, "copy_to", args[2]);
    }
    Ok(())
}

pub(crate) fn move_to_database(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let target_db = parse::database_index(args[2])?;
    ensure(target_db != db.index, SAME_OBJECT)?;
    let (source, target) = (db.find(args[1])?, db.find_in(target_db, args[1])?);
    let applies = source.exists() && !target.exists();
    out.integer(applies.into());
    if applies {
        db.copy_key(&source, target)?;
        db.remove(source);
        db.notify(Classes::GENERIC, "move_from", args[1]);
        db.notify_in(target_db, Classes::GENERIC, "move_to", args[1]);
    }
    Ok(())
}
