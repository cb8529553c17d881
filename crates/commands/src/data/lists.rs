//! The commands on lists, but for those that pop.

use std::ops::Range;

use resp::Writer;
use storage::Direction::{self, Backward, Forward};

use super::collections::arguments::{at_least, negatable, ranks};
use super::collections::reply::{self, Shape};
use super::pops::End;
use crate::collection::Collection;
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, check_reply_size, ensure};
use crate::parse::{self, Args, Keyword, Options};
use crate::rows::Kind;

pub(crate) fn push(end: End, may_create: bool, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (key, mut list) = Collection::find(db, args[1], Kind::LIST)?;
    if list.is_empty() && !may_create {
        out.integer(0);
        return Ok(());
    }
    args[2..].iter().try_for_each(|element| end.push(db, &mut list, element))?;
    out.integer(list.len() as i64);
    list.commit(db, key, end.push_event())
}

pub(crate) fn lrange(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (first, last) = (parse::integer(args[2])?, parse::integer(args[3])?);
    let list = Collection::read(db, args[1], Kind::LIST)?;
    reply::range(db, &list, ranks(first, last, list.len()), Forward, Shape::Members, out)
}

pub(crate) fn lindex(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let list = Collection::read(db, args[1], Kind::LIST)?;
    let rank = if list.is_empty() { None } else { rank_of(args[2], &list)? };
    out.bulk_or_null(rank.map(|rank| list.member_at(db, rank)).transpose()?);
    Ok(())
}

pub(crate) fn lset(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (key, mut list) = Collection::find(db, args[1], Kind::LIST)?;
    ensure(key.exists(), Refusal::new("ERR no such key"))?;
    let rank = rank_of(args[2], &list)?.ok_or(Refusal::new("ERR index out of range"))?;
    list.replace_at(db, rank, args[3])?;
    out.ok();
    list.commit(db, key, "lset")
}

pub(crate) fn ltrim(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (first, last) = (parse::integer(args[2])?, parse::integer(args[3])?);
    let (key, mut list) = Collection::find(db, args[1], Kind::LIST)?;
    let kept = Some(ranks(first, last, list.len())).filter(|kept| !kept.is_empty()).unwrap_or(0..0);
    list.remove_ranks(db, kept.end..list.len())?;
    list.remove_ranks(db, 0..kept.start)?;
    out.ok();
    if key.exists() { list.commit(db, key, "ltrim") } else { Ok(()) }
}

pub(crate) fn linsert(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let is_after = match Keyword::new(args[2]).bytes() {
        b"before" => false,
        b"after" => true,
        _ => return Err(SYNTAX.into()),
    };
    let (key, mut list) = Collection::find(db, args[1], Kind::LIST)?;
    let Some(pivot) = Search { most: 1, ..Search::ALL }.run(db, &list, args[3])?.pop() else {
        out.integer(if key.exists() { -1 } else { 0 });
        return Ok(());
    };
    list.insert_at(db, pivot.start + usize::from(is_after), args[4])?;
    out.integer(list.len() as i64);
    list.commit(db, key, "linsert")
}

pub(crate) fn lrem(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let count = negatable(args[2])?;
    let (key, mut list) = Collection::find(db, args[1], Kind::LIST)?;
    let search =
        Search { direction: direction_of(count), most: or_all(count.unsigned_abs() as usize), ..Search::ALL };
    let (mut runs, len) = (search.run(db, &list, args[3])?, list.len());
    if search.direction == Forward {
        runs.reverse();
    }
    runs.into_iter().try_for_each(|run| list.remove_ranks(db, run))?;
    out.integer((len - list.len()) as i64);
    if list.len() < len { list.commit(db, key, "lrem") } else { Ok(()) }
}

pub(crate) fn lpos(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (search, has_count) = lpos_options(Options(&args[3..]))?;
    let list = Collection::read(db, args[1], Kind::LIST)?;
    let (runs, start) = (search.run(db, &list, args[2])?, out.position());
    if has_count {
        out.array(runs.iter().map(Range::len).sum());
    } else if runs.is_empty() {
        out.null();
    }
    let in_order = |run: Range<usize>| {
        (0..run.len())
            .map(move |step| if search.direction == Forward { run.start + step } else { run.end - 1 - step })
    };
    for (written, rank) in runs.into_iter().flat_map(in_order).enumerate() {
        out.integer(rank as i64);
        if written % 2048 == 2047 {
            check_reply_size(out.position() - start)?;
            db.view.pause()?;
        }
    }
    Ok(())
}

fn lpos_options(mut options: Options) -> Checked<(Search, bool)> {
    const ZERO_RANK: Refusal = Refusal::new(
        "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to \
         start from the end of the list",
    );
    let (mut search, mut has_count) = (Search { most: 1, ..Search::ALL }, false);
    while let Some(keyword) = options.keyword() {
        let value = options.value()?;
        match keyword.bytes() {
            b"rank" => {
                let rank = negatable(value)?;
                search.skipped = (rank.unsigned_abs() as usize).checked_sub(1).ok_or(ZERO_RANK)?;
                search.direction = direction_of(rank);
            }
            b"count" => {
                search.most = or_all(at_least(0, value, Refusal::new("ERR COUNT can't be negative"))?);
                has_count = true;
            }
            b"maxlen" => {
                search.compared = or_all(at_least(0, value, Refusal::new("ERR MAXLEN can't be negative"))?)
            }
            _ => return Err(SYNTAX),
        }
    }
    Ok((search, has_count))
}

#[derive(Clone, Copy)]
struct Search {
    direction: Direction,
    /// How many elements to look at.
    compared: usize,
    /// How many matches to pass over, and how many to take then.
    skipped: usize,
    most: usize,
}

impl Search {
    const ALL: Self = Self { direction: Forward, compared: usize::MAX, skipped: 0, most: usize::MAX };

    /// The ranks of the matches, as runs of neighbours in the order found.
    fn run(mut self, db: &mut Database, list: &Collection, wanted: &[u8]) -> Outcome<Vec<Range<usize>>> {
        let (mut runs, mut elements) = (Vec::<Range<usize>>::new(), list.walk(0..list.len(), self.direction));
        for step in 0..self.compared {
            let Some(element) = elements.next(db, list)? else { break };
            if !list.has_member(db, &element, wanted)? {
                continue;
            }
            if self.skipped > 0 {
                self.skipped -= 1;
                continue;
            }
            let rank = if self.direction == Forward { step } else { list.len() - 1 - step };
            match runs.last_mut() {
                Some(run) if run.end == rank => run.end += 1,
                Some(run) if run.start == rank + 1 => run.start -= 1,
                _ => runs.push(rank..rank + 1),
            }
            self.most -= 1;
            if self.most == 0 {
                break;
            }
        }
        Ok(runs)
    }
}

fn rank_of(index: &[u8], list: &Collection) -> Checked<Option<usize>> {
    let index = parse::integer(index)?;
    Ok(ranks(index, index, list.len()).next())
}

fn direction_of(count: i64) -> Direction {
    if count < 0 { Backward } else { Forward }
}

fn or_all(count: usize) -> usize {
    if count == 0 { usize::MAX } else { count }
}
