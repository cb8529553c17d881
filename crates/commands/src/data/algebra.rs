//! Unions, intersections and differences of sets and sorted sets.
//!
//! Sources are streamed. The result is a new collection, whose pages pause the command and bound its memory.

use resp::Writer;

use super::collections::arguments::{NO_KEYS, at_least, double};
use super::collections::reply::{self, Shape};
use crate::collection::Collection;
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX};
use crate::parse::{self, Args, Keyword, Options};
use crate::rows::Kind;

const NEGATIVE_LIMIT: Refusal = Refusal::new("ERR LIMIT can't be negative");

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    Union,
    Intersection,
    Difference,
}

#[derive(Clone, Copy)]
enum Aggregate {
    Sum,
    Min,
    Max,
}

impl Aggregate {
    fn of(self, so_far: f64, score: f64) -> f64 {
        match self {
            Self::Sum => or_zero(so_far + score),
            Self::Min => so_far.min(score),
            Self::Max => so_far.max(score),
        }
    }
}

fn or_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

struct Source {
    set: Collection,
    weight: f64,
}

impl Source {
    /// Stops when `visit` gives `false`.
    fn each(
        &self,
        db: &mut Database,
        mut visit: impl FnMut(&mut Database, &[u8], f64) -> Outcome<bool>,
    ) -> Outcome {
        let mut elements = self.set.all(db)?;
        while let Some(element) = elements.next(db, &self.set)? {
            let member = self.set.member(db, &element)?;
            if !visit(db, &member, or_zero(element.score * self.weight))? {
                break;
            }
        }
        Ok(())
    }
}

struct Combination {
    /// Of the result.
    kind: Kind,
    /// At least one.
    sources: Vec<Source>,
    aggregate: Aggregate,
}

impl Combination {
    /// Commands on sorted sets take sets too.
    fn open(db: &mut Database, kind: Kind, names: Args) -> Outcome<Self> {
        let mut sources = Vec::new();
        for name in names {
            let key = db.find(name)?;
            let is_set = key.entry().is_some_and(|entry| entry.kind == Kind::SET);
            sources.push(Source {
                set: Collection::open(&key, if is_set { Kind::SET } else { kind })?,
                weight: 1.0,
            });
        }
        Ok(Self { kind, sources, aggregate: Aggregate::Sum })
    }

    /// Opens the sorted sets that follow their number at `args[at]`, and gives the options after them.
    fn open_counted<'a>(db: &mut Database, args: Args<'a>, at: usize) -> Outcome<(Self, Options<'a>)> {
        let count = parse::integer(args[at])?;
        if count < 1 {
            let command = String::from_utf8_lossy(args[0]).to_lowercase();
            return Err(
                Refusal::from(format!("ERR at least 1 input key is needed for '{command}' command")).into()
            );
        }
        let (names, options) = args[at + 1..].split_at_checked(count as usize).ok_or(SYNTAX)?;
        Ok((Self::open(db, Kind::SORTED_SET, names)?, Options(options)))
    }

    /// Returns whether scores are wanted.
    fn configure(
        &mut self,
        operation: Operation,
        mut options: Options,
        may_give_scores: bool,
    ) -> Checked<bool> {
        let (has_arithmetic, mut with_scores) = (operation != Operation::Difference, false);
        while let Some(keyword) = options.keyword() {
            match keyword.bytes() {
                b"weights" if has_arithmetic && options.0.len() >= self.sources.len() => {
                    for source in &mut self.sources {
                        source.weight = double(options.value()?)
                            .ok_or(Refusal::new("ERR weight value is not a float"))?;
                    }
                }
                b"aggregate" if has_arithmetic => {
                    self.aggregate = match Keyword::new(options.value()?).bytes() {
                        b"sum" => Aggregate::Sum,
                        b"min" => Aggregate::Min,
                        b"max" => Aggregate::Max,
                        _ => return Err(SYNTAX),
                    };
                }
                b"withscores" if may_give_scores => with_scores = true,
                _ => return Err(SYNTAX),
            }
        }
        Ok(with_scores)
    }

    fn result(&self, db: &mut Database, operation: Operation) -> Outcome<Collection> {
        let mut result = Collection::new(self.kind);
        let mut include = |db: &mut Database, member: &[u8], score: f64| {
            if self.kind == Kind::SET {
                result.add(db, member)?;
            } else {
                result.update_score(db, member, |old| {
                    Ok(Some(old.map_or(score, |old| self.aggregate.of(old, score))))
                })?;
            }
            Ok(true)
        };
        match operation {
            Operation::Union if self.kind == Kind::SET => {
                self.sources.iter().try_for_each(|source| source.each(db, &mut include))?;
            }
            Operation::Union => {
                self.smallest_first().iter().try_for_each(|source| source.each(db, &mut include))?
            }
            Operation::Intersection => self.intersect(db, include)?,
            Operation::Difference => {
                // Each of the others costs the smaller of its size and the first's.
                let (first, others) = (&self.sources[0], self.sources[1..].iter());
                let (small, large): (Vec<_>, Vec<_>) =
                    others.partition(|other| other.set.len() < first.set.len());
                first.each(db, |db, member, score| {
                    Ok(any_holds(db, &large, member)? || include(db, member, score)?)
                })?;
                for other in small {
                    other.each(db, |db, member, _| result.remove(db, member).map(|_| true))?;
                }
            }
        }
        Ok(result)
    }

    fn intersect(
        &self,
        db: &mut Database,
        mut visit: impl FnMut(&mut Database, &[u8], f64) -> Outcome<bool>,
    ) -> Outcome {
        let sources = self.smallest_first();
        sources[0].each(db, |db, member, mut score| {
            for other in &sources[1..] {
                let Some(other_score) = other.set.score(db, member)? else { return Ok(true) };
                score = self.aggregate.of(score, other_score * other.weight);
            }
            visit(db, member, score)
        })
    }

    fn reply_with_count(&self, db: &mut Database, limit: usize, out: &mut Writer) -> Outcome {
        let mut count = 0;
        self.intersect(db, |_, _, _| {
            count += 1;
            Ok(count != limit)
        })?;
        out.integer(count as i64);
        Ok(())
    }

    /// Redis adds scores in this order too, which decides how they are rounded.
    fn smallest_first(&self) -> Vec<&Source> {
        let mut sources: Vec<_> = self.sources.iter().collect();
        sources.sort_by_key(|source| source.set.len());
        sources
    }
}

fn any_holds(db: &mut Database, sources: &[&Source], member: &[u8]) -> Outcome<bool> {
    for source in sources {
        if source.set.get(db, member)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// 0 is no limit.
fn parse_limit(mut options: Options) -> Checked<usize> {
    let mut limit = 0;
    while let Some(keyword) = options.keyword() {
        match keyword.bytes() {
            b"limit" => limit = at_least(0, options.value()?, NEGATIVE_LIMIT)?,
            _ => return Err(SYNTAX),
        }
    }
    Ok(limit)
}

pub(crate) fn of_sets(operation: Operation, db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let result = Combination::open(db, Kind::SET, &args[1..])?.result(db, operation)?;
    reply::all(db, &result, Shape::Set, out)
}

pub(crate) fn store_sets(
    operation: Operation,
    event: &'static str,
    db: &mut Database,
    args: Args,
    out: &mut Writer,
) -> Outcome {
    let result = Combination::open(db, Kind::SET, &args[2..])?.result(db, operation)?;
    out.integer(result.store(db, args[1], event)?);
    Ok(())
}

pub(crate) fn sintercard(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (names, options) = args[2..]
        .split_at_checked(at_least(1, args[1], NO_KEYS)?)
        .ok_or(Refusal::new("ERR Number of keys can't be greater than number of args"))?;
    let limit = parse_limit(Options(options))?;
    Combination::open(db, Kind::SET, names)?.reply_with_count(db, limit, out)
}

pub(crate) fn of_sorted_sets(
    operation: Operation,
    db: &mut Database,
    args: Args,
    out: &mut Writer,
) -> Outcome {
    let (mut combination, options) = Combination::open_counted(db, args, 1)?;
    let shape = if combination.configure(operation, options, true)? { Shape::Pairs } else { Shape::Members };
    let result = combination.result(db, operation)?;
    reply::all(db, &result, shape, out)
}

pub(crate) fn store_sorted_sets(
    operation: Operation,
    event: &'static str,
    db: &mut Database,
    args: Args,
    out: &mut Writer,
) -> Outcome {
    let (mut combination, options) = Combination::open_counted(db, args, 2)?;
    combination.configure(operation, options, false)?;
    out.integer(combination.result(db, operation)?.store(db, args[1], event)?);
    Ok(())
}

pub(crate) fn zintercard(db: &mut Database, args: Args, out: &mut Writer) -> Outcome {
    let (combination, options) = Combination::open_counted(db, args, 1)?;
    combination.reply_with_count(db, parse_limit(options)?, out)
}
