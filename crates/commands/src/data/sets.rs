//! The commands that only sets have.

use resp::Writer;

use super::collections::arguments::{NOT_POSITIVE, at_least};
use super::collections::random_rank;
use super::collections::reply::{self, Reply, Shape};
use crate::collection::Collection;
use crate::database::Database;
use crate::failure::{Outcome, SYNTAX, ensure};
use crate::parse::Args;
use crate::rows::Kind;

pub(crate) fn sadd(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (key, mut set) = Collection::find(db, args[1], Kind::SET)?;
    let mut added = 0;
    for member in &args[2..] {
        added += i64::from(set.add(db, member)?);
    }
    out.integer(added);
    if added > 0 { set.commit(db, key, "sadd") } else { Ok(()) }
}

pub(crate) fn smismember(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let set = Collection::read(db, args[1], Kind::SET)?;
    out.array(args.len() - 2);
    for member in &args[2..] {
        out.integer(set.get(db, member)?.is_some().into());
    }
    Ok(())
}

pub(crate) fn smove(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (source_key, mut source) = Collection::find(db, args[1], Kind::SET)?;
    if source.is_empty() || args[1] == args[2] {
        out.integer(source.get(db, args[3])?.is_some().into());
        return Ok(());
    }
    let (target_key, mut target) = Collection::find(db, args[2], Kind::SET)?;
    let was_there = source.remove(db, args[3])?;
    out.integer(was_there.into());
    if was_there {
        let is_new = target.add(db, args[3])?;
        source.commit(db, source_key, "srem")?;
        if is_new {
            target.commit(db, target_key, "sadd")?;
        }
    }
    Ok(())
}

pub(crate) fn spop(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    ensure(args.len() <= 3, SYNTAX)?;
    let count = args.get(2).map(|count| at_least(0, count, NOT_POSITIVE)).transpose()?;
    let (key, mut set) = Collection::find(db, args[1], Kind::SET)?;
    let len = set.len();
    match count {
        None if len == 0 => out.null(),
        None => {
            let rank = random_rank(db, len);
            out.bulk(set.member_at(db, rank)?);
            set.remove_ranks(db, rank..rank + 1)?;
        }
        Some(count) if count >= len => {
            reply::all(db, &set, Shape::Set, out)?;
            set.remove_ranks(db, 0..len)?;
        }
        Some(count) => {
            let mut reply = Reply::start(out, Shape::Set, count);
            for _ in 0..count {
                let rank = random_rank(db, set.len());
                let element = set.at(db, rank)?;
                reply.element(db, &set, &element)?;
                set.remove_ranks(db, rank..rank + 1)?;
            }
        }
    }
    if set.len() < len { set.commit(db, key, "spop") } else { Ok(()) }
}
