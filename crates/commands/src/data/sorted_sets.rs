//! The commands on single members of a sorted set.

use resp::Writer;

use super::collections::arguments;
use crate::collection::Collection;
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, ensure};
use crate::parse::{Args, Keyword};
use crate::rows::Kind;

/// The options of `ZADD`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Adding {
    pub only_new: bool,
    pub only_existing: bool,
    pub only_greater: bool,
    pub only_less: bool,
    pub counts_changes: bool,
    pub increments: bool,
}

impl Adding {
    /// Also gives the scores and members that follow.
    fn parse<'a>(mut self, mut args: Args<'a>) -> Checked<(Self, &'a [[&'a [u8]; 2]])> {
        while let [word, rest @ ..] = args {
            *match Keyword::new(word).bytes() {
                b"nx" => &mut self.only_new,
                b"xx" => &mut self.only_existing,
                b"gt" => &mut self.only_greater,
                b"lt" => &mut self.only_less,
                b"ch" => &mut self.counts_changes,
                b"incr" => &mut self.increments,
                _ => break,
            } = true;
            args = rest;
        }
        let (pairs @ [_, ..], []) = args.as_chunks() else { return Err(SYNTAX) };
        ensure(
            !(self.only_new && self.only_existing),
            Refusal::new("ERR XX and NX options at the same time are not compatible"),
        )?;
        ensure(
            u8::from(self.only_new) + u8::from(self.only_greater) + u8::from(self.only_less) <= 1,
            Refusal::new("ERR GT, LT, and/or NX options at the same time are not compatible"),
        )?;
        ensure(
            !self.increments || pairs.len() == 1,
            Refusal::new("ERR INCR option supports a single increment-element pair"),
        )?;
        Ok((self, pairs))
    }

    /// Adds members with their scores, and writes the reply.
    pub fn run<'a>(
        self,
        db: &mut Database,
        name: &[u8],
        members: impl IntoIterator<Item = (f64, &'a [u8])>,
        out: &mut Writer,
    ) -> Outcome {
        let (key, mut set) = Collection::find(db, name, Kind::SORTED_SET)?;
        let (mut added, mut changed, mut last_score) = (0, 0, None);
        for (score, member) in members {
            let (old, new) = set.update_score(db, member, |old| self.choose(old, score))?;
            added += i64::from(new.is_some() && old.is_none());
            changed += i64::from(new.is_some() && new != old);
            last_score = new;
        }
        if self.increments {
            double_or_null(last_score, out);
        } else {
            out.integer(if self.counts_changes { changed } else { added });
        }
        if changed > 0 { set.commit(db, key, if self.increments { "zincr" } else { "zadd" }) } else { Ok(()) }
    }

    fn choose(self, old: Option<f64>, given: f64) -> Checked<Option<f64>> {
        let Some(old) = old else { return Ok((!self.only_existing).then_some(given)) };
        if self.only_new {
            return Ok(None);
        }
        let new = if self.increments { old + given } else { given };
        ensure(!new.is_nan(), Refusal::new("ERR resulting score is not a number (NaN)"))?;
        let is_refused = (self.only_greater && new <= old) || (self.only_less && new >= old);
        Ok((!is_refused).then_some(new))
    }
}

pub(crate) fn zadd(increments: bool, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (adding, pairs) = Adding { increments, ..Adding::default() }.parse(&args[2..])?;
    let members = pairs.iter().map(|&[score, member]| Ok((arguments::score(score)?, member)));
    adding.run(db, args[1], members.collect::<Checked<smallvec::SmallVec<[_; 4]>>>()?, out)
}

pub(crate) fn zscore(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    double_or_null(Collection::read(db, args[1], Kind::SORTED_SET)?.score(db, args[2])?, out);
    Ok(())
}

pub(crate) fn zrank(is_reversed: bool, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let with_score = match args[3..] {
        [] => false,
        [option] => ensure(option.eq_ignore_ascii_case(b"withscore"), SYNTAX).map(|()| true)?,
        _ => return Err(Refusal::wrong_arity(if is_reversed { "zrevrank" } else { "zrank" }).into()),
    };
    let set = Collection::read(db, args[1], Kind::SORTED_SET)?;
    let Some(score) = set.score(db, args[2])? else {
        if with_score {
            out.null_array()
        } else {
            out.null()
        }
        return Ok(());
    };
    let rank = set.rank(db, score, args[2])? as i64;
    if with_score {
        out.array(2);
    }
    out.integer(if is_reversed { set.len() as i64 - 1 - rank } else { rank });
    if with_score {
        out.double(score);
    }
    Ok(())
}

fn double_or_null(number: Option<f64>, out: &mut Writer) {
    match number {
        Some(number) => out.double(number),
        None => out.null(),
    }
}
