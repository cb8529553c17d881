//! Unions, intersections and differences of sets and sorted sets.
//!
//! Sources are streamed. The result is a new collection, whose making pauses the command and bounds its memory.

use resp::Writer;

use super::collections::arguments::{NO_KEYS, at_least, double};
use super::collections::reply::{self, Shape};
use crate::collection::{Collection, Filling, Lookups, Merge};
use crate::database::Database;
use crate::failure::{Checked, Outcome, Refusal, SYNTAX, check_held_keys};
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

/// Gets a merge that has reached a member of the result, and its score. An intersection stops when it gives `false`.
trait Visit: FnMut(&mut Database, &Merge, f64) -> Outcome<bool> {}

impl<F: FnMut(&mut Database, &Merge, f64) -> Outcome<bool>> Visit for F {}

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
        check_held_keys(names.len())?;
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
        let mut result = Filling::new(self.kind);
        let include =
            |db: &mut Database, member: &Merge, score: f64| result.add(db, member, score).map(|()| true);
        match operation {
            Operation::Union => self.unite(db, include)?,
            Operation::Intersection => self.intersect(db, include)?,
            Operation::Difference => self.subtract(db, include)?,
        }
        result.finish(db)
    }

    fn unite(&self, db: &mut Database, mut visit: impl Visit) -> Outcome {
        let sources =
            if self.kind == Kind::SET { self.sources.iter().collect() } else { self.smallest_first() };
        let mut merge = Merge::new(db, sources.iter().map(|source| &source.set))?;
        while merge.advance(db)? {
            let scores = merge.holders.iter().map(|&(index, score)| or_zero(score * sources[index].weight));
            let score = scores.reduce(|so_far, score| self.aggregate.of(so_far, score));
            visit(db, &merge, score.expect("some set has the key"))?;
        }
        Ok(())
    }

    fn intersect(&self, db: &mut Database, mut visit: impl Visit) -> Outcome {
        let sources = self.smallest_first();
        let mut smallest = Merge::new(db, std::iter::once(&sources[0].set))?;
        let mut others: Vec<_> =
            sources[1..].iter().map(|other| (Lookups::new(&other.set), other.weight)).collect();
        'members: while smallest.advance(db)? {
            let mut score = or_zero(smallest.holders[0].1 * sources[0].weight);
            for (other, weight) in &mut others {
                let Some(other_score) = other.score(db, &smallest.key)? else { continue 'members };
                score = self.aggregate.of(score, other_score * *weight);
            }
            if !visit(db, &smallest, score)? {
                break;
            }
        }
        Ok(())
    }

    /// Each of the others costs the smaller of its size and the first's.
    fn subtract(&self, db: &mut Database, mut visit: impl Visit) -> Outcome {
        let (first, others) = (&self.sources[0].set, self.sources[1..].iter().map(|other| &other.set));
        let (small, large): (Vec<_>, Vec<_>) = others.partition(|other| other.len() < first.len());
        let mut merge = Merge::new(db, std::iter::once(first).chain(small))?;
        let mut large: Vec<_> = large.into_iter().map(Lookups::new).collect();
        'members: while merge.advance(db)? {
            let [(0, score)] = merge.holders[..] else { continue };
            for other in &mut large {
                if other.score(db, &merge.key)?.is_some() {
                    continue 'members;
                }
            }
            visit(db, &merge, score)?;
        }
        Ok(())
    }

    fn reply_with_count(&self, db: &mut Database, limit: usize, out: &mut Writer) -> Outcome {
        let mut count = 0;
        self.intersect(db, |_: &mut Database, _: &Merge, _| {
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
