//! Takes elements off the ends of lists and sorted sets, at once or after waiting.

use std::ops::Range;

use bytes::Bytes;
use resp::Writer;
use storage::Direction;

use super::collections::arguments::{NO_KEYS, NOT_POSITIVE, at_least, timeout_ms};
use super::collections::reply::{self, Shape};
use crate::collection::Collection;
use crate::database::{Database, Key};
use crate::failure::{Checked, Failure, Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{Args, Keyword};
use crate::rows::Kind;
use crate::{Block, Classes};

/// The front is the left of a list, or the lowest score.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    Front,
    Back,
}

impl End {
    fn parse(kind: Kind, word: &[u8]) -> Checked<Self> {
        match (kind, Keyword::new(word).bytes()) {
            (Kind::LIST, b"left") | (Kind::SORTED_SET, b"min") => Ok(Self::Front),
            (Kind::LIST, b"right") | (Kind::SORTED_SET, b"max") => Ok(Self::Back),
            _ => Err(SYNTAX),
        }
    }

    pub fn push(self, db: &mut Database, list: &mut Collection, element: &[u8]) -> Outcome {
        list.insert_at(db, self.pick(0, list.len()), element)
    }

    pub fn push_event(self) -> &'static str {
        self.pick("lpush", "rpush")
    }

    fn pop_event(self, kind: Kind) -> &'static str {
        if kind == Kind::LIST { self.pick("lpop", "rpop") } else { self.pick("zpopmin", "zpopmax") }
    }

    fn ranks(self, count: usize, len: usize) -> Range<usize> {
        self.pick(0..count.min(len), len.saturating_sub(count)..len)
    }

    /// The collection must not be empty.
    fn pop(self, db: &mut Database, collection: &mut Collection) -> Outcome<(Bytes, f64)> {
        collection.take_at(db, self.ranks(1, collection.len()).start)
    }

    fn pop_into_reply(
        self,
        db: &mut Database,
        (key, mut collection): (Key, Collection),
        count: usize,
        shape: Shape,
        out: &mut Writer,
    ) -> Outcome {
        let (ranks, event) = (self.ranks(count, collection.len()), self.pop_event(collection.kind()));
        reply::range(
            db,
            &collection,
            ranks.clone(),
            self.pick(Direction::Forward, Direction::Backward),
            shape,
            out,
        )?;
        if ranks.is_empty() {
            return Ok(());
        }
        collection.remove_ranks(db, ranks)?;
        collection.commit(db, key, event)
    }

    fn pick<T>(self, front: T, back: T) -> T {
        if self == Self::Front { front } else { back }
    }
}

/// `LPOP` and `RPOP`.
pub(crate) fn pop(end: End, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let event = end.pop_event(Kind::LIST);
    if args.len() > 3 {
        return Err(Refusal::wrong_arity(event).into());
    }
    let count = args.get(2).map(|count| at_least(0, count, NOT_POSITIVE)).transpose()?;
    let (key, mut list) = Collection::find(db, args[1], Kind::LIST)?;
    match (count, key.exists()) {
        (None, false) => out.null(),
        (Some(_), false) => out.null_array(),
        (None, true) => {
            out.bulk(end.pop(db, &mut list)?.0);
            list.commit(db, key, event)?;
        }
        (Some(count), true) => end.pop_into_reply(db, (key, list), count, Shape::Members, out)?,
    }
    Ok(())
}

/// `ZPOPMIN` and `ZPOPMAX`.
pub(crate) fn zpop(end: End, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    ensure(args.len() <= 3, SYNTAX)?;
    let count = args.get(2).map(|count| at_least(0, count, NOT_POSITIVE)).transpose()?;
    let found = Collection::find(db, args[1], Kind::SORTED_SET)?;
    end.pop_into_reply(
        db,
        found,
        count.unwrap_or(1),
        if count.is_some() { Shape::Pairs } else { Shape::Flat },
        out,
    )
}

/// `BLPOP`, `BRPOP`, `BZPOPMIN` and `BZPOPMAX`.
pub(crate) fn bpop(kind: Kind, end: End, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let timeout_ms = timeout_ms(args[args.len() - 1], db.now_ms())?;
    let Some((key, mut collection)) = first_that_exists(db, &args[1..args.len() - 1], kind)? else {
        out.null_array();
        return block(timeout_ms);
    };
    let (member, score) = end.pop(db, &mut collection)?;
    out.array(if kind == Kind::LIST { 2 } else { 3 });
    out.bulk(key.name);
    out.bulk(member);
    if kind == Kind::SORTED_SET {
        out.double(score);
    }
    collection.commit(db, key, end.pop_event(kind))
}

/// `LMPOP` and `ZMPOP`.
pub(crate) fn mpop(kind: Kind, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    ManyPop::parse(kind, &args[1..])?.run(db, out).map(drop)
}

/// `BLMPOP` and `BZMPOP`.
pub(crate) fn bmpop(kind: Kind, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (pop, timeout_ms) = (ManyPop::parse(kind, &args[2..])?, timeout_ms(args[1], db.now_ms())?);
    if pop.run(db, out)? { Ok(()) } else { block(timeout_ms) }
}

struct ManyPop<'a> {
    kind: Kind,
    names: Args<'a>,
    end: End,
    count: usize,
}

impl<'a> ManyPop<'a> {
    /// `args` start with the number of keys.
    fn parse(kind: Kind, args: Args<'a>) -> Checked<Self> {
        let keys = at_least(1, args[0], NO_KEYS)?;
        let Some((names, [end, options @ ..])) = args[1..].split_at_checked(keys) else { return Err(SYNTAX) };
        let end = End::parse(kind, end)?;
        let count = match options {
            [] => 1,
            [word, count, rest @ ..] if word.eq_ignore_ascii_case(b"count") => {
                let count = at_least(1, count, Refusal::new("ERR count should be greater than 0"))?;
                ensure(rest.is_empty(), SYNTAX)?;
                count
            }
            _ => return Err(SYNTAX),
        };
        Ok(Self { kind, names, end, count })
    }

    /// Returns whether it found something.
    fn run(self, db: &mut Database, out: &mut Writer) -> Outcome<bool> {
        let Some(found) = first_that_exists(db, self.names, self.kind)? else {
            out.null_array();
            return Ok(false);
        };
        out.array(2);
        out.bulk(found.0.name);
        let shape = if self.kind == Kind::LIST { Shape::Members } else { Shape::Nested };
        self.end.pop_into_reply(db, found, self.count, shape, out)?;
        Ok(true)
    }
}

/// `LMOVE`, and `BLMOVE` with its one more argument.
pub(crate) fn lmove(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let ends = [End::parse(Kind::LIST, args[3])?, End::parse(Kind::LIST, args[4])?];
    move_element(db, args, ends, args.get(5).copied(), out)
}

/// `RPOPLPUSH`, and `BRPOPLPUSH` with its one more argument.
pub(crate) fn rpoplpush(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    move_element(db, args, [End::Back, End::Front], args.get(3).copied(), out)
}

fn move_element(
    db: &mut Database,
    args: Args,
    [from, to]: [End; 2],
    timeout: Option<&[u8]>,
    out: &mut Writer,
) -> Outcome {
    let wait = timeout.map(|timeout| timeout_ms(timeout, db.now_ms())).transpose()?;
    let (source_key, mut source) = Collection::find(db, args[1], Kind::LIST)?;
    if source.is_empty() {
        out.null();
        return wait.map_or(Ok(()), block);
    }
    let (element, _) = from.pop(db, &mut source)?;
    out.bulk(&element);
    if args[1] == args[2] {
        to.push(db, &mut source, &element)?;
        db.notify(Classes::LIST, to.push_event(), args[1]);
    } else {
        let (target_key, mut target) = Collection::find(db, args[2], Kind::LIST)?;
        to.push(db, &mut target, &element)?;
        target.commit(db, target_key, to.push_event())?;
    }
    source.commit(db, source_key, from.pop_event(Kind::LIST))
}

fn first_that_exists<'a>(
    db: &mut Database,
    names: Args<'a>,
    kind: Kind,
) -> Outcome<Option<(Key<'a>, Collection)>> {
    for name in names {
        let found = Collection::find(db, name, kind)?;
        if found.0.exists() {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

fn block(timeout_ms: Option<u64>) -> Outcome {
    Err(Failure::WouldBlock(Block { timeout_ms, retry: None }))
}
